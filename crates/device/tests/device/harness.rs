//! A device with a stream, kernels and memory to test it with.

use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use oxshmem_core::{Result, Settings};
use oxshmem_device::{Device, Grid, Kernel, Memory, Module, Stream};
use oxshmem_testing::paths::kernel_cache;
use oxshmem_testing::{program, this_program};
use rstest::fixture;

const KERNELS: &str = "add_id reverse reverse_dynamic vote_at_barrier shuffle meet<true> \
    meet<false> wait_for_last_lane wait_for_word update mixed scale";

pub fn settings() -> Settings {
    let mut settings = Settings::from_env().unwrap();
    settings.cache_dir.get_or_insert_with(kernel_cache);
    settings
}

/// A device and a stream. One test runs at a time: on a GPU, one that frees memory would wait for
/// another's stream, and stream 0 is common to all.
pub struct Harness {
    pub device: Device,
    pub stream: Stream,
    _lock: MutexGuard<'static, ()>,
}

#[fixture]
pub fn harness() -> Harness {
    Harness::on(Device::open(&settings(), 0).unwrap())
}

impl Harness {
    pub fn on(device: Device) -> Self {
        static LOCK: Mutex<()> = Mutex::new(());
        let _lock = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        Self { stream: device.create_stream().unwrap(), device, _lock }
    }

    pub fn load_kernels(device: &Device) -> Module {
        device.compile(&program("kernels.hip", include_str!("kernels.hip"), KERNELS)).unwrap()
    }

    pub fn kernel(&self, name: &str) -> Kernel {
        static MODULE: LazyLock<Module> =
            LazyLock::new(|| Harness::load_kernels(&Device::open(&settings(), 0).unwrap()));
        MODULE.kernel(name).unwrap()
    }

    pub fn zeros(&self, words: usize) -> Words {
        Words::zeroed(&self.device, self.device.alloc(8 * words).unwrap())
    }

    /// Runs a kernel on zeroed words, and gives them back.
    pub fn run(&self, kernel: &Kernel, grid: Grid, words: usize, number: u64) -> Result<Vec<u64>> {
        let out = self.zeros(words);
        launch(&self.stream, kernel, grid, &out, number)?;
        self.stream.synchronize()?;
        Ok(out.read())
    }
}

pub fn launch(
    stream: &Stream,
    kernel: &Kernel,
    grid: Grid,
    out: &Words,
    number: u64,
) -> Result<()> {
    // SAFETY: the test kernels take these parameters, and each test gives enough words.
    unsafe { stream.launch(kernel, grid, (out.at(0), number)) }
}

/// Words of device memory.
pub struct Words(pub Device, pub Memory);

impl Words {
    pub fn zeroed(device: &Device, memory: Memory) -> Self {
        // SAFETY: the whole allocation.
        unsafe { device.fill(memory.ptr(), 0, memory.len()) }.unwrap();
        Self(device.clone(), memory)
    }

    pub fn at(&self, index: usize) -> *mut u64 {
        assert!(index < self.1.len() / 8);
        self.1.ptr().cast::<u64>().wrapping_add(index)
    }

    pub fn write(&self, index: usize, value: u64) {
        // SAFETY: one word on each side.
        unsafe { self.0.copy(self.at(index).cast(), (&raw const value).cast(), 8) }.unwrap();
    }

    pub fn read(&self) -> Vec<u64> {
        let mut words = vec![0u64; self.1.len() / 8];
        // SAFETY: both have this length.
        unsafe { self.0.copy(words.as_mut_ptr().cast(), self.1.ptr(), self.1.len()) }.unwrap();
        words
    }
}

/// Runs the tests that match `filter` in another process of this program.
pub fn rerun(filter: &str) -> Command {
    let mut command = Command::new(this_program());
    command.arg(filter).stdout(Stdio::piped());
    command
}

#[track_caller]
pub fn assert_passed(child: Child) {
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && !text.contains(" 0 passed"), "{text}");
}
