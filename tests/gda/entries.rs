//! The host's and the kernels' work entries, beside those that rdma-core's header builds.

use oxshmem::Settings;
use oxshmem::device::{Device, Grid, Program};
use oxshmem_core::transport::{Atomic, AtomicOp, Width};
use oxshmem_gda::mlx5::{Entry, INLINE_BYTES};
use oxshmem_gda::work::{Action, Flags, Order, Place, Work};

/// The most bytes of a kernel's inline write.
const KERNELS_INLINE_BYTES: usize = 16;

#[derive(Debug)]
#[repr(C)]
struct Case {
    /// The kind of action and of atomic, and then the size.
    what: [u64; 3],
    remote: Place,
    local: Place,
    /// The queue's number and the entry's index, whether it is signalled, and its order.
    how: [u64; 4],
    words: [u64; 4],
    ours: [u8; 128],
    theirs: [u8; 128],
}

#[test]
fn every_entry_equals_that_of_mlx5dv_byte_for_byte() -> oxshmem::Result<()> {
    let inline = (1..=INLINE_BYTES as u64).map(|bytes| [0, 0, bytes]);
    let transfers =
        [1, 8, 4097, 1 << 30].into_iter().flat_map(|bytes| [[1, 0, bytes], [2, 0, bytes]]);
    let atomics = (0..7).flat_map(|op| [[3, op, 4], [3, op, 8]]);
    let mut random = fastrand::Rng::with_seed(5);
    let mut case = |(what, flags): ([u64; 3], u64)| {
        let mut place = || Place { address: random.u64(4096..), key: random.u32(..).into() };
        let (remote, local, mut words) = (place(), place(), [0u64; 4]);
        random.fill(
            &mut bytemuck::bytes_of_mut(&mut words)
                [..if what[0] == 0 { what[2] as usize } else { 16 }],
        );
        let how = [random.u64(..1 << 24), random.u64(..), flags & 1, flags / 2 % 3];
        Case { what, remote, local, how, words, ours: [0; _], theirs: [0; _] }
    };
    let kinds = inline.chain(transfers).chain(atomics);
    let mut cases: Vec<_> =
        kinds.flat_map(|what| (0..18).map(move |it| (what, it))).map(&mut case).collect();

    let device = Device::cpu(&Settings::default());
    let module = device
        .compile(&Program::new("entries.hip", include_str!("entries.hip")).kernel("build"))?;
    let stream = device.create_stream()?;
    // SAFETY: these are the kernel's parameters, and the CPU device's memory is the host's.
    unsafe {
        stream.launch(
            &module.kernel("build")?,
            Grid::new(1, 1),
            (cases.as_mut_ptr(), cases.len()),
        )?
    };
    stream.synchronize()?;

    for case in &cases {
        let Case {
            what: [kind, op, bytes],
            remote,
            mut local,
            how: [number, index, signalled, order],
            ..
        } = *case;
        let (bytes, [operand, expected, ..]) = (bytes as usize, case.words);
        let action = [Action::Inline, Action::Write, Action::Read]
            .get(kind as usize)
            .copied()
            .unwrap_or_else(|| {
                let (op, width) =
                    (AtomicOp::from_repr(op as u32).unwrap(), Width::from_bytes(bytes).unwrap());
                Action::Atomic(Atomic { op, width, operand, expected })
            });
        if action == Action::Inline {
            local.address = case.words.as_ptr().expose_provenance() as u64;
        }
        let order = [Order::Plain, Order::Fenced, Order::Strong][order as usize];
        let flags = Flags { signalled: signalled == 1, order };
        // SAFETY: an inline write's bytes are the case's words.
        let entry = unsafe {
            Entry::new(&Work { action, local, remote, bytes }, flags, number as u32, index as u16)
        };
        let mut hosts = entry.blocks().concat();
        hosts.resize(128, 0);
        assert_eq!(hosts, case.theirs, "the host's {case:?}");
        if action != Action::Inline || bytes <= KERNELS_INLINE_BYTES {
            assert_eq!(case.ours, case.theirs, "a kernel's {case:?}");
        }
    }
    Ok(())
}
