//! Each failure ends the job with a message that names it.

use std::env;
use std::process::Command;

use oxshmem::device::Grid;
use oxshmem::{Compare, Launch, Pe, PeResult, World};
use oxshmem_core::transport::{Completion, Remote};
use oxshmem_core::{ContextId, Offset, Segment, Transport};
use oxshmem_testing::{run, run_kernel, this_program, this_test};
use rstest::rstest;
use rstest_reuse::apply;

use crate::jobs::{every_provider, job, program};

/// Runs this test again after `wrapper`, where the job must fail, and looks for one of `messages`.
fn fails(wrapper: &[&str], launch: Launch, pe: impl FnOnce(&World) -> PeResult, messages: &[&str]) {
    const INNER: &str = "GDA_TEST_IS_INNER";
    if env::var_os(INNER).is_some() {
        return launch.run(pe).unwrap();
    }
    let mut command = Command::new("env");
    let ran = run(command.env(INNER, "1").args(wrapper).arg(this_program()).args(this_test()));
    let text = ran.printed();
    assert!(ran.status != 0 && messages.iter().any(|it| text.contains(it)), "{text}");
}

#[test]
fn no_device_is_refused_and_the_software_one_is_no_fallback() {
    let launch = job(2, "auto").env("ROCSHMEM_USE_IB_HCA", "nosuch0");
    let messages =
        ["there is no RDMA device", "ROCSHMEM_USE_IB_HCA=\"nosuch0\" leaves no RDMA port"];
    fails(&[], launch, |_| Ok(()), &messages);
}

#[apply(every_provider)]
fn an_error_completion_of_the_hosts_is_reported(
    provider: &str,
    #[values(false, true)] quiets: bool,
) {
    let pe = |world: &World| {
        let word = world.alloc::<u64>(1)?;
        if world.my_pe() == Pe(0) {
            let offset = Offset::new(Segment::HEAP, 1 << 33);
            let (to, transport) = (
                Remote { context: ContextId::DEFAULT, pe: Pe(1), offset },
                world.engine().runtime().transport(),
            );
            // SAFETY: it is the NIC that reaches the target, and that checks the range.
            unsafe { transport.put(to, [1].as_ptr(), 1, Completion::Blocking)? };
            // The NIC flushes these, each with a completion.
            (0..20).try_for_each(|_| world.put(&word, &[0], Pe(1)))?;
            if quiets {
                world.quiet()?;
            }
        }
        Ok(word.at(0).wait_until(Compare::Eq, 1).map(drop)?)
    };
    // On a real NIC the refusal also fails the peer's work, and either may be seen first.
    let messages = ["the NIC refused work for PE 1", "the NIC failed work for PE"];
    fails(&[], job(2, provider), pe, &messages[..if provider == "auto" { 2 } else { 1 }]);
}

#[rstest]
fn an_error_completion_of_a_kernels_is_reported(#[values(false, true)] quiets: bool) {
    let pe = |world: &World| {
        let args = (world.alloc::<u64>(1)?.as_ptr(), quiets);
        // SAFETY: these are the kernel's parameters, and the NIC checks the range.
        unsafe { run_kernel(world, &world.compile(&program())?, "astray", Grid::new(1, 1), args)? };
        Ok(())
    };
    fails(&[], job(2, "mlx5-model"), pe, &["mlx5 syndrome 19"]);
}

#[apply(every_provider)]
fn a_peer_that_dies_in_the_midst_of_traffic_ends_the_job(provider: &str) {
    let pe = |world: &World| {
        let count = world.alloc::<u32>(1)?;
        if world.my_pe() == Pe(1) {
            count.at(0).wait_until(Compare::Ge, 20)?;
            std::process::abort();
        }
        for _ in 0..u32::MAX {
            world.atomic_fetch_add(count.at(0), 1, Pe(1))?;
        }
        Ok(())
    };
    fails(&[], job(2, provider), pe, &["PE 1 ("]);
}

#[test]
#[ignore = "needs an RDMA device: make test-verbs"]
fn nic_too_low_a_limit_on_locked_memory_is_named() {
    // The limit does not bind a process that has the capability.
    let unprivileged = ["setpriv", "--bounding-set=-ipc_lock"];
    let is_root = rustix::process::geteuid().is_root();
    let wrapper =
        [&["prlimit", "--memlock=65536"], &unprivileged[..2 * usize::from(is_root)]].concat();
    fails(&wrapper, job(2, "auto"), |_| Ok(()), &["the limit on locked memory is 64 KiB"]);
}

#[test]
#[ignore = "needs a virtual machine's port: make test-verbs"]
fn vm_a_port_that_is_down_is_named() {
    let launch = job(2, "auto").env("ROCSHMEM_USE_IB_HCA", "rxe_down");
    fails(&[], launch, |_| Ok(()), &["no RDMA port is up (port rxe_down:1 is down)"]);
}
