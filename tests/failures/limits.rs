//! A machine that is too small gives an error at start-up or allocation.

use oxshmem::{DeviceKind, ErrorKind};
use oxshmem_testing::{Backend, assert_line_has, given};
use rstest::rstest;
use rstest_reuse::apply;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::every_backend;
use crate::job::*;

/// Lowers a limit of the PEs' to `TEST_LIMIT`.
fn limit(resource: Resource) {
    if rank().is_some() {
        setrlimit(resource, Rlimit { current: given("TEST_LIMIT"), ..getrlimit(resource) })
            .unwrap();
    }
}

#[test]
fn a_heap_that_no_machine_holds_is_refused_at_start_up_or_allocation() {
    program(&Backend::named("ipc").env("ROCSHMEM_HEAP_SIZE", "16TiB"), 2, |world| {
        assert_eq!(world.device().kind(), DeviceKind::Cpu, "a GPU refuses at start-up");
        Ok(world.alloc::<u8>(15 << 40).map(drop)?)
    });
    let output = Job::start(&[]).expect(false);
    let (on_cpu, on_gpu) = ("no memory for 16492674416640 bytes", "no heap of 16 TiB");
    assert!(output.contains(on_cpu) || output.contains(on_gpu), "{output}");
}

#[apply(every_backend)]
fn pes_share_their_machines_memory_and_go_on_after_a_refusal(backend: Backend) {
    backend.env("OXSHMEM_DEVICE", "cpu").env("OXSHMEM_HOST_MEMORY", "8MiB").run(2, |world| {
        let _first = world.alloc::<u8>(3 << 20)?;
        let error = world.alloc::<u8>(2 << 20).err().expect("two PEs would fill 10 MiB");
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert_line_has(&error.to_string(), &["alloc on PE", "is 4194304", "OXSHMEM_HOST_MEMORY"]);
        Ok(world.alloc::<u8>(1 << 20)?.write(&vec![1; 1 << 20])?)
    });
}

#[rstest]
#[case::file_size(Resource::Fsize, "1000000000")]
#[case::address_space(Resource::As, "4000000000")]
fn a_limit_below_the_heap_is_an_error_at_start_up(#[case] resource: Resource, #[case] most: &str) {
    limit(resource);
    let backend = Backend::named("ipc").env("OXSHMEM_DEVICE", "cpu");
    program(&backend.env("ROCSHMEM_HEAP_SIZE", "4GiB"), 2, |_| Ok(()));
    let output = Job::start(&[("TEST_LIMIT", most)]).expect(false);
    assert_line_has(
        &output,
        &["init on PE", "of shared memory", "lower ROCSHMEM_HEAP_SIZE", "ulimit"],
    );
}

/// `DESCRIPTOR_STEP=1` tries every number.
#[apply(every_backend)]
fn any_number_of_descriptors_is_enough_or_is_said_to_be_too_few(backend: Backend) {
    limit(Resource::Nofile);
    program(&backend.env("OXSHMEM_DEVICE", "cpu"), 2, |world| {
        let word = world.alloc::<u8>(1)?;
        world.put(&word, &[1], world.pe_after(1))?;
        Ok(world.barrier()?)
    });
    let limits = std::iter::successors(Some(3), |most| {
        Some(most + given("DESCRIPTOR_STEP").unwrap_or(most - 2))
    });
    for most in limits.take_while(|&most| most < 200) {
        let mut job = Job::start(&[("TEST_LIMIT", &most.to_string())]);
        if job.finish() {
            return assert!(most > 3);
        }
        println!("{most} are too few");
        assert_line_has(&job.output(), &["file descriptor", "ulimit -n"]);
    }
    panic!("200 descriptors are too few");
}
