//! Keeps a block of the heap from being reused while Python objects refer to it.
//!
//! A buffer checks at each call that its block is not freed. A view, such as an array or a tensor,
//! cannot check, so the space is held until the last view has died.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use oxshmem_core::mutex::lock;
use oxshmem_core::{Offset, Pe, Result, Segment};
use oxshmem_engine::Engine;
use oxshmem_engine::backend::Connected;
use pyo3::prelude::*;

use crate::boundary::{Call, about_job, pointer};
use crate::dlpack;

/// The blocks that are not freed and have had a lease, by their starts.
static BLOCKS: Mutex<BTreeMap<usize, Weak<Block>>> = Mutex::new(BTreeMap::new());

/// The bytes of a block, which its [`Block`] and its views share.
struct Space {
    engine: Arc<Engine>,
    start: usize,
    /// Whether the last holder frees it: a buffer owns it, or it has been freed.
    frees_on_drop: AtomicBool,
}

impl Drop for Space {
    fn drop(&mut self) {
        if *self.frees_on_drop.get_mut() {
            // It is refused only if C has freed the block.
            _ = self.engine.runtime().abandon(pointer(self.start));
        }
    }
}

/// An allocation, which all its leases share. A free takes the space out.
struct Block(Mutex<Option<Arc<Space>>>);

impl Block {
    fn at(engine: &Arc<Engine>, start: usize) -> Arc<Self> {
        let mut blocks = lock(&BLOCKS);
        blocks.get(&start).and_then(Weak::upgrade).unwrap_or_else(|| {
            let space = Space { engine: engine.clone(), start, frees_on_drop: false.into() };
            let block = Arc::new(Self(Mutex::new(Some(Arc::new(space)))));
            blocks.insert(start, Arc::downgrade(&block));
            block
        })
    }

    fn space(&self) -> Option<Arc<Space>> {
        lock(&self.0).clone()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(space) = self.space() {
            let mut blocks = lock(&BLOCKS);
            if blocks.get(&space.start).is_some_and(|it| std::ptr::eq(it.as_ptr(), self)) {
                blocks.remove(&space.start);
            }
        }
    }
}

/// Frees the block at `start` on every PE.
pub fn free(engine: &Arc<Engine>, start: usize) -> Result<()> {
    if start != 0 {
        engine.runtime().retire(pointer(start))?;
        let block = Block::at(engine, start);
        lock(&BLOCKS).remove(&start);
        lock(&block.0).take().inspect(|space| space.frees_on_drop.store(true, Relaxed));
    }
    Ok(())
}

/// The PE whose heap is mapped at `address`, and this PE's own address of the same place.
fn locate(engine: &Engine, address: usize) -> Option<(Pe, *mut u8)> {
    let (runtime, first) = (engine.runtime(), Offset::new(Segment::HEAP, 0));
    (0..runtime.n_pes() as u32).map(Pe).find_map(|pe| {
        let offset = address.checked_sub(runtime.peer_address(first, pe)?.addr())?;
        (offset < runtime.sizes().heap_bytes).then(|| (pe, runtime.address(first + offset)))
    })
}

/// A claim on the block around an address, in this PE's heap or in a peer's. It keeps the heap
/// mapped, even past the job's end. A block that a lease `owns` is freed with its last lease,
/// without waiting for any PE.
#[pyclass(frozen, name = "_Lease", module = "_rocshmem4py")]
pub struct Lease {
    engine: Arc<Engine>,
    block: Option<Arc<Block>>,
    is_of_a_peer: bool,
    /// Only a view's lease has these.
    _space: Option<Arc<Space>>,
    _peers: Option<Arc<()>>,
}

#[pymethods]
impl Lease {
    #[new]
    #[pyo3(signature = (address = 0, owns = false))]
    fn new(py: Python, address: usize, owns: bool) -> PyResult<Self> {
        let engine = Call(py, "SymmetricBuffer").quick(|process| Ok(process.engine.clone()))?;
        let (runtime, place) = (engine.runtime(), locate(&engine, address));
        let start = place.and_then(|(_, own)| runtime.block_around(own));
        let block = start.map(|start| Block::at(&engine, start.expose_provenance()));
        if let Some(space) = block.as_ref().and_then(|it| it.space()) {
            space.frees_on_drop.fetch_or(owns && space.start == address, Relaxed);
        }
        let is_of_a_peer = place.is_some_and(|(pe, _)| pe != runtime.my_pe());
        Ok(Self { engine, block, is_of_a_peer, _space: None, _peers: None })
    }

    /// A lease that keeps the space out of use even once the block is freed.
    fn for_view(&self) -> Self {
        let transport = self.engine.runtime().transport();
        Self {
            engine: self.engine.clone(),
            block: self.block.clone(),
            is_of_a_peer: self.is_of_a_peer,
            _space: self.block.as_ref().and_then(|it| it.space()),
            _peers: transport.hold_peers().filter(|_| self.is_of_a_peer),
        }
    }

    /// Whether the job still runs, and the block is not freed.
    #[getter]
    fn is_live(&self) -> bool {
        let is_its_job = about_job(|job| Arc::ptr_eq(&job.engine, &self.engine));
        is_its_job.unwrap_or(false) && self.block.as_ref().is_none_or(|it| it.space().is_some())
    }

    /// The heap's `DLDeviceType`, and its GPU's number.
    #[getter]
    fn device(&self) -> (i32, i32) {
        dlpack::device_of(self.engine.device())
    }
}
