//! What the host's calls, an idle heap and an idle PE do not cost.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use oxshmem::device::{Device, Grid, Program};
use oxshmem::{DeviceKind, Launch, Pe, PeResult, ReduceOp, Settings, World};
use oxshmem_boot::launched;
use oxshmem_testing::{Backend, given, job, status_kib, succeed, this_program, wait_for};
use rstest::rstest;
use rustix::time::{ClockId, clock_gettime};

/// What the runtime may add to a PE, and what a network's staging buffers may add to that.
const RUNTIME_MIB: usize = 16;
#[cfg(feature = "ro")]
const STAGING_MIB: usize = 64;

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

#[rstest]
fn a_heap_of_no_given_size_grows_and_its_blocks_stay_put(
    #[values("ipc", "sim")] backend: &'static str,
) {
    let backend =
        Backend::named(backend).env("OXSHMEM_DEVICE", "cpu").env("OXSHMEM_HOST_MEMORY", "20GiB");
    backend.env("ROCSHMEM_HEAP_SIZE", "auto").run(2, |world| {
        let first = world.alloc::<u8>(1)?;
        first.write(&[7])?;
        // `mlockall` would fill all of this.
        assert!(accessible_shared_bytes() < 3 << 30);
        let large = world.alloc::<u8>(9 << 30)?;
        let last = large.slice((9 << 30) - 1..);
        world.put(&last, &[5], world.pe_after(1))?;
        world.barrier()?;
        assert_eq!(last.to_vec()?, [5]);
        let refused = world.alloc::<u8>(1 << 30).err().expect("two PEs would fill over 20 GiB");
        assert!(refused.to_string().contains("OXSHMEM_HOST_MEMORY"), "{refused}");
        assert_eq!(first.to_vec()?, [7]);
        assert!(ram_kib() < RUNTIME_MIB << 10, "{} KiB", ram_kib());
        Ok(())
    });
}

fn accessible_shared_bytes() -> usize {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let ranges = maps.lines().filter_map(|line| line.split_once(" rw-s ")?.0.split_once('-'));
    let number = |text| usize::from_str_radix(text, 16).unwrap();
    ranges.map(|(start, end)| number(end) - number(start)).sum()
}

/// The RAM that is this process's own or its job's. The code of libraries is not.
fn ram_kib() -> usize {
    status_kib("RssAnon") + status_kib("RssShmem")
}

/// Makes calls of each kind, small and large, so that whatever is set up on first use is there.
/// They touch 512 KiB of each PE's heap.
fn use_the_runtime(world: &World) -> PeResult {
    const WORDS: usize = 32 << 10;
    let (source, dest) = (world.alloc::<u64>(WORDS)?, world.alloc::<u64>(WORDS)?);
    let (team, stream) = (world.team(), world.device().create_stream()?);
    source.write(&vec![1; WORDS])?;
    for words in [world.n_pes(), WORDS] {
        let (source, dest) = (source.slice(..words), dest.slice(..words));
        world.put(&dest, &source, world.pe_after(1))?;
        world.barrier()?;
        team.all_to_all(&dest, &source)?;
        team.all_reduce(&dest, &source, ReduceOp::Sum)?;
        // The CPU device would compile these kernels first, which takes long.
        if world.device().kind() != DeviceKind::Cpu {
            world.on(&stream).all_to_all(&team, &dest, &source)?;
            world.on(&stream).all_reduce(&team, &dest, &source, ReduceOp::Sum)?;
            stream.synchronize()?;
        }
        assert!(dest.to_vec()?.iter().all(|&sum| sum == world.n_pes() as u64));
        world.barrier()?;
    }
    Ok(())
}

/// Opens the device, so that what its driver takes is not counted as the runtime's.
fn open_the_device() -> Device {
    Device::open(&Settings::from_env().unwrap(), 0).unwrap()
}

/// The heap is far larger than the limit, so it must cost nothing until it is touched. On `ro`, all
/// that MPI takes counts too.
#[rstest]
#[case::ipc(Backend::named("ipc"), 8, RUNTIME_MIB)]
#[cfg_attr(feature = "ro", case::ro(Backend::named("ro").in_pairs(), 4, RUNTIME_MIB + STAGING_MIB))]
fn the_runtime_adds_little_ram_to_a_pe(
    #[case] backend: Backend,
    #[case] n_pes: usize,
    #[case] most_mib: usize,
) {
    let backend = backend.env("ROCSHMEM_HEAP_SIZE", "1GiB");
    // A PE that compiles a GPU's kernels holds the compiler, so a first job fills the cache.
    backend.run(n_pes, use_the_runtime);
    let _device = launched().then(open_the_device);
    let before = ram_kib();
    backend.run(n_pes, |world| {
        use_the_runtime(world)?;
        let added = ram_kib() - before;
        println!("the runtime adds {added} KiB of RAM");
        assert!(added <= most_mib << 10, "{added} KiB");
        Ok(())
    });
}

