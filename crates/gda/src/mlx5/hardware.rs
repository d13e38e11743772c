//! Finding a real NIC's queues, through mlx5dv.

use std::ffi::c_int;
use std::mem::zeroed;
use std::sync::{Arc, LazyLock};

use libloading::Library;
use oxshmem_core::{Bootstrap, Pe, Result, bail};
use rdma_mummy_sys::*;

use super::{BLOCK, SendQueue, Wanted};
use crate::verbs::{Owned, Port, QueuePair, Shape, check};

/// The calls of libmlx5 and libibverbs that the bindings lack.
struct Direct {
    is_supported: unsafe extern "C" fn(*mut ibv_device) -> bool,
    init_obj: unsafe extern "C" fn(*mut mlx5dv_obj, u64) -> c_int,
    is_in_order: Option<unsafe extern "C" fn(*mut ibv_qp, ibv_wr_opcode::Type, u32) -> c_int>,
    _library: Library,
}

// SAFETY: libibverbs loads the same library, and these are the types that mlx5dv.h declares.
static DIRECT: LazyLock<Option<Direct>> = LazyLock::new(|| unsafe {
    let library = Library::new("libmlx5.so.1").ok()?;
    let is_supported = *library.get("mlx5dv_is_supported").ok()?;
    let init_obj = *library.get("mlx5dv_init_obj").ok()?;
    let is_in_order = library.get("ibv_query_qp_data_in_order").ok().map(|it| *it);
    Some(Direct { is_supported, init_obj, is_in_order, _library: library })
});

fn direct(port: &Port) -> Option<&'static Direct> {
    // SAFETY: the context is open.
    DIRECT.as_ref().filter(|it| unsafe { (it.is_supported)((*port.hca.context.raw).device) })
}

/// Whether a connection's writes are known to be placed in order. InfiniBand promises that, but an mlx5
/// gives it up under adaptive routing.
pub fn places_in_order(pair: &QueuePair) -> bool {
    // SAFETY: the pair is live.
    let says_so = |ask: unsafe extern "C" fn(_, _, _) -> c_int| unsafe {
        ask(pair.queue.raw, ibv_wr_opcode::IBV_WR_RDMA_WRITE, 0) == 1
    };
    direct(&pair.port).is_none_or(|it| it.is_in_order.is_some_and(says_so))
}

/// Why `port` cannot be driven as an mlx5, if it cannot.
pub fn obstacle(port: &Port) -> Option<String> {
    if direct(port).is_none() {
        Some(format!("{} is no mlx5", port.hca.name))
    } else {
        // Its driver reports atomics only if it answers them in the host's order of bytes.
        port.limits()
            .narrowest_atomic
            .is_none()
            .then(|| format!("{} has no atomics", port.hca.name))
    }
}

fn shape(wanted: Wanted) -> Shape<'static> {
    Shape {
        requests: wanted.requests(),
        inline_bytes: &[0],
        wants_own_register: wanted.is_for_kernels,
        receives: None,
    }
}

fn completions(port: &Port, wanted: Wanted) -> std::io::Result<Owned<ibv_cq>> {
    // SAFETY: it is plain data, and the context is open.
    let queue = unsafe {
        let mut all: ibv_cq_init_attr_ex = zeroed();
        // The library adds one.
        all.cqe = wanted.completions() as u32 - 1;
        all.comp_mask = ibv_cq_init_attr_mask::IBV_CQ_INIT_ATTR_MASK_FLAGS.0;
        all.flags = ibv_create_cq_attr_flags::IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN.0;
        ibv_cq_ex_to_cq(ibv_create_cq_ex(port.hca.context.raw, &mut all))
    };
    Owned::new(queue, ibv_destroy_cq)
}

/// Makes rows of connections, each with one to every PE, and says whether they
/// [place writes in order](places_in_order). All PEs call it with equal `rows`.
pub fn connect(
    port: &Arc<Port>,
    job: &dyn Bootstrap,
    rows: usize,
    wanted: Wanted,
) -> Result<(Vec<SendQueue>, bool)> {
    let pairs = port.connect(job, rows, shape(wanted), || completions(port, wanted))?;
    let is_in_order = pairs.iter().take(job.n_pes()).all(|pair| places_in_order(pair));
    Ok((pairs.into_iter().map(|pair| open(pair, wanted)).collect::<Result<_>>()?, is_in_order))
}

/// A queue that leads nowhere, on which a mapping can be tried.
pub fn unconnected(port: &Arc<Port>, wanted: Wanted) -> Result<SendQueue> {
    open(port.make_pair(Pe(0), shape(wanted), completions(port, wanted))?, wanted)
}

fn open(pair: Arc<QueuePair>, wanted: Wanted) -> Result<SendQueue> {
    let direct = DIRECT.as_ref().expect("the port has been found to be an mlx5");
    // SAFETY: all are plain data, and the call fills in those for the pair's live queues.
    let (status, queue, completions, number) = unsafe {
        let (mut queue, mut completions, mut all): (mlx5dv_qp, mlx5dv_cq, mlx5dv_obj) = zeroed();
        (all.qp.in_, all.qp.out) = (pair.queue.raw, &mut queue);
        (all.cq.in_, all.cq.out) = (pair.completions.raw, &mut completions);
        let status = (direct.init_obj)(&mut all, (MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ).into());
        (status, queue, completions, (*pair.queue.raw).qp_num)
    };
    check(status).map_err(|cause| pair.port.cannot("show its queues", cause))?;
    let blocks = queue.sq.wqe_cnt as usize;
    let shape = [queue.sq.stride, completions.cqe_size, completions.cqe_cnt].map(|it| it as usize);
    if shape != [BLOCK, BLOCK, wanted.completions()] || blocks < 2 * wanted.depth {
        bail!(
            Unavailable,
            "{} has queues of another shape than expected ({blocks} blocks, {shape:?}): unset \
             MLX5_CQE_SIZE, or give ROCSHMEM_GDA_PROVIDER=verbs",
            pair.port.hca.name
        );
    }
    Ok(SendQueue {
        entries: queue.sq.buf.cast(),
        blocks,
        // The receive queue's count comes first.
        record: queue.dbrec.wrapping_add(1).cast(),
        doorbell: queue.bf.reg.cast(),
        register: if pair.has_own_register() { queue.bf.reg.cast() } else { std::ptr::null_mut() },
        completions: completions.buf.cast(),
        completion_count: wanted.completions(),
        number,
        pe: pair.pe,
        _owner: pair,
    })
}
