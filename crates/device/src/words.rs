//! The host's access to single words of a GPU's memory, which never tears.

use oxshmem_core::settings::DeviceKind;
use oxshmem_core::transport::{Atomic, AtomicOp, Width};
use oxshmem_core::{Capability, CapabilitySet, Result, error};

use crate::{Device, Grid, Kernel, Memory, Program, Stream};

/// What is done to a word.
#[derive(Clone, Copy)]
pub enum WordAccess {
    /// It is read.
    Load(Width),
    /// It is given this value.
    Store(Width, u64),
    /// It is updated by the GPU's own atomic, which excludes those of kernels.
    Update(Atomic),
}

/// It makes one access at a time, on a stream of its own.
pub struct Words {
    /// A machine with no run-time compiler can do all that needs no kernel.
    kernel: Result<Kernel>,
    /// Whether a load or a store is a copy, which does not wait for a time slice of a shared GPU.
    copies: bool,
    stream: Stream,
    value: Memory,
}

impl Words {
    /// It loads its kernel now, since loading code later could wait for a kernel that waits for the host.
    pub fn new(device: &Device, capabilities: CapabilitySet) -> Result<Self> {
        const NAME: &str = "access_word";
        let program = Program::new("words.hip", include_str!("words.hip")).kernel(NAME);
        let on_cpu = device.kind() == DeviceKind::Cpu;
        let kernel = match on_cpu {
            true => Err(error!(BadArgument, "the host updates the CPU device's words itself")),
            false => device.compile(&program).and_then(|module| module.kernel(NAME)),
        };
        Ok(Self {
            kernel,
            copies: on_cpu || capabilities.has(Capability::WordCopies),
            stream: device.create_stream_apart()?,
            value: device.alloc_pinned(8)?,
        })
    }

    /// Queues an access.
    ///
    /// # Safety
    /// The last one [is done](Self::is_done). `word` is aligned, and kernels can address it until this
    /// one is.
    pub unsafe fn begin(&mut self, word: *mut u8, access: WordAccess) -> Result<()> {
        let value = self.value.ptr();
        let plain = |op, width, operand| Atomic { op, width, operand, expected: 0 };
        let (Atomic { op, width, operand, expected }, fetches) = match access {
            WordAccess::Load(width) => (plain(AtomicOp::Fetch, width, 0), true),
            WordAccess::Store(width, new) => (plain(AtomicOp::Swap, width, new), false),
            WordAccess::Update(atomic) => (atomic, true),
        };
        // SAFETY: the caller's promise, and these are the kernel's parameters.
        unsafe {
            value.cast::<u64>().write_volatile(operand);
            match access {
                WordAccess::Load(_) if self.copies => self.stream.copy(value, word, width.bytes()),
                WordAccess::Store(..) if self.copies => {
                    self.stream.copy(word, value, width.bytes())
                }
                _ => {
                    let kernel = self.kernel.as_ref().map_err(Clone::clone)?;
                    let args = (word, width.bytes(), op, operand, expected, fetches, value);
                    self.stream.launch(kernel, Grid::new(1, 1), args)
                }
            }
        }
    }

    /// Whether the last access is over.
    pub fn is_done(&self) -> Result<bool> {
        self.stream.is_idle()
    }

    /// What the last load or update found, once it is over.
    pub fn found(&self) -> u64 {
        // SAFETY: it is a word of host memory.
        unsafe { self.value.ptr().cast::<u64>().read_volatile() }
    }

    /// Makes an access, and gives what it has found.
    ///
    /// # Safety
    /// As for [`begin`](Self::begin).
    pub unsafe fn run(&mut self, word: *mut u8, access: WordAccess) -> Result<u64> {
        // SAFETY: the caller's promise.
        unsafe { self.begin(word, access)? };
        self.stream.synchronize().map(|()| self.found())
    }
}
