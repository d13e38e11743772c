//! Making queue pairs, and connecting them to the other PEs'.

use std::mem::zeroed;
use std::sync::Arc;
use std::{io, ptr};

use bytemuck::{Pod, Zeroable};
use oxshmem_core::{Bootstrap, Pe, Result, bail};
use rdma_mummy_sys::*;

use super::ffi::{Owned, check};
use super::port::Port;
use crate::provider::exchange_numbers;

/// A request is given up after eight tries of 4.096 µs × 2 to this power, about a second each.
const TIMEOUT: u8 = 18;
const RETRIES: u8 = 7;

/// The completions of messages that arrive, and what wakes a thread for them.
pub struct ReceiveCq {
    pub queue: Owned<ibv_cq>,
    pub channel: Owned<ibv_comp_channel>,
}

/// What all the queue pairs of one call look like.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    /// How many requests each holds.
    pub requests: usize,
    /// The sizes of inline write to ask for in turn. Verbs has no way to learn the limit but to try.
    pub inline_bytes: &'a [u32],
    /// Whether each should have a doorbell register to itself. A NIC has only so many.
    pub wants_own_register: bool,
    /// The completion queue of messages that arrive, and how many each pair expects at most.
    pub receives: Option<(&'a Arc<ReceiveCq>, usize)>,
}

/// One end of a reliable connection.
pub struct QueuePair {
    pub queue: Owned<ibv_qp>,
    /// The completions of its requests.
    pub completions: Owned<ibv_cq>,
    pub inline_bytes: usize,
    pub pe: Pe,
    _receives: Option<Arc<ReceiveCq>>,
    thread_domain: Option<ThreadDomain>,
    pub port: Arc<Port>,
}

impl QueuePair {
    pub fn has_own_register(&self) -> bool {
        self.thread_domain.is_some()
    }
}

/// An mlx5 gives each a doorbell register. All other queues of a context share 16.
struct ThreadDomain {
    parent: Owned<ibv_pd>,
    _own: Owned<ibv_td>,
}

impl ThreadDomain {
    fn new(port: &Port) -> io::Result<Self> {
        unsafe extern "C" fn free(own: *mut ibv_td) -> i32 {
            // SAFETY: its owner has done with it.
            unsafe { ibv_dealloc_td(own) }
        }
        let context = port.hca.context.raw;
        // SAFETY: both structures are plain data, and the context and its domain are live.
        unsafe {
            let own = Owned::new(ibv_alloc_td(context, &mut zeroed()), free)?;
            let mut both =
                ibv_parent_domain_init_attr { pd: port.domain.raw, td: own.raw, ..zeroed() };
            let parent = Owned::new(ibv_alloc_parent_domain(context, &mut both), ibv_dealloc_pd)?;
            Ok(Self { parent, _own: own })
        }
    }
}

/// What a PE's peers must know of its port.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Address {
    gid: [u8; 16],
    lid: u16,
    mtu: u8,
    is_ethernet: u8,
    /// How many reads and atomics it answers at once.
    reads: u32,
}

impl Port {
    /// Makes rows of connections, each with one to every PE. All PEs call it with equal `rows`.
    pub fn connect(
        self: &Arc<Self>,
        job: &dyn Bootstrap,
        rows: usize,
        shape: Shape,
        completions: impl Fn() -> io::Result<Owned<ibv_cq>>,
    ) -> Result<Vec<Arc<QueuePair>>> {
        let n_pes = job.n_pes();
        let pairs = (0..rows * n_pes)
            .map(|at| self.make_pair(Pe((at % n_pes) as u32), shape, completions()))
            .collect::<Result<Vec<_>>>()?;
        // SAFETY: the pairs are live.
        let numbers: Vec<u32> = pairs.iter().map(|it| unsafe { (*it.queue.raw).qp_num }).collect();
        let addresses = job.gather_values(self.address())?;
        for (pair, number) in pairs.iter().zip(exchange_numbers(job, &numbers)?) {
            let pe = pair.pe.index();
            if self.is_ethernet() != (addresses[pe].is_ethernet != 0) {
                bail!(
                    Mismatch,
                    "this PE uses {self} and PE {pe} another kind of network: choose ports of one \
                     kind with ROCSHMEM_HCA_LIST"
                );
            }
            self.join(pair, number, addresses[pe]).map_err(|cause| {
                let cure = "choose a network that joins them with ROCSHMEM_USE_IB_HCA";
                self.cannot(
                    &format!("connect to PE {pe}"),
                    io::Error::other(format!("{cause}; {cure}")),
                )
            })?;
        }
        // Nothing may be sent to an end that is not ready.
        job.all_gather(&[])?;
        Ok(pairs)
    }

    /// Makes rows of connections that are driven through libibverbs, and hold `depth` requests.
    pub fn connect_plainly(
        self: &Arc<Self>,
        job: &dyn Bootstrap,
        (rows, depth): (usize, usize),
        receives: Option<(&Arc<ReceiveCq>, usize)>,
    ) -> Result<Vec<Arc<QueuePair>>> {
        // With more than 60 bytes, an mlx5's queue is twice the size.
        let inline_bytes = &[60, 32, 0];
        let shape = Shape { requests: depth, inline_bytes, wants_own_register: false, receives };
        self.connect(job, rows, shape, || self.make_completions(depth, ptr::null_mut()))
    }

