//! The launchers whose processes can be told from the environment, and the variables of each.

pub const JOB: &str = "OXSHMEM_LAUNCH_JOB";
pub const RANK: &str = "OXSHMEM_LAUNCH_RANK";
pub const SIZE: &str = "OXSHMEM_LAUNCH_SIZE";
/// What programs that are written for Open MPI's `mpirun` read, and so our launcher sets too.
pub const OPEN_MPI_RANKS: [&str; 3] =
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK"];
pub const OPEN_MPI_SIZES: [&str; 2] = ["OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"];
/// PyTorch's name for the number of ranks. The user gives it where the launcher has none.
pub const WORLD_SIZE: &str = "WORLD_SIZE";

/// How to tell whether all ranks are on one machine.
pub enum Extent {
    RanksHere(&'static str),
    Machines(&'static str),
    Unknown,
}

/// What it means that a kind's markers are set.
#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    /// This process is one of its ranks.
    Rank,
    /// The same, unless a later kind counts more ranks: a scheduler's task may be a launcher itself.
    Task,
    /// The same if there may be other ranks. Many programs set these for a process that is alone.
    Convention,
    /// The same if the rank is not 0, which a batch script has too.
    LaterRank,
}

pub struct Kind {
    pub name: &'static str,
    /// All are set in the processes that it starts.
    pub markers: &'static [&'static str],
    pub evidence: Evidence,
    pub rank: &'static str,
    /// The first that is set counts.
    pub sizes: &'static [&'static str],
    pub local_rank: Option<&'static str>,
    pub extent: Extent,
    /// What tells a job from every other on the machine. If none is set, the launcher's process does.
    pub identity: &'static [&'static str],
    /// The variables that name a job alike on all its machines.
    pub everywhere: &'static [&'static str],
    /// An option of the ranks' parent, whose value does that for want of a variable.
    pub parents_option: Option<&'static str>,
    /// The variable that names rank 0's machine.
    pub first_machine: Option<&'static str>,
    /// A random number that it gives to all ranks, and shows to no other user.
    pub secret: Option<&'static str>,
    /// Whether its ranks can be those of an MPI job.
    pub has_mpi: bool,
}

