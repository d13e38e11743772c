//! Reading a work entry, and checking its keys and bounds.

use std::collections::BTreeMap;

use super::formats::*;
use crate::provider::Span;
use crate::work::Order;

/// Why an entry fails: an `MLX5_CQE_SYNDROME_`.
pub type Syndrome = u32;
/// The answer to an entry that makes no sense.
pub const MALFORMED: Syndrome = MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
/// It is small, so that tests reach it.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// The unit in which a control segment gives its entry's size.
const SEGMENT: usize = size_of::<mlx5_wqe_data_seg>();

/// A registration: the address by which entries name it, and where it lies in this process.
#[derive(Clone, Copy)]
pub struct Window {
    pub start: u64,
    pub span: Span,
    /// Whether a write through it may pass earlier ones.
    pub is_relaxed: bool,
}

pub type Keys = BTreeMap<u32, Window>;

/// The span from `address` to its registration's end, if that is at least `bytes` long.
fn find(keys: &Keys, key: u32, address: u64, bytes: usize) -> Option<Span> {
    let Window { start, span, .. } = keys.get(&key)?;
    let offset = address.checked_sub(*start)? as usize;
    let left = span.bytes.checked_sub(offset).filter(|&left| bytes <= left)?;
    Some(span.part(offset, left))
}

/// What an entry's first segment says.
#[derive(Clone, Copy)]
pub struct Control {
    pub opcode: u32,
    modifier: u8,
    pub index: u16,
    pub queue: u32,
    pub bytes: usize,
    pub signalled: bool,
    pub order: Order,
}

/// A change to a word.
#[derive(Clone, Copy)]
pub enum Update {
    /// No carry leaves a bit of `boundaries`.
    Add {
        addend: u64,
        boundaries: u64,
    },
    Swap {
        swap: u64,
        compare: u64,
        swap_mask: u64,
        compare_mask: u64,
    },
}

impl Update {
    pub fn of(self, old: u64) -> u64 {
        match self {
            Self::Add { addend, boundaries } => {
                (old & !boundaries).wrapping_add(addend & !boundaries) ^ (old ^ addend) & boundaries
            }
            Self::Swap { compare, compare_mask, .. } if (old ^ compare) & compare_mask != 0 => old,
            Self::Swap { swap, swap_mask, .. } => old & !swap_mask | swap & swap_mask,
        }
    }
}

/// The two sides of an entry. Each span runs on to the end of its registration.
#[derive(Clone, Copy)]
pub struct Sides {
    pub local: Span,
    pub remote: Span,
    pub bytes: usize,
}

pub enum Request {
    /// Its local side lies in the entry, if it is inline.
    Write(Sides),
    /// One that may pass earlier ones on PCIe.
    RelaxedWrite(Sides),
    /// A read, or an atomic.
    Fetch(Sides, Option<Update>),
}

