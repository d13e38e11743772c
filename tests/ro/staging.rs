//! A heap that the transport may reach only through its device's driver, as a GPU's is.

use oxshmem::{BackendKind, Pe, PeResult, Result, Settings, World};
use oxshmem_backend::{LocalTransport, with_ring};
use oxshmem_core::proxy::ProxyMode;
use oxshmem_core::settings::Windows;
use oxshmem_core::transport::{
    Atomic, AtomicOp, Completion, Fetch, Mapping, Remote, Signal, Width,
};
use oxshmem_core::{ContextId, Offset, Segment, Transport};
use oxshmem_engine::backend::Backend;
use oxshmem_ipc::Ipc;
use oxshmem_ro::Ro;

use crate::jobs::{mpirun, ranks};

/// Says of its heap that the host cannot address it, even on the CPU device.
#[derive(Clone)]
struct Veiled(Ipc);

macro_rules! forward {
    ($($($unsafe:ident)? { fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty })*) => {$(
        $($unsafe)? fn $name(&self, $($argument: $type),*) -> Result<$result> {
            // SAFETY: the caller's promise.
            $($unsafe)? { self.0.$name($($argument),*) }
        }
    )*};
}

// SAFETY: every operation is that of `Ipc`.
unsafe impl Transport for Veiled {
    fn mapping(&self, pe: Pe, segment: Segment) -> Option<Mapping> {
        Some(Mapping { on_host: segment != Segment::HEAP, ..self.0.mapping(pe, segment)? })
    }

    forward! {
        unsafe { fn put(to: Remote, from: *const u8, bytes: usize, how: Completion) -> () }
        unsafe { fn put_signal(to: Remote, from: *const u8, bytes: usize, signal: Signal<Offset>,
            how: Completion) -> () }
        unsafe { fn get(to: *mut u8, from: Remote, bytes: usize, how: Completion) -> () }
        unsafe { fn atomic(at: Remote, atomic: Atomic, fetch: Fetch) -> u64 }
        { fn fence(context: ContextId, target: Option<Pe>) -> () }
        { fn quiet(context: ContextId, target: Option<Pe>) -> () }
        unsafe { fn load(at: Offset, width: Width) -> u64 }
        unsafe { fn copy_local(to: *mut u8, from: *const u8, bytes: usize) -> () }
    }
}

const ROOM: usize = 2 << 20;

/// Parts of the room that do not overlap, in no order. Many touch, or lie evenly apart.
fn parts(random: &mut fastrand::Rng) -> Vec<(usize, usize)> {
    let sizes: &[usize] = match random.u8(..5) {
        0 => &[8],
        4 => std::slice::from_ref(random.choice(&[1, 4, 12, 4096]).unwrap()),
        1 => &[8, 8, 256],
        2 => &[1, 3, 8, 40, 257, 20_000],
        _ => &[8, 4096, 70_000, 1_200_001],
    };
    let (mut parts, mut at, most) = (Vec::new(), 8 * random.usize(..64), random.usize(1..300));
    let even_gap = random.bool().then(|| 8 * random.usize(..9));
    while let Some(&bytes) =
        random.choice(sizes).filter(|&it| at + it <= ROOM && parts.len() < most)
    {
        parts.push((at, bytes));
        at += bytes + even_gap.unwrap_or_else(|| 8 * random.usize(..2));
    }
    random.shuffle(&mut parts);
    parts
}

/// Overwrites the peer's room again and again with only fences between, and reads it back.
fn overwrite(world: &World, ro: &impl Transport) -> PeResult {
    let [room, source, back] = [(); 3].map(|()| world.alloc::<u8>(ROOM).unwrap());
    let (runtime, context, pe) = (world.engine().runtime(), ContextId::DEFAULT, world.pe_after(1));
    let start = runtime.offset(room.as_ptr(), ROOM)?;
    let there = |at| Remote { context, pe, offset: start + at };
    let mut random = fastrand::Rng::with_seed(pe.0.into());
    let (mut noise, mut wanted) = (vec![0; ROOM], vec![0; ROOM]);
    random.fill(&mut noise);
    source.write(&noise)?;
    for round in 0..20 {
        for _ in 0..6 {
            for (at, bytes) in parts(&mut random) {
                let from = random.usize(..=ROOM - bytes) & !7;
                let buffer = [noise.as_ptr(), source.as_ptr()][random.usize(..2)];
                let how = [Completion::Blocking, Completion::NonBlocking][random.usize(..2)];
                // SAFETY: both ranges lie in their rooms, and the sources never change.
                unsafe { ro.put(there(at), buffer.add(from), bytes, how)? };
                wanted[at..][..bytes].copy_from_slice(&noise[from..][..bytes]);
            }
            ro.fence(context, None)?;
            // A word that puts have often just written, and will again.
            let word = bytemuck::pod_read_unaligned::<u64>(&wanted[512..520]);
            let add = Atomic { op: AtomicOp::Add, width: Width::Eight, operand: 1, expected: 0 };
            let fetch = if random.bool() { Fetch::Now } else { Fetch::No };
            // SAFETY: it is a word of the room.
            let old = unsafe { ro.atomic(there(512), add, fetch)? };
            assert!(fetch == Fetch::No || old == word, "round {round}");
            wanted[512..520].copy_from_slice(&word.wrapping_add(1).to_ne_bytes());
            ro.fence(context, None)?;
        }
        ro.quiet(context, None)?;
        // SAFETY: both are whole rooms.
        unsafe { ro.get(back.as_ptr(), there(0), ROOM, Completion::Blocking)? };
        assert!(back.to_vec()? == wanted, "round {round}");
    }
    Ok(world.barrier()?)
}

#[test]
fn staged_puts_of_any_size_and_order_keep_their_fences() {
    let (outcome, output) = ranks(
        || mpirun(2),
        || {
            let mut settings = Settings::from_env()?;
            (settings.backend, settings.ro_windows) =
                (Some(BackendKind::Ipc), Some(Windows::Never));
            let world = World::init_with(settings.clone())?;
            let Backend::Ipc(ipc) = world.engine().runtime().transport() else { unreachable!() };
            let (me, job, device) = (world.my_pe(), world.engine().job(), world.device());
            // SAFETY: the segments are this job's.
            let ro = unsafe {
                let ro = Ro::connect(job, Veiled(ipc.only(|pe| pe == me)), device, &settings)?;
                with_ring(ro, ProxyMode::Batched, (me, 2), device, &settings)?
            };
            overwrite(&world, &ro)?;
            ro.inner().disconnect(job)?;
            drop(ro);
            Ok(world.finalize()?)
        },
    );
    assert_eq!(outcome.status(), 0, "{output}");
}
