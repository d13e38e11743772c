//! What the host's calls and an idle heap do not cost.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs;
use std::process::Command;

use oxshmem::Launch;
use oxshmem_testing::{job, status_kib, succeed, this_program};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

fn on_the_cpu(n_pes: usize) -> Launch {
    job(n_pes).env("OXSHMEM_DEVICE", "cpu").env("ROCSHMEM_BACKEND", "ipc")
}

#[test]
fn small_calls_allocate_nothing() {
    let outcome = on_the_cpu(2).run(|world| {
        let (word, peer) = (world.alloc::<u64>(2)?, world.pe_after(1));
        // Marks the stretch for the test below.
        _ = fs::metadata("/puts begin");
        let before = ALLOCATIONS.get();
        for value in 1..=10_000 {
            world.put(&word.slice(..1), &[value], peer)?;
            world.quiet()?;
            assert_eq!(world.atomic_fetch_add(word.at(1), 1, peer)?, value - 1);
        }
        assert_eq!(ALLOCATIONS.get(), before);
        _ = fs::metadata("/puts end");
        world.barrier()?;
        assert_eq!(word.to_vec()?, [10_000; 2]);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
#[ignore = "needs strace: make test-ci"]
fn ci_small_calls_make_no_system_call() {
    let folder = tempfile::tempdir().unwrap();
    let mut strace = Command::new("strace");
    strace.arg("-ffo").arg(folder.path().join("thread")).arg(this_program());
    succeed(strace.args(["--exact", "costs::small_calls_allocate_nothing"]));

    let logs = folder.path().read_dir().unwrap();
    let logs: Vec<_> = logs.map(|log| fs::read_to_string(log.unwrap().path()).unwrap()).collect();
    let stretches = logs.iter().filter_map(|log| log.split_once("/puts begin"));
    let next_calls: Vec<_> = stretches.map(|(_, rest)| rest.lines().nth(1).unwrap()).collect();
    assert_eq!(next_calls.len(), 2);
    assert!(next_calls.iter().all(|call| call.contains("/puts end")), "{next_calls:?}");
}

#[test]
fn an_untouched_heap_costs_no_memory() {
    let outcome = on_the_cpu(2).env("ROCSHMEM_HEAP_SIZE", "1GiB").run(|world| {
        let _all = world.alloc::<u8>(1 << 30)?;
        let kibibytes = status_kib("VmHWM");
        assert!(kibibytes < 16 << 10, "{kibibytes} KiB");
        Ok(())
    });
    outcome.unwrap();
}
