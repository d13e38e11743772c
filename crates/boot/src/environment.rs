//! What launchers tell a process through its environment.

use std::{env, fs};

use oxshmem_core::settings::BackendKind;
use oxshmem_core::{Result, Settings, bail, error, log};

use crate::key::Key;
use crate::known_launchers::{Evidence, Extent, JOB, KINDS, Kind, OURS, SIZE, SRUN};
use crate::link::{Credential, Endpoint};
use crate::processes;
use crate::rendezvous::{first_host, has_port, resolve};
use crate::socket::Address;
use crate::wire::Token;

/// Slurm numbers its batch, extern and interactive steps from here up.
const SLURM_SPECIAL_STEPS: usize = 0xffff_fff0;

/// This process's place in a launched job.
pub struct Launch {
    pub endpoint: Endpoint,
    /// Where PE 0 listens, if it runs the coordinator.
    pub listen: Address,
    pub rank: usize,
    pub n_pes: usize,
    /// What was guessed, for an error to say if start-up fails.
    pub hint: Option<String>,
}

fn text(name: &str) -> Option<String> {
    let value = env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

fn number(name: &str) -> Option<usize> {
    text(name)?.parse().ok()
}

fn values(names: &[&str]) -> String {
    names.iter().map(|name| text(name).unwrap_or_default()).collect::<Vec<_>>().join("\0")
}

impl Kind {
    fn size_variable(&self) -> Option<&'static str> {
        self.sizes.iter().copied().find(|name| text(name).is_some())
    }

    fn size(&self) -> Option<usize> {
        number(self.size_variable()?)
    }

    fn has_peers(&self) -> bool {
        number(self.rank) > Some(0) || self.size() != Some(1)
    }

    fn is_shown(&self) -> bool {
        self.markers.iter().all(|name| text(name).is_some())
            && match self.evidence {
                Evidence::Rank | Evidence::Task => true,
                Evidence::Convention => self.has_peers(),
                Evidence::LaterRank => number(self.rank) > Some(0),
            }
    }

    /// Whether its `n_pes` ranks are on several machines, if it says.
    fn is_spread(&self, n_pes: usize) -> Option<bool> {
        match self.extent {
            _ if n_pes == 1 => Some(false),
            Extent::RanksHere(name) => number(name).map(|here| here < n_pes),
            Extent::Machines(name) => number(name).map(|machines| machines > 1),
            Extent::Unknown => None,
        }
    }

    /// What names its job alike on all machines, if anything does.
    fn job_name(&self) -> Option<String> {
        let Some(option) = self.parents_option else {
            return self.everywhere.iter().find_map(|it| text(it)).map(|_| values(self.everywhere));
        };
        let parent = nearest_ancestor_without(self.markers[0]);
        let command = fs::read_to_string(format!("/proc/{parent}/cmdline")).ok()?;
        command.split('\0').skip_while(|&word| word != option).nth(1).map(Into::into)
    }

    fn evidence(&self) -> String {
        format!("{} shows that {} started this process", self.markers[0], self.name)
    }
}

fn kind() -> Option<&'static Kind> {
    let mut shown = KINDS.iter().filter(|kind| kind.is_shown());
    let first = shown.next()?;
    if first.evidence != Evidence::Task {
        return Some(first);
    }
    let is_special = number("SLURM_STEP_ID").is_some_and(|step| step >= SLURM_SPECIAL_STEPS);
    let task = Some(first).filter(|kind| !(kind.name == SRUN.name && is_special));
    let tasks = task.map_or(Some(1), Kind::size);
    shown.find(|inner| inner.name != first.name && inner.size() > tasks).or(task)
}

/// Whether the environment shows that a launcher started this process.
pub fn launched() -> bool {
    kind().is_some()
}

/// Whether that launcher is [`Launcher`](crate::Launcher).
pub fn launched_by_us() -> bool {
    kind().is_some_and(|kind| kind.name == OURS.name)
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
    kind().and_then(|kind| kind.local_rank).into_iter().chain(others).find_map(number)
}

/// The ranks that a launcher has started, of which this process is one. Take them before MPI starts,
/// which may overwrite the launcher's variables.
#[derive(Clone, Copy)]
pub struct Ranks {
    kind: &'static Kind,
    size: Option<usize>,
}

impl Ranks {
    /// Those of this process, unless it is known to be alone.
    pub fn from_env() -> Option<Self> {
        kind().filter(|kind| kind.has_peers()).map(|kind| Self { kind, size: kind.size() })
    }

    /// Refuses an MPI whose world, of `counted` ranks, is not the launcher's job. One that does not
    /// know the launcher makes a world of each process.
    pub fn compare_with_mpi(self, counted: usize) -> Result<()> {
        let cure = "use the mpirun of the MPI that oxshmem is built with, or give srun the --mpi \
                    that it needs";
        match self.size {
            // A launcher of ranks may be run by one task of another's.
            Some(launched) if counted < launched => {
                bail!(StartUp, "{launched} ranks were launched and MPI counts {counted}: {cure}")
            }
            None if counted == 1 => bail!(StartUp, "{}; or {cure}", unknown_size(self.kind)),
            _ => Ok(()),
        }
    }
}

/// The launcher's ranks, if they should start up through MPI: only MPI knows how many they are; or they
/// are on several machines, and their backend needs MPI anyway or nothing says where rank 0 is.
pub fn spread_mpi_ranks(settings: &Settings) -> Option<Ranks> {
    let kind = kind().filter(|kind| kind.has_mpi)?;
    let is_best = match (kind.size().map(|n_pes| kind.is_spread(n_pes)), settings.backend) {
        (None, _) => kind.size_variable().is_none(),
        (Some(spread), Some(backend)) => backend == BackendKind::Ro && spread != Some(false),
        (Some(spread), None) => spread == Some(true) && first_machine(kind, settings).is_none(),
    };
    is_best.then_some(Ranks { kind, size: kind.size() })
}