    /// A completion queue that holds `entries`, and tells `channel` of them if that is not null.
    pub fn make_completions(
        &self,
        entries: usize,
        channel: *mut ibv_comp_channel,
    ) -> io::Result<Owned<ibv_cq>> {
        let (context, entries) = (self.hca.context.raw, entries as i32);
        // SAFETY: the context is open, and a channel is one of its own.
        Owned::new(
            unsafe { ibv_create_cq(context, entries, ptr::null_mut(), channel, 0) },
            ibv_destroy_cq,
        )
    }

    /// Makes one that is not connected.
    pub fn make_pair(
        self: &Arc<Self>,
        pe: Pe,
        shape: Shape,
        completions: io::Result<Owned<ibv_cq>>,
    ) -> Result<Arc<QueuePair>> {
        let cannot = |cause| self.cannot("make a queue pair", cause);
        let completions = completions.map_err(cannot)?;
        let thread_domain =
            shape.wants_own_register.then(|| ThreadDomain::new(self).ok()).flatten();
        let domain = thread_domain.as_ref().map_or(&self.domain, |it| &it.parent);
        let make = |max_inline_data| {
            let mut wanted = ibv_qp_init_attr {
                qp_context: ptr::null_mut(),
                send_cq: completions.raw,
                recv_cq: shape.receives.map_or(completions.raw, |(it, _)| it.queue.raw),
                srq: ptr::null_mut(),
                cap: ibv_qp_cap {
                    max_send_wr: shape.requests as u32,
                    max_recv_wr: shape.receives.map_or(0, |(_, count)| count as u32),
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data,
                },
                qp_type: ibv_qp_type::IBV_QPT_RC,
                // This also keeps an mlx5 from putting small replies in its completions.
                sq_sig_all: 0,
            };
            // SAFETY: the domain and the completion queues are live.
            let queue = unsafe { ibv_create_qp(domain.raw, &mut wanted) };
            Ok((Owned::new(queue, ibv_destroy_qp)?, max_inline_data as usize))
        };
        let try_next = |made: io::Result<_>, &bytes| made.or_else(|_| make(bytes));
        let made = shape.inline_bytes[1..].iter().fold(make(shape.inline_bytes[0]), try_next);
        let (queue, inline_bytes) = made.map_err(cannot)?;
        let _receives = shape.receives.map(|(queue, _)| queue.clone());
        let port = self.clone();
        Ok(Arc::new(QueuePair {
            queue,
            completions,
            inline_bytes,
            pe,
            _receives,
            thread_domain,
            port,
        }))
    }

    fn address(&self) -> Address {
        Address {
            // SAFETY: both forms of a GID are plain bytes.
            gid: unsafe { self.gid.gid.raw },
            lid: self.hca.attributes.lid,
            mtu: self.hca.attributes.active_mtu as u8,
            is_ethernet: self.is_ethernet().into(),
            reads: self.hca.device.max_qp_rd_atom.min(u8::MAX.into()) as u32,
        }
    }

    /// Takes a pair through its states until it can send to the pair `number` at `there`.
    fn join(&self, pair: &QueuePair, number: u32, there: Address) -> io::Result<()> {
        use ibv_qp_attr_mask as Mask;
        let here = self.address();
        // SAFETY: it is plain data.
        let mut all: ibv_qp_attr = unsafe { zeroed() };
        all.port_num = self.hca.number;
        all.qp_access_flags = self.remote_access().0;
        all.path_mtu = here.mtu.min(there.mtu).into();
        all.dest_qp_num = number;
        all.max_dest_rd_atomic = here.reads as u8;
        all.max_rd_atomic = there.reads.min(self.hca.device.max_qp_init_rd_atom as u32) as u8;
        (all.min_rnr_timer, all.timeout, all.retry_cnt, all.rnr_retry) =
            (12, TIMEOUT, RETRIES, RETRIES);
        (all.ah_attr.port_num, all.ah_attr.dlid) = (self.hca.number, there.lid);
        all.ah_attr.sl = self.service_level;
        // RoCE always has a global header. InfiniBand needs one between subnets, or if the port says so.
        let wants_header = self.hca.attributes.flags & 1 != 0;
        all.ah_attr.is_global =
            (self.is_ethernet() || wants_header || here.gid[..8] != there.gid[..8]).into();
        all.ah_attr.grh = ibv_global_route {
            dgid: ibv_gid { raw: there.gid },
            flow_label: 0,
            sgid_index: self.gid.gid_index as u8,
            hop_limit: u8::MAX,
            traffic_class: self.traffic_class,
        };
        let steps = [
            (
                ibv_qp_state::IBV_QPS_INIT,
                Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS,
            ),
            (
                ibv_qp_state::IBV_QPS_RTR,
                Mask::IBV_QP_AV
                    | Mask::IBV_QP_PATH_MTU
                    | Mask::IBV_QP_DEST_QPN
                    | Mask::IBV_QP_RQ_PSN
                    | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
                    | Mask::IBV_QP_MIN_RNR_TIMER,
            ),
            (
                ibv_qp_state::IBV_QPS_RTS,
                Mask::IBV_QP_SQ_PSN
                    | Mask::IBV_QP_TIMEOUT
                    | Mask::IBV_QP_RETRY_CNT
                    | Mask::IBV_QP_RNR_RETRY
                    | Mask::IBV_QP_MAX_QP_RD_ATOMIC,
            ),
        ];
        steps.into_iter().try_for_each(|(state, fields)| {
            all.qp_state = state;
            // SAFETY: the pair is live.
            check(unsafe {
                ibv_modify_qp(pair.queue.raw, &mut all, (fields | Mask::IBV_QP_STATE).0 as i32)
            })
        })
    }
}
