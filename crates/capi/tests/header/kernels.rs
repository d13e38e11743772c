//! Modules that are loaded at run time, on the device that the settings name.

use std::ptr::null_mut;

use oxshmem_capi::job::{oxshmem_finalize, oxshmem_init};
use oxshmem_capi::unit::oxshmem_init_module;
use oxshmem_core::{Contents, Result};
use oxshmem_device::{Args, Grid, Module, Program};
use oxshmem_engine::Engine;
use oxshmem_engine::process::Process;
use oxshmem_testing::{this_program, this_test};
use rstest::rstest;

use crate::programs::job;

/// Runs `body` on each PE of a job that the library starts. It gives the job's status and output,
/// except in the PEs, which are this test run again.
fn in_job(n_pes: usize, body: impl FnOnce(&Engine) -> Result<()>) -> (i32, String) {
    if !oxshmem_boot::launched() {
        let (test, env) = (this_test(), [("ROCSHMEM_MAX_NUM_CONTEXTS", "3")]);
        return job(n_pes, &this_program(), &test.each_ref().map(String::as_str), &env);
    }
    // SAFETY: this thread alone uses the job, and not after it ends.
    unsafe {
        oxshmem_init(c"init".as_ptr());
        let engine = &Process::current().unwrap().engine;
        body(engine).unwrap_or_else(|error| engine.job().fail(&error.to_string()));
        oxshmem_finalize(c"finalize".as_ptr());
    }
    std::process::exit(0)
}

fn passes(n_pes: usize, body: impl FnOnce(&Engine) -> Result<()>) {
    let (status, log) = in_job(n_pes, body);
    assert_eq!(status, 0, "{log}");
}

fn init(module: &Module) -> i32 {
    // SAFETY: the module is loaded.
    unsafe { oxshmem_init_module(c"rocshmem_hipmodule_init".as_ptr(), module.raw(), null_mut()) }
}

fn mistakes(engine: &Engine) -> Result<Module> {
    let program = Program::new("mistakes.hip", include_str!("../programs/mistakes.hip"));
    engine.device().compile(&program.kernel("drain_pool").kernel("mask_words").kernel("mistake"))
}

fn zeros(engine: &Engine) -> Result<*mut u8> {
    engine.runtime().allocate(64, 8, Contents::Zeroed)
}

fn run(
    engine: &Engine,
    module: &Module,
    kernel: &str,
    threads: u32,
    args: impl Args,
) -> Result<()> {
    let stream = engine.device().create_stream()?;
    // SAFETY: each caller passes its kernel's parameters, which are blocks of the heap.
    unsafe { stream.launch(&module.kernel(kernel)?, Grid::new(1, threads), args)? };
    stream.synchronize()
}

#[rstest]
#[case::the_context_pool_runs_out_cleanly_and_fills_again("drain_pool")]
#[case::status_arrays_leave_out_all_none_or_some("mask_words")]
fn in_a_kernel(#[case] kernel: &str) {
    passes(1, |engine| {
        let (module, failed) = (mistakes(engine)?, zeros(engine)?);
        assert_eq!(init(&module), 0);
        run(engine, &module, kernel, 70, (failed, zeros(engine)?))?;
        assert_eq!(engine.runtime().load(failed.cast::<i32>())?, 0, "the check on this line fails");
        Ok(())
    });
}

#[rstest]
#[case(0, "rocshmem_uint64_p on PE 0: there is no PE 1")]
#[case(1, "rocshmem_putmem_signal on PE 0: there is no signal operator 9")]
#[case(2, "rocshmem_uint64_wait_until on PE 0: there is no comparison 6")]
#[case(3, "rocshmem_putmem on PE 0: the range at offset 0 is not within the symmetric heap")]
#[case(4, "rocshmem_ctx_uint64_p on PE 0: there is no PE 0 in the invalid context")]
#[case(5, "rocshmem_ctx_array on PE 0: there is no entry 1048576")]
#[case(6, "rocshmem_team_n_pes on PE 0: the team handle 65535 names no team")]
fn a_kernels_mistake_is_named(#[case] which: i32, #[case] line: &str) {
    let (status, log) = in_job(1, |engine| {
        let module = mistakes(engine)?;
        assert_eq!(init(&module), 0);
        run(engine, &module, "mistake", 1, (which, zeros(engine)?))
    });
    assert!(status == 1 && log.contains(line), "{status}: {log}");
}

#[test]
fn a_module_that_was_never_initialised_names_the_missing_call() {
    let (status, log) =
        in_job(1, |engine| run(engine, &mistakes(engine)?, "mistake", 1, (0, zeros(engine)?)));
    assert!(status == 1 && log.contains("rocshmem_hipmodule_init"), "{status}: {log}");
}

#[test]
fn a_module_without_the_header_cannot_be_initialised() {
    passes(1, |engine| {
        let program = Program::new("plain", "__global__ void plain() {}").kernel("plain");
        assert_eq!(init(&engine.device().compile(&program)?), 1);
        Ok(())
    });
}

#[test]
fn a_kernel_without_the_header_links_against_the_c_names() {
    passes(2, |engine| {
        let program =
            Program::new("without_header.cu", include_str!("../programs/without_header.cu"));
        let calls = "#define OXSHMEM_C_NAMES
                     #define OXSHMEM_INTEGER_TYPES(X) X(int_, int)
                     #define OXSHMEM_FLOAT_TYPES(X)
                     #include <rocshmem/rocshmem.hpp>";
        let module = engine.device().compile(&program.kernel("pass_on").link(calls))?;
        assert_eq!(init(&module), 0);
        let (runtime, data) = (engine.runtime(), zeros(engine)?.cast::<i32>());
        let me = runtime.my_pe().0 as i32;
        // SAFETY: both sides have four bytes.
        unsafe { engine.device().copy(data.cast(), (me + 10).to_ne_bytes().as_ptr(), 4)? };
        run(engine, &module, "pass_on", 64, (data, zeros(engine)?))?;
        let [received, sum] = [1, 2].map(|index| runtime.load(data.wrapping_add(index)).unwrap());
        assert_eq!((received, sum), if me == 0 { (11, 21) } else { (10, 0) });
        Ok(())
    });
}
