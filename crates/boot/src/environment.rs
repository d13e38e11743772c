//! What launchers tell a process through its environment.

use std::ffi::OsString;
use std::{env, fs};

use oxshmem_core::settings::BackendKind;
use oxshmem_core::{Result, Settings, bail, error};

use crate::link::Door;
use crate::rendezvous::{Rendezvous, first_host};
use crate::socket::Address;
use crate::wire::Token;

const JOB: &str = "OXSHMEM_LAUNCH_JOB";
const RANK: &str = "OXSHMEM_LAUNCH_RANK";
const SIZE: &str = "OXSHMEM_LAUNCH_SIZE";
const WORD: &str = "OXSHMEM_LAUNCH_WORD_";

/// Slurm numbers its batch, extern and interactive steps from here up.
const SLURM_SPECIAL_STEPS: usize = 0xffff_fff0;

/// How a job of one launcher is told from every other on the machine.
enum Identity {
    Variables(&'static [&'static str]),
    /// The launcher names its jobs nowhere, so its process id serves.
    Process,
}

/// How to tell that all ranks are on one machine.
enum Extent {
    Local,
    RanksHere(&'static str),
    Machines(&'static str),
}

struct Kind {
    name: &'static str,
    /// Set by this launcher alone, in the processes that it starts.
    marker: &'static str,
    rank: &'static str,
    size: &'static str,
    local_rank: &'static str,
    extent: Extent,
    identity: Identity,
    /// The variables that name a job alike on all its machines.
    everywhere: &'static [&'static str],
    /// The variable that names rank 0's machine.
    first_machine: Option<&'static str>,
}

/// One that is often run under another comes before it, since the outer one's variables remain.
const KINDS: &[Kind] = &[
    Kind {
        name: "oxshmem run",
        marker: JOB,
        rank: RANK,
        size: SIZE,
        local_rank: RANK,
        extent: Extent::Local,
        identity: Identity::Variables(&[JOB]),
        everywhere: &[],
        first_machine: None,
    },
    Kind {
        name: "torchrun",
        marker: "TORCHELASTIC_RUN_ID",
        rank: "RANK",
        size: "WORLD_SIZE",
        local_rank: "LOCAL_RANK",
        extent: Extent::RanksHere("LOCAL_WORLD_SIZE"),
        identity: Identity::Variables(&[
            "TORCHELASTIC_RUN_ID",
            "TORCHELASTIC_RESTART_COUNT",
            "MASTER_ADDR",
            "MASTER_PORT",
        ]),
        everywhere: &["TORCHELASTIC_RUN_ID", "MASTER_PORT"],
        first_machine: Some("MASTER_ADDR"),
    },
    Kind {
        name: "Open MPI's mpirun",
        marker: "OMPI_COMM_WORLD_SIZE",
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
        extent: Extent::RanksHere("OMPI_COMM_WORLD_LOCAL_SIZE"),
        // Before version 5 the namespace has only 16 bits that differ between jobs.
        identity: Identity::Variables(&["PMIX_NAMESPACE", "PMIX_SERVER_URI2", "PMIX_SERVER_URI21"]),
        everywhere: &["PMIX_NAMESPACE"],
        first_machine: None,
    },
    Kind {
        name: "MPICH's mpirun",
        marker: "MPI_LOCALNRANKS",
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        local_rank: "MPI_LOCALRANKID",
        extent: Extent::RanksHere("MPI_LOCALNRANKS"),
        identity: Identity::Process,
        everywhere: &[],
        first_machine: None,
    },
    // A batch script has SLURM_PROCID and SLURM_NTASKS too, but it is no step.
    Kind {
        name: "srun",
        marker: "SLURM_STEP_NUM_TASKS",
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        local_rank: "SLURM_LOCALID",
        extent: Extent::Machines("SLURM_STEP_NUM_NODES"),
        identity: Identity::Variables(&["SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID"]),
        everywhere: &["SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID"],
        first_machine: Some("SLURM_STEP_NODELIST"),
    },
];

/// This process's place in a launched job.
pub struct Launch {
    pub door: Door,
    /// Where PE 0 listens, if it opens the door.
    pub listen: Address,
    pub rank: usize,
    pub n_pes: usize,
}

fn text(name: &str) -> Option<String> {
    let value = env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

fn number(name: &str) -> Option<usize> {
    text(name)?.parse().ok()
}

fn kind() -> Option<&'static Kind> {
    let special_step = number("SLURM_STEP_ID").is_some_and(|step| step >= SLURM_SPECIAL_STEPS);
    let kind = KINDS.iter().find(|kind| text(kind.marker).is_some());
    kind.filter(|kind| !(kind.name == "srun" && special_step))
}

/// Whether the environment shows that a launcher started this process.
pub fn launched() -> bool {
    kind().is_some()
}

/// This process's number among its launcher's processes on this machine, known before any job
/// is joined.
pub fn local_rank_from_env() -> Option<usize> {
    let others = [
        "OMPI_COMM_WORLD_LOCAL_RANK",
        "MPI_LOCALRANKID",
        "SLURM_LOCALID",
        "FLUX_TASK_LOCAL_ID",
        "LOCAL_RANK",
    ];
    kind().map(|kind| kind.local_rank).into_iter().chain(others).find_map(number)
}

/// How many ranks `mpirun` or `srun` has started, if they are on several machines and had best
/// meet through MPI: their backend needs it anyway, or nothing says where rank 0 is.
pub fn spread_mpi_ranks(settings: &Settings) -> Option<usize> {
    let needs_mpi = |kind: &&Kind| match settings.backend {
        Some(backend) => backend == BackendKind::Ro,
        None => kind.first_machine.is_none() && settings.bootstrap_address.is_none(),
    };
    let kind = kind().filter(|kind| kind.name != "torchrun").filter(needs_mpi)?;
    number(kind.size).filter(|&n_pes| match kind.extent {
        Extent::Local => false,
        Extent::RanksHere(name) => number(name).is_some_and(|here| here < n_pes),
        Extent::Machines(name) => number(name).is_some_and(|machines| machines > 1),
    })
}

pub fn find(settings: &Settings) -> Result<Option<Launch>> {
    let Some(kind) = kind() else { return Ok(None) };
    let required = |name| {
        number(name).ok_or_else(|| {
            error!(
                StartUp,
                "{name}={:?} is no number, though {} shows that {} started this process: pass \
                 on all of the launcher's variables, or none",
                text(name).unwrap_or_default(),
                kind.marker,
                kind.name
            )
        })
    };
    let (rank, n_pes) = (required(kind.rank)?, required(kind.size)?);
    let (ours, spread) = match kind.extent {
        Extent::Local => (true, false),
        Extent::RanksHere(name) => (false, required(name)? < n_pes),
        Extent::Machines(name) => (false, required(name)? > 1),
    };
    if spread {
        let (door, listen) = far_door(kind, settings)?;
        return Ok(Some(Launch { door, listen, rank, n_pes }));
    }
    let identity = match kind.identity {
        Identity::Variables(names) => {
            names.iter().map(|name| text(name).unwrap_or_default()).collect::<Vec<_>>().join("\0")
        }
        Identity::Process => nearest_ancestor_without(kind.marker).to_string(),
    };
    let door = door(kind, &identity, !ours);
    Ok(Some(Launch { listen: door.address.clone(), door, rank, n_pes }))
}

/// The door of a job on several machines, and where PE 0 opens it.
fn far_door(kind: &Kind, settings: &Settings) -> Result<(Door, Address)> {
    let told = kind.first_machine.and_then(|name| Some((name, text(name)?)));
    let (source, place) = match (&settings.bootstrap_address, told) {
        (Some(place), _) => ("OXSHMEM_BOOTSTRAP_ADDRESS", place.clone()),
        (None, Some((name, list))) if kind.name == "srun" => (name, first_host(&list)),
        (None, Some(told)) => told,
        (None, None) => bail!(
            StartUp,
            "{} put ranks on several machines, and does not say which has rank 0: give every rank \
             its name in OXSHMEM_BOOTSTRAP_ADDRESS",
            kind.name
        ),
    };
    let names = kind.everywhere.iter().map(|name| text(name).unwrap_or_default());
    let hash = blake3::hash(
        format!("{}\0{}", kind.marker, names.collect::<Vec<_>>().join("\0")).as_bytes(),
    );
    let (seed, token) = hash.as_bytes().split_last_chunk().expect("a hash has 32 bytes");
    let at = Rendezvous::at(&place, source, u16::from_le_bytes([seed[0], seed[1]]))?;
    let door = Door { address: Address::Tcp(at.call), token: *token, opened_by_pe_0: true };
    Ok((door, Address::Tcp(at.listen)))
}

/// Any user can list the names of abstract sockets, and a name tells nothing of its token.
fn door(kind: &Kind, identity: &str, opened_by_pe_0: bool) -> Door {
    let uid = nix::unistd::geteuid();
    let hash = blake3::hash(format!("{}\0{uid}\0{identity}", kind.marker).as_bytes());
    let (name, token) = hash.as_bytes().split_last_chunk().expect("a hash has 32 bytes");
    Door { address: Address::local(name), token: *token, opened_by_pe_0 }
}

/// The door of our own launcher's job, and the variables that lead each rank to it.
pub fn offer(secret: Token, n_pes: usize) -> (Door, impl Fn(u32) -> [(&'static str, String); 3]) {
    let job = hex::encode(secret);
    let door = door(&KINDS[0], &job, false);
    (door, move |rank| [(JOB, job.clone()), (RANK, rank.to_string()), (SIZE, n_pes.to_string())])
}

/// The script by which a rank of `mpirun` becomes that PE of our launcher's job, and the variables
/// that hold its command. As arguments, `mpirun` would read words such as `:` as its own.
pub fn handover<'a>(
    command: impl Iterator<Item = &'a OsString>,
) -> (String, Vec<(String, &'a OsString)>) {
    let words: Vec<_> =
        command.enumerate().map(|(at, word)| (format!("{WORD}{at}"), word)).collect();
    let values: String = words.iter().map(|(name, _)| format!(" \"${name}\"")).collect();
    let names: String = words.iter().map(|(name, _)| format!(" {name}")).collect();
    let rank = "${OMPI_COMM_WORLD_RANK:-$PMI_RANK}";
    (format!("set --{values}; unset{names}; export {RANK}={rank}; exec \"$@\""), words)
}

/// The process that set `variable` for its children, past any wrapper script between.
fn nearest_ancestor_without(variable: &str) -> u32 {
    let entry = format!("{variable}=");
    let parent_if_set = |pid: &u32| {
        let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
        environment.split(|&byte| byte == 0).find(|it| it.starts_with(entry.as_bytes()))?;
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
    };
    let parent = std::os::unix::process::parent_id();
    std::iter::successors(Some(parent), parent_if_set).last().unwrap_or(parent)
}