fn unknown_size(kind: &Kind) -> String {
    format!(
        "{}, and nothing says how many ranks it has: give every rank that number in {}",
        kind.evidence(),
        kind.sizes[kind.sizes.len() - 1]
    )
}

pub fn find(settings: &Settings) -> Result<Option<Launch>> {
    let Some(kind) = kind() else { return Ok(None) };
    let required = |name| {
        number(name).ok_or_else(|| {
            error!(
                StartUp,
                "{name}={:?} is no number, though {}: pass on all of the launcher's variables, or \
                 none",
                text(name).unwrap_or_default(),
                kind.evidence()
            )
        })
    };
    let rank = required(kind.rank)?;
    let size = kind.size_variable().ok_or_else(|| error!(StartUp, "{}", unknown_size(kind)))?;
    let n_pes = required(size)?;
    if rank >= n_pes {
        bail!(
            StartUp,
            "{}={rank} is no rank of a job with {size}={n_pes}: count from 0",
            kind.rank
        );
    }

    let (spread, name) = (kind.is_spread(n_pes), kind.job_name());
    let job = format!("{}\0{}", kind.markers[0], name.as_deref().unwrap_or_default());
    let seed = blake3::hash(job.as_bytes());
    let seed = u16::from_le_bytes([seed.as_bytes()[0], seed.as_bytes()[1]]);
    let first = first_machine(kind, settings).filter(|_| spread != Some(false));
    if rank == 0 && name.is_none() && first.as_ref().is_some_and(|(_, place)| !has_port(place)) {
        log!(
            Error,
            "warning: {} gives the job no name, so two that start at once with rank 0 on one \
             machine would mix: give each a port of its own in OXSHMEM_BOOTSTRAP_ADDRESS",
            kind.name
        );
    }
    let first = first.map(|(source, place)| resolve(&place, source, seed)).transpose()?;
    let (endpoint, listen) = match first {
        Some([call, listen]) if spread.is_some() || !listen.ip().is_loopback() => {
            let credential = Credential::Key(Key::of(&job, kind.secret.and_then(text), settings)?);
            let endpoint = Endpoint { address: Address::Tcp(call), credential, is_on_pe_0: true };
            (endpoint, Address::Tcp(listen))
        }
        _ if spread == Some(true) => bail!(
            StartUp,
            "{} put ranks on several machines, and does not say which has rank 0: give every rank \
             its name in OXSHMEM_BOOTSTRAP_ADDRESS",
            kind.name
        ),
        _ => {
            let identity = match kind.identity.iter().any(|name| text(name).is_some()) {
                true => values(kind.identity),
                false => nearest_ancestor_without(kind.markers[0]).to_string(),
            };
            let (address, token) = local_endpoint(kind, &identity);
            let (credential, is_on_pe_0) = (Credential::Token(token), kind.name != OURS.name);
            (Endpoint { address: address.clone(), credential, is_on_pe_0 }, address)
        }
    };
    let hint = spread.is_none().then(|| {
        format!(
            "{}, as rank {rank} of {n_pes}. If the ranks are on several machines, give each the \
             name of rank 0's in OXSHMEM_BOOTSTRAP_ADDRESS. To run it alone, use `oxshmem run -n 1`",
            kind.evidence()
        )
    });
    Ok(Some(Launch { endpoint, listen, rank, n_pes, hint }))
}

/// The variable that names rank 0's machine, and that machine.
fn first_machine(kind: &Kind, settings: &Settings) -> Option<(&'static str, String)> {
    if let Some(place) = &settings.bootstrap_address {
        return Some(("OXSHMEM_BOOTSTRAP_ADDRESS", place.clone()));
    }
    let (name, place) = (kind.first_machine?, text(kind.first_machine?)?);
    Some((name, if kind.name == SRUN.name { first_host(&place) } else { place }))
}

/// Any user can list the names of abstract sockets, and a name tells nothing of its token.
fn local_endpoint(kind: &Kind, identity: &str) -> (Address, Token) {
    let uid = nix::unistd::geteuid();
    let hash = blake3::hash(format!("{}\0{uid}\0{identity}", kind.markers[0]).as_bytes());
    let (name, token) = hash.as_bytes().split_last_chunk().expect("a hash has 32 bytes");
    (Address::local(name), *token)
}

/// Where our own launcher listens, its token, and the variables that lead every rank there.
pub fn offer(secret: Token, n_pes: usize) -> (Address, Token, [(&'static str, String); 2]) {
    let job = hex::encode(secret);
    let (address, token) = local_endpoint(&OURS, &job);
    (address, token, [(JOB, job), (SIZE, n_pes.to_string())])
}

/// The process that set `variable` for its children, past any wrapper script between.
fn nearest_ancestor_without(variable: &str) -> u32 {
    let entry = format!("{variable}=");
    let parent_if_set = |pid: &u32| {
        let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
        environment.split(|&byte| byte == 0).find(|it| it.starts_with(entry.as_bytes()))?;
        processes::stat(nix::unistd::Pid::from_raw(*pid as i32), 4)?.parse().ok()
    };
    let parent = std::os::unix::process::parent_id();
    std::iter::successors(Some(parent), parent_if_set).last().unwrap_or(parent)
}
