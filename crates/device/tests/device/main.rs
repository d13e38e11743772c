//! One body of tests for whichever device `OXSHMEM_DEVICE` picks, and those of the CPU alone.

mod compile;
mod cpu;
mod kernels;
mod memory;
mod streams;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use oxshmem_core::{ErrorKind, Result, Settings};
use oxshmem_device::{Device, Grid, Kernel, Memory, Module, Program, Stream};
use rstest::fixture;

const KERNELS: &str = "add_id reverse reverse_dynamic vote_at_barrier shuffle meet<true> \
    meet<false> wait_for_last_lane wait_for_word update mixed scale";

fn settings() -> Settings {
    let mut settings = Settings::from_env().unwrap();
    settings
        .cache_dir
        .get_or_insert_with(|| concat!(env!("CARGO_TARGET_TMPDIR"), "/kernels").into());
    settings
}

fn program(name: &str, source: &str, kernels: &str) -> Program {
    kernels.split_whitespace().fold(Program::new(name, source), Program::kernel)
}

/// A device and a stream. Tests take turns: on a GPU, one that frees memory would wait for
/// another's stream, and stream 0 is common to all.
struct Rig {
    device: Device,
    stream: Stream,
    _turn: MutexGuard<'static, ()>,
}

#[fixture]
fn rig() -> Rig {
    Rig::on(Device::open(&settings(), 0).unwrap())
}

impl Rig {
    fn on(device: Device) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Self { stream: device.create_stream().unwrap(), device, _turn }
    }

    fn load_kernels(device: &Device) -> Module {
        device.compile(&program("kernels.hip", include_str!("kernels.hip"), KERNELS)).unwrap()
    }

    fn kernel(&self, name: &str) -> Kernel {
        static MODULE: LazyLock<Module> =
            LazyLock::new(|| Rig::load_kernels(&Device::open(&settings(), 0).unwrap()));
        MODULE.kernel(name).unwrap()
    }

    fn zeros(&self, words: usize) -> Words {
        Words::zeroed(&self.device, self.device.alloc(8 * words).unwrap())
    }

    /// Runs a kernel on zeroed words, and gives them back.
    fn run(&self, kernel: &Kernel, grid: Grid, words: usize, number: u64) -> Result<Vec<u64>> {
        let out = self.zeros(words);
        launch(&self.stream, kernel, grid, &out, number)?;
        self.stream.synchronize()?;
        Ok(out.read())
    }
}

fn launch(stream: &Stream, kernel: &Kernel, grid: Grid, out: &Words, number: u64) -> Result<()> {
    // SAFETY: the test kernels take these parameters, and each test gives enough words.
    unsafe { stream.launch(kernel, grid, (out.at(0), number)) }
}

/// Words of device memory.
struct Words(Device, Memory);

impl Words {
    fn zeroed(device: &Device, memory: Memory) -> Self {
        // SAFETY: the whole allocation.
        unsafe { device.fill(memory.ptr(), 0, memory.len()) }.unwrap();
        Self(device.clone(), memory)
    }

    fn at(&self, index: usize) -> *mut u64 {
        assert!(index < self.1.len() / 8);
        self.1.ptr().cast::<u64>().wrapping_add(index)
    }

    fn write(&self, index: usize, value: u64) {
        // SAFETY: one word on each side.
        unsafe { self.0.copy(self.at(index).cast(), (&raw const value).cast(), 8) }.unwrap();
    }

    fn read(&self) -> Vec<u64> {
        let mut words = vec![0u64; self.1.len() / 8];
        // SAFETY: both have this length.
        unsafe { self.0.copy(words.as_mut_ptr().cast(), self.1.ptr(), self.1.len()) }.unwrap();
        words
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, phrase: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(phrase), "{phrase:?} is not in: {error}");
}

/// Runs the tests that match `filter` in another process of this program.
fn rerun(filter: &str) -> std::process::Command {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.arg(filter).stdout(std::process::Stdio::piped());
    command
}

#[track_caller]
fn assert_passed(child: std::process::Child) {
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && !text.contains(" 0 passed"), "{text}");
}
