//! A PE, and all that its handles stand for.

use std::sync::{Arc, OnceLock};

use oxshmem_core::Result;

use super::buffers::Buffers;
use super::contexts::Contexts;
use super::symmetric_buffers::SymmetricBuffers;
use super::teams::Teams;
use super::variables::Variables;
use crate::{Engine, Groups};

/// This PE's engine, and all that its handles stand for.
pub struct Process {
    /// The teams that splits have made.
    pub teams: Teams,
    /// The contexts that programs hold by value.
    pub contexts: Contexts,
    /// Registered local buffers.
    pub buffers: Arc<Buffers>,
    /// Buffers that the program has made symmetric.
    pub symmetric_buffers: SymmetricBuffers,
    /// The program's global and static variables.
    pub variables: Arc<Variables>,
    groups: OnceLock<Groups>,
    /// The PE itself. It stands last, so it outlives the device's memory above.
    pub engine: Arc<Engine>,
}

impl Process {
    pub(super) fn new(engine: Arc<Engine>) -> Result<Self> {
        let buffers = Arc::new(Buffers::new(engine.clone()));
        let variables = Arc::new(Variables::new(buffers.clone()));
        Ok(Self {
            teams: Teams::new(engine.clone()),
            contexts: Contexts::new(&engine)?,
            symmetric_buffers: SymmetricBuffers::new(variables.clone()),
            buffers,
            variables,
            groups: OnceLock::new(),
            engine,
        })
    }

    /// What the job has set aside for groups, if it has.
    pub fn groups(&self) -> Option<&Groups> {
        self.groups.get()
    }

    /// Sets that aside, which all PEs do together and once.
    pub(super) fn set_groups(&self, groups: Groups) {
        _ = self.groups.set(groups);
    }
}