/// A launcher that gives a rank, and little else.
const fn bare(name: &'static str, rank: &'static [&'static str; 1]) -> Kind {
    Kind {
        name,
        markers: rank,
        evidence: Evidence::Rank,
        rank: rank[0],
        sizes: &[WORLD_SIZE],
        local_rank: None,
        extent: Extent::Unknown,
        identity: &[],
        everywhere: &[],
        parents_option: None,
        first_machine: None,
        secret: None,
        has_mpi: true,
    }
}

pub const OURS: Kind = Kind {
    markers: &[JOB],
    sizes: &[SIZE],
    local_rank: Some(RANK),
    extent: Extent::RanksHere(SIZE),
    identity: &[JOB],
    ..bare("oxshmem run", &[RANK])
};

/// What PyTorch's `env://` reads. DeepSpeed, Accelerate and Kubernetes' operators set it too.
const TORCH: Kind = Kind {
    markers: &["RANK", WORLD_SIZE],
    evidence: Evidence::Convention,
    local_rank: Some("LOCAL_RANK"),
    extent: Extent::RanksHere("LOCAL_WORLD_SIZE"),
    identity: &["MASTER_ADDR", "MASTER_PORT"],
    everywhere: &["MASTER_PORT"],
    first_machine: Some("MASTER_ADDR"),
    has_mpi: false,
    ..bare("a launcher for PyTorch", &["RANK"])
};

const SLURM_STEP: &[&str] = &["SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID"];

/// A batch script has SLURM_PROCID and SLURM_NTASKS too, but it is no step.
pub const SRUN: Kind = Kind {
    markers: &["SLURM_STEP_NUM_TASKS"],
    evidence: Evidence::Task,
    sizes: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
    local_rank: Some("SLURM_LOCALID"),
    extent: Extent::Machines("SLURM_STEP_NUM_NODES"),
    identity: SLURM_STEP,
    everywhere: SLURM_STEP,
    first_machine: Some("SLURM_STEP_NODELIST"),
    ..bare("srun", &["SLURM_PROCID"])
};

/// One that is often run under another comes before it, since the outer one's variables remain. One
/// that sets another's variables as well as its own comes before that too.
pub static KINDS: &[Kind] = &[
    OURS,
    Kind {
        name: "torchrun",
        markers: &["TORCHELASTIC_RUN_ID"],
        evidence: Evidence::Rank,
        identity: &[
            "TORCHELASTIC_RUN_ID",
            "TORCHELASTIC_RESTART_COUNT",
            "MASTER_ADDR",
            "MASTER_PORT",
        ],
        everywhere: &["TORCHELASTIC_RUN_ID", "MASTER_PORT"],
        ..TORCH
    },
    Kind {
        sizes: &["OMPI_COMM_WORLD_SIZE"],
        local_rank: Some("OMPI_COMM_WORLD_LOCAL_RANK"),
        extent: Extent::RanksHere("OMPI_COMM_WORLD_LOCAL_SIZE"),
        // Before version 5 the namespace has only 16 bits that differ between jobs.
        identity: &["PMIX_NAMESPACE", "PMIX_SERVER_URI2", "PMIX_SERVER_URI21"],
        everywhere: &["PMIX_NAMESPACE"],
        secret: Some("OMPI_MCA_orte_precondition_transports"),
        ..bare("Open MPI's mpirun", &["OMPI_COMM_WORLD_RANK"])
    },
    // Intel MPI's is the same program.
    Kind {
        markers: &["MPI_LOCALNRANKS"],
        sizes: &["PMI_SIZE", WORLD_SIZE],
        local_rank: Some("MPI_LOCALRANKID"),
        extent: Extent::RanksHere("MPI_LOCALNRANKS"),
        // Where `mpirun` listens for its proxies.
        parents_option: Some("--control-port"),
        ..bare("MPICH's mpirun", &["PMI_RANK"])
    },
    Kind {
        sizes: &["MV2_COMM_WORLD_SIZE"],
        local_rank: Some("MV2_COMM_WORLD_LOCAL_RANK"),
        extent: Extent::RanksHere("MV2_COMM_WORLD_LOCAL_SIZE"),
        ..bare("MVAPICH's mpirun_rsh", &["MV2_COMM_WORLD_RANK"])
    },
    Kind {
        evidence: Evidence::Task,
        sizes: &["FLUX_JOB_SIZE"],
        local_rank: Some("FLUX_TASK_LOCAL_ID"),
        extent: Extent::Machines("FLUX_JOB_NNODES"),
        identity: &["FLUX_JOB_ID", "FLUX_URI"],
        everywhere: &["FLUX_JOB_ID"],
        ..bare("Flux", &["FLUX_TASK_RANK"])
    },
    SRUN,
    Kind {
        evidence: Evidence::Task,
        sizes: &["JSM_NAMESPACE_SIZE"],
        local_rank: Some("JSM_NAMESPACE_LOCAL_RANK"),
        extent: Extent::RanksHere("JSM_NAMESPACE_LOCAL_SIZE"),
        identity: &["PMIX_NAMESPACE"],
        everywhere: &["PMIX_NAMESPACE"],
        ..bare("jsrun", &["JSM_NAMESPACE_RANK"])
    },
    Kind {
        sizes: &["PMI_SIZE", WORLD_SIZE],
        local_rank: Some("PALS_LOCAL_RANKID"),
        extent: Extent::RanksHere("PALS_LOCAL_SIZE"),
        identity: &["PALS_APID"],
        everywhere: &["PALS_APID"],
        ..bare("Cray's PALS", &["PALS_RANKID"])
    },
    Kind {
        evidence: Evidence::Convention,
        sizes: &["PMI_SIZE", WORLD_SIZE],
        local_rank: Some("PMI_LOCAL_RANK"),
        extent: Extent::RanksHere("PMI_LOCAL_SIZE"),
        ..bare("a launcher with PMI", &["PMI_RANK"])
    },
    Kind {
        evidence: Evidence::Convention,
        // Open MPI sets the first, and PMIX_RANK, in a process that starts it with no launcher.
        sizes: &["OMPI_MCA_orte_ess_num_procs", WORLD_SIZE],
        identity: &["PMIX_NAMESPACE"],
        everywhere: &["PMIX_NAMESPACE"],
        ..bare("a launcher with PMIx", &["PMIX_RANK"])
    },
    TORCH,
    Kind { evidence: Evidence::Convention, ..bare("Cray's aprun", &["ALPS_APP_PE"]) },
    Kind { evidence: Evidence::Convention, ..bare("a launcher with PMI", &["PMI_ID"]) },
    Kind { sizes: &["MP_PROCS", WORLD_SIZE], ..bare("IBM's poe", &["MP_CHILD"]) },
    Kind { sizes: &["MPI_NRANKS", WORLD_SIZE], ..bare("Platform MPI", &["MPI_RANKID"]) },
    Kind { markers: &["SLURM_PROCID"], evidence: Evidence::LaterRank, ..SRUN },
];