/// What all processes together hold on all NVIDIA GPUs.
fn gpu_memory_mib() -> usize {
    let query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits"];
    let output = Command::new("nvidia-smi").args(query).output().expect("this needs nvidia-smi");
    let text = String::from_utf8(output.stdout).unwrap();
    text.lines().map(|line| line.trim().parse::<usize>().unwrap()).sum()
}

/// The MiB that CUDA takes in any process that has run a kernel which can print and assert, as the
/// runtime's do when an argument is bad.
fn cuda_mib(at_rest: usize) -> oxshmem::Result<usize> {
    let device = open_the_device();
    assert_eq!(device.kind(), DeviceKind::Cuda);
    println!("a bare context takes {} MiB", gpu_memory_mib() - at_rest);
    let stream = device.create_stream()?;
    for body in ["", r#"if (bad) printf("%d", bad); assert(!bad);"#] {
        let source = format!("__global__ void once(int bad) {{ {body} }}");
        let module = device.compile(&Program::new("once.hip", source).kernel("once"))?;
        // SAFETY: this is the kernel's parameter, and it touches no memory.
        unsafe { stream.launch(&module.kernel("once")?, Grid::new(1, 1), (0i32,))? };
        stream.synchronize()?;
        println!("after a kernel {{{body}}}, {} MiB", gpu_memory_mib() - at_rest);
        // Unloading the module could give some of that back.
        std::mem::forget(module);
    }
    Ok(gpu_memory_mib() - at_rest)
}

/// The runtime misses [`RUNTIME_MIB`] here, as docs/performance.md says, so this only keeps it from
/// growing. The test's own process shows what CUDA takes.
#[test]
#[ignore = "needs an NVIDIA GPU that nothing else uses, and no MPS: make test-gpu"]
fn the_runtime_adds_at_most_48_mib_of_gpu_memory_to_a_pe() {
    const MOST_MIB: usize = 48;
    const N_PES: usize = 8;
    const HEAP_MIB: usize = 64;
    let mut job = job(N_PES).env("ROCSHMEM_HEAP_SIZE", HEAP_MIB << 20);
    if !launched() {
        // The driver frees an earlier test's memory some time after its processes have ended.
        let at_rest = wait_for(|| {
            let before = gpu_memory_mib();
            thread::sleep(Duration::from_millis(500));
            (gpu_memory_mib() == before).then_some(before)
        });
        let cuda = cuda_mib(at_rest).unwrap();
        job = job.env("BARE_JOB_MIB", at_rest + cuda + N_PES * (cuda + HEAP_MIB));
    }
    let outcome = job.run(|world| {
        use_the_runtime(world)?;
        if world.my_pe() == Pe(0) {
            let added = gpu_memory_mib() - given::<usize>("BARE_JOB_MIB").unwrap();
            println!("the runtime adds {} MiB of GPU memory", added / N_PES);
            assert!(added <= N_PES * MOST_MIB, "{added} MiB for {N_PES} PEs");
        }
        Ok(world.barrier()?)
    });
    outcome.unwrap();
}

#[rstest]
#[case::ipc(Backend::named("ipc"))]
#[cfg_attr(feature = "ro", case::ro(Backend::named("ro").unmapped()))]
fn an_idle_pe_uses_under_two_percent_of_a_core(#[case] backend: Backend) {
    backend.run(2, |world| {
        use_the_runtime(world)?;
        let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
        let shares = (0..4).map(|_| {
            let (start, before) = (Instant::now(), used());
            thread::sleep(Duration::from_millis(300));
            (used() - before).div_duration_f64(start.elapsed())
        });
        // A busy machine makes a wake-up cost more, never less.
        let share = shares.fold(f64::INFINITY, f64::min);
        println!("an idle PE uses {:.2}% of a core", 100.0 * share);
        assert!(share < 0.02, "{share}");
        Ok(())
    });
}
