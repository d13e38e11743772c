//! Programs that call HIP themselves too.

use std::ffi::c_void;
use std::ptr;

use libloading::Library;
use oxshmem::{Pe, World};
use oxshmem_boot::{Launcher, local_rank_from_env};
use oxshmem_core::Capability;
use oxshmem_testing::paths::rocm_stand_in;
use oxshmem_testing::{Backend, assert_has, run_job, this_program, this_test};
use rstest::rstest;

/// Loads the runtime in a scope of its own, as Python does.
fn load(version: u32) -> &'static Library {
    let path = rocm_stand_in(version).join(format!("lib/libamdhip64.so.{version}"));
    // SAFETY: it is the stand-in.
    Box::leak(Box::new(unsafe { Library::new(path) }.unwrap()))
}

macro_rules! hip {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        // SAFETY: these are the call's parameters.
        unsafe { $library.get::<extern "C" fn($($type),*) -> u32>(stringify!($name)).unwrap()($($argument),*) }
    };
}

fn on_stand_in(version: u32) -> Backend {
    Backend::named("ipc").on_stand_in(version)
}

fn exchange(world: &World) -> oxshmem::Result<()> {
    let (words, next) = (world.alloc::<u64>(2)?, world.pe_after(1));
    world.put(&words.slice(..1), &[7], next)?;
    world.pes().try_for_each(|pe| world.atomic_add(words.at(1), 1, pe))?;
    world.barrier()?;
    assert_eq!(words.to_vec()?, [7, world.n_pes() as u64]);
    Ok(())
}

#[test]
fn a_pe_that_has_chosen_gpu_0_stays_there() {
    let chosen = local_rank_from_env().map(|rank| [2, 0, 1][rank]);
    chosen.inspect(|&ordinal| assert_eq!(hip!(load(6), hipSetDevice(ordinal => i32)), 0));
    on_stand_in(6).run(3, |world| {
        assert_eq!(Some(world.device().ordinal()), chosen);
        Ok(exchange(world)?)
    });
}

#[rstest]
fn pes_that_share_a_gpu_while_others_are_idle_are_warned(
    #[values(false, true)] allocates_first: bool,
) {
    if local_rank_from_env().is_some() {
        if allocates_first {
            hip!(load(6), hipMalloc(&mut ptr::null_mut() => &mut *mut c_void, 8 => usize));
        }
        return World::init().and_then(World::finalize).unwrap();
    }
    let rocm = rocm_stand_in(6);
    let env = [("OXSHMEM_DEVICE", "hip"), ("ROCM_PATH", rocm.to_str().unwrap())];
    let (outcome, output) = run_job(Launcher::new(2, this_program()).args(this_test()), &env);
    assert_eq!(outcome.status(), 0, "{output}");
    match allocates_first {
        true => assert_has(output, "2 PEs share 1 of this machine's 4 GPUs"),
        false => assert!(!output.contains("warning"), "{output}"),
    }
}

/// As under Slurm's `--gpus-per-task=1`.
#[test]
fn pes_that_cannot_see_each_others_gpus_still_work() {
    // SAFETY: a PE's process runs only this test.
    local_rank_from_env()
        .inspect(|rank| unsafe { std::env::set_var("HIP_VISIBLE_DEVICES", rank.to_string()) });
    on_stand_in(7).run(3, |world| {
        let link = world.engine().pairs().link(world.pe_after(1));
        assert!(link.shares_host_memory() && !link.capabilities.has(Capability::PeerMapping));
        Ok(exchange(world)?)
    });
}

#[test]
fn two_pes_of_one_gpu_keep_their_atomics_though_a_third_is_over_pcie() {
    let chosen = local_rank_from_env().map(|rank| [1, 1, 2][rank]);
    chosen.inspect(|&ordinal| assert_eq!(hip!(load(6), hipSetDevice(ordinal => i32)), 0));
    on_stand_in(6).env("STAND_IN_PCIE", 1).run(3, |world| {
        let has_atomics =
            |pe| world.engine().pairs().link(Pe(pe)).capabilities.has(Capability::PeerAtomics);
        let is_third = world.my_pe() == Pe(2);
        assert_eq!([0, 1, 2].map(has_atomics), [!is_third, !is_third, is_third]);
        Ok(exchange(world)?)
    });
}

/// Nothing tells the loader where it is, and its names are not global.
#[rstest]
fn the_runtime_that_the_program_has_loaded_is_used(#[values(6, 7)] version: u32) {
    let library = local_rank_from_env().map(|_| load(version));
    on_stand_in(version).env("ROCM_PATH", "/nowhere").run(1, |world| {
        assert_eq!(world.device().version()?, format!("HIP {version}.2"));
        let (stream, (ran, has_run)) =
            (world.device().create_stream()?, std::sync::mpsc::channel());
        stream.begin_capture()?;
        stream.call(move || ran.send(()).unwrap())?;
        // SAFETY: the graph uses no memory.
        unsafe { stream.end_capture()?.launch(&stream)? };
        has_run.recv()?;
        exchange(world)?;
        assert_eq!(
            hip!(library.unwrap(), hipGetLastError()),
            0,
            "the program finds an error of ours"
        );
        Ok(())
    });
}

#[rstest]
fn a_nics_registers_are_mapped_with_flags_that_the_version_takes(#[values(6, 7)] version: u32) {
    on_stand_in(version).run(1, |world| {
        let mut page = vec![0u8; 4096];
        // SAFETY: the page outlasts its registration.
        let _mapped = unsafe { world.device().pin_as(page.as_mut_ptr(), page.len(), true)? };
        assert_eq!(hip!(load(version), hipGetLastError()), 0);
        Ok(())
    });
}

#[test]
fn the_programs_copies_to_the_heap_and_to_registered_buffers_are_synchronous() {
    on_stand_in(6).run(1, |world| {
        let is_synchronous = |at: *mut u8| {
            let mut value = 0;
            hip!(load(6), hipPointerGetAttribute(&mut value => &mut u32, 6 => u32, at => *mut u8));
            value == 1
        };
        let (heap, buffer) = (world.alloc::<u8>(1)?, world.device().alloc(4096)?);
        assert!(is_synchronous(heap.as_ptr()) && !is_synchronous(buffer.ptr()));
        // SAFETY: the buffer outlasts its registration.
        let _registered = unsafe { world.register(buffer.ptr(), buffer.len())? };
        assert!(is_synchronous(buffer.ptr()));
        Ok(())
    });
}
