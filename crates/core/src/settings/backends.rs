//! The list of backends.

use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// Hands the list of backends to the macro `$reader`, in the order in which `auto` tries them.
///
/// An arm has a backend's name, its type, and any feature of the engine that it needs. The core reads
/// only the name, for the setting. The engine reads all of it, for its enum.
#[macro_export]
macro_rules! with_backends {
    ($reader:ident) => {
        $reader! {
            /// Peers' heaps are mapped into this process.
            Ipc(oxshmem_ipc::Ipc) if feature = "ipc",
            /// Callers post RDMA work themselves.
            Gda(oxshmem_gda::GdaBackend<oxshmem_ipc::Ipc>) if feature = "gda",
            /// A host proxy carries operations over MPI.
            Ro(oxshmem_ro::RoBackend<oxshmem_ipc::Ipc, oxshmem_ro::Mpi>) if feature = "ro",
            /// The simulated network.
            Sim(oxshmem_sim::SimBackend<oxshmem_ipc::Ipc>) if feature = "sim",
        }
    };
}

macro_rules! declare_kinds {
    ($(#[$doc:meta] $name:ident($type:ty) $(if $built:meta)?,)*) => {
        /// How PEs reach each other's memory.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray)]
        #[strum(serialize_all = "lowercase", ascii_case_insensitive)]
        #[non_exhaustive]
        pub enum BackendKind {
            $(#[$doc] $name,)*
        }
    };
}

with_backends!(declare_kinds);
