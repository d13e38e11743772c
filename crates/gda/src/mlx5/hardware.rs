//! Finding a real NIC's queues, through mlx5dv.

use std::ffi::c_int;
use std::mem::zeroed;
use std::sync::{Arc, LazyLock};

use libloading::Library;
use oxshmem_core::{Bootstrap, Result, bail};
use rdma_mummy_sys::*;

use super::{BLOCK, COMPLETIONS, SendQueue};
use crate::verbs::{Owned, Port, QueuePair, Shape, check};

/// The calls of libmlx5 that the bindings lack.
struct Direct {
    is_supported: unsafe extern "C" fn(*mut ibv_device) -> bool,
    init_obj: unsafe extern "C" fn(*mut mlx5dv_obj, u64) -> c_int,
    _library: Library,
}

// SAFETY: libibverbs loads the same library, and these are the types that mlx5dv.h declares.
static DIRECT: LazyLock<Option<Direct>> = LazyLock::new(|| unsafe {
    let library = Library::new("libmlx5.so.1").ok()?;
    let is_supported = *library.get("mlx5dv_is_supported").ok()?;
    let init_obj = *library.get("mlx5dv_init_obj").ok()?;
    Some(Direct { is_supported, init_obj, _library: library })
});

/// Why `port` cannot be driven as an mlx5, if it cannot.
pub fn obstacle(port: &Port) -> Option<String> {
    // SAFETY: the context is open.
    let is_mlx5 =
        |direct: &Direct| unsafe { (direct.is_supported)((*port.hca.context.raw).device) };
    if !DIRECT.as_ref().is_some_and(is_mlx5) {
        Some(format!("{} is no mlx5", port.hca.name))
    } else {
        // Its driver reports atomics only if it answers them in the host's order of bytes.
        port.limits()
            .narrowest_atomic
            .is_none()
            .then(|| format!("{} has no atomics", port.hca.name))
    }
}

/// Makes rows of connections, each with one to every PE. All PEs call it with equal `rows`.
pub fn connect(
    port: &Arc<Port>,
    job: &dyn Bootstrap,
    rows: usize,
    depth: usize,
) -> Result<Vec<SendQueue>> {
    let completions = || {
        // SAFETY: it is plain data, and the context is open.
        let queue = unsafe {
            let mut wanted: ibv_cq_init_attr_ex = zeroed();
            // The library adds one.
            wanted.cqe = COMPLETIONS as u32 - 1;
            wanted.comp_mask = ibv_cq_init_attr_mask::IBV_CQ_INIT_ATTR_MASK_FLAGS.0;
            wanted.flags = ibv_create_cq_attr_flags::IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN.0;
            ibv_cq_ex_to_cq(ibv_create_cq_ex(port.hca.context.raw, &mut wanted))
        };
        Owned::new(queue, ibv_destroy_cq)
    };
    let pairs = port.connect(job, Shape { rows, depth, receives: None }, completions)?;
    pairs.into_iter().map(|pair| open(pair, depth)).collect()
}

fn open(pair: Arc<QueuePair>, depth: usize) -> Result<SendQueue> {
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
    if shape != [BLOCK, BLOCK, COMPLETIONS] || blocks < 2 * depth {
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
        completions: completions.buf.cast(),
        number,
        pe: pair.pe,
        _owner: pair,
    })
}
