//! The RDMA backend, on the software mlx5 and on whichever NIC there is. Its conformance and litmus
//! tests are in `ordering`.

mod entries;
mod failures;
mod traffic;

use std::time::Duration;

use oxshmem::device::{Args, Grid, Module, Program};
use oxshmem::{Launch, PeResult, World};
use rstest_reuse::template;

/// Runs a test with each value of `ROCSHMEM_GDA_PROVIDER` that needs another kind of machine.
#[template]
#[rstest::rstest]
#[case::model("mlx5-model")]
#[ignore = "needs an RDMA device: `make test-verbs` runs it"]
#[case::nic("auto")]
pub fn every_provider(#[case] provider: &str) {}

/// A job in which no PE maps another.
fn job(n_pes: usize, provider: &str) -> Launch {
    Launch::in_test(n_pes)
        .env("ROCSHMEM_BACKEND", "gda")
        .env("ROCSHMEM_GDA_PROVIDER", provider)
        .env("ROCSHMEM_DISABLE_MIXED_IPC", 1)
        .env("ROCSHMEM_HEAP_SIZE", "24MiB")
        .env("OXSHMEM_GDA_QUEUES", 3)
        .time_limit(Duration::from_secs(600))
}

fn program() -> Program {
    let program = Program::new("gda.hip", include_str!("kernels.hip").replace("../ring/", "ring/"));
    let program = program.header("ring/kernels.hip", include_str!("../ring/kernels.hip"));
    let kernels = ["transfers", "words", "flood", "reductions", "copies", "mix", "step", "astray"];
    kernels.into_iter().fold(program, Program::kernel)
}

/// The same, but on the CPU device a wave's lanes post together, by the code that AMD GPUs run.
fn program_with_crews() -> Program {
    const CREW: &str = "oxshmem/nic/crew.hpp";
    let mut text = oxshmem_device::headers().find(|it| it.0 == CREW).unwrap().1.to_owned();
    for (old, new) in [
        ("#if defined(OXSHMEM_CUDA) || defined(OXSHMEM_HIP)", "#if 1"),
        (
            "#if defined(OXSHMEM_CUDA)\n",
            concat!(include_str!("crew.hpp"), "#elif defined(OXSHMEM_CUDA)\n"),
        ),
    ] {
        assert!(text.contains(old), "{CREW} has changed");
        text = text.replacen(old, new, 1);
    }
    program().header(CREW, text)
}

fn run(world: &World, module: &Module, name: &str, grid: Grid, args: impl Args) -> PeResult {
    let stream = world.device().create_stream()?;
    // SAFETY: each caller passes the kernel's parameters, with the sizes that it asks for.
    unsafe { stream.launch(&module.kernel(name)?, grid, args)? };
    Ok(stream.synchronize()?)
}

/// It also leaves the kernels in the cache, which spares an emulated machine the compiler.
#[test]
fn a_mapped_job_compiles_none_of_the_code_for_send_queues() -> oxshmem::Result<()> {
    job(1, "auto").env("ROCSHMEM_BACKEND", "ipc").run(|world| {
        world.compile(&program())?;
        let source = "#include <rocshmem/rocshmem.hpp>\nnamespace oxshmem::device { int nic; }";
        Ok(world.compile(&Program::new("no-nic.hip", source)).map(drop)?)
    })
}