/// The part of an entry that has yet to be read.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8], Syndrome> {
        self.0.split_off(..count).ok_or(MALFORMED)
    }

    /// `T` is one of the header's structures.
    fn take<T: Copy>(&mut self) -> Result<T, Syndrome> {
        // SAFETY: those are made of integers, and there are enough bytes.
        self.bytes(size_of::<T>())
            .map(|bytes| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
    }

    pub fn control(&mut self) -> Result<Control, Syndrome> {
        let segment: mlx5_wqe_ctrl_seg = self.take()?;
        let (first, second) =
            (u32::from_be(segment.opmod_idx_opcode), u32::from_be(segment.qpn_ds));
        // The top three bits are a number. The header has no name for strong order.
        let order = match u32::from(segment.fm_ce_se) & 0xe0 {
            0 => Order::Plain,
            MLX5_WQE_CTRL_FENCE => Order::Fenced,
            0x60 => Order::Strong,
            _ => return Err(MALFORMED),
        };
        Ok(Control {
            opcode: first & 0xff,
            modifier: (first >> 24) as u8,
            index: (first >> 8) as u16,
            queue: second >> 8,
            bytes: (second & 0x3f) as usize * SEGMENT,
            signalled: u32::from(segment.fm_ce_se) & MLX5_WQE_CTRL_CQ_UPDATE != 0,
            order,
        })
    }

    /// Reads all that follows the control segment.
    pub fn request(
        mut self,
        control: Control,
        ours: &Keys,
        theirs: &Keys,
    ) -> Result<Request, Syndrome> {
        let target: mlx5_wqe_raddr_seg = self.take()?;
        let update = self.update(control)?;
        let count = u32::from_be(Reader(self.0).take::<mlx5_wqe_inl_data_seg>()?.byte_count);
        let bytes = (count & !MLX5_INLINE_SEG) as usize;
        let local = if count & MLX5_INLINE_SEG != 0 && control.opcode == MLX5_OPCODE_RDMA_WRITE {
            self.take::<mlx5_wqe_inl_data_seg>()?;
            Span::on_host(self.bytes(bytes)?.as_ptr().cast_mut(), bytes)
        } else {
            let data: mlx5_wqe_data_seg = self.take()?;
            // A count of zero stands for 2 GiB.
            let fits = (1..=MAX_MESSAGE_BYTES).contains(&(count as usize));
            if !fits || update.is_some_and(|(_, width)| width != bytes) {
                return Err(MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
            }
            find(ours, u32::from_be(data.lkey), u64::from_be(data.addr), bytes)
                .ok_or(MLX5_CQE_SYNDROME_LOCAL_PROT_ERR)?
        };
        if self.0.len() >= SEGMENT {
            return Err(MALFORMED);
        }
        let address = u64::from_be(target.raddr);
        let remote = find(theirs, u32::from_be(target.rkey), address, bytes)
            .ok_or(MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR)?;
        if update.is_some() && !address.is_multiple_of(bytes as u64) {
            return Err(MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR);
        }
        let sides = Sides { local, remote, bytes };
        Ok(match control.opcode {
            MLX5_OPCODE_RDMA_WRITE if theirs[&u32::from_be(target.rkey)].is_relaxed => {
                Request::RelaxedWrite(sides)
            }
            MLX5_OPCODE_RDMA_WRITE => Request::Write(sides),
            _ => Request::Fetch(sides, update.map(|(update, _)| update)),
        })
    }

    /// An atomic's operands, and the size of its word.
    fn update(&mut self, control: Control) -> Result<Option<(Update, usize)>, Syndrome> {
        // The header has no structures for masked atomics. Their modifier is 8 + log2(size / 4).
        let width = 4 << (control.modifier & 1);
        let update = match (control.opcode, control.modifier) {
            (MLX5_OPCODE_RDMA_WRITE | MLX5_OPCODE_RDMA_READ, 0) => return Ok(None),
            (MLX5_OPCODE_ATOMIC_FA | MLX5_OPCODE_ATOMIC_CS, 0) => {
                let operands: mlx5_wqe_atomic_seg = self.take()?;
                let (swap, compare) =
                    (u64::from_be(operands.swap_add), u64::from_be(operands.compare));
                let update = match control.opcode {
                    MLX5_OPCODE_ATOMIC_FA => Update::Add { addend: swap, boundaries: 0 },
                    _ => Update::Swap { swap, compare, swap_mask: !0, compare_mask: !0 },
                };
                return Ok(Some((update, 8)));
            }
            (MLX5_OPCODE_ATOMIC_MASKED_FA, 8 | 9) => {
                let [addend, boundaries] = self.fields(width)?;
                Update::Add { addend, boundaries }
            }
            (MLX5_OPCODE_ATOMIC_MASKED_CS, 8 | 9) => {
                let [swap, compare, swap_mask, compare_mask] = self.fields(width)?;
                Update::Swap { swap, compare, swap_mask, compare_mask }
            }
            _ => return Err(MALFORMED),
        };
        Ok(Some((update, width)))
    }

    fn fields<const N: usize>(&mut self, width: usize) -> Result<[u64; N], Syndrome> {
        let bytes = self.bytes((N * width).next_multiple_of(SEGMENT))?;
        let number = |at: usize| {
            bytes[at * width..][..width].iter().fold(0, |high, &low| high << 8 | u64::from(low))
        };
        Ok(std::array::from_fn(number))
    }
}
