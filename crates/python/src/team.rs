//! Teams, and the host's barriers. A split's team is the handle that kernels take, as an int.

use oxshmem_core::layout::{DEFAULT_CONTEXT, INVALID_CONTEXT, WORLD_SLOT};
use oxshmem_core::{ErrorKind, Result, Team, TeamRank};
use oxshmem_engine::process::{Process, TeamHandle, log_error};
use pyo3::prelude::*;

use crate::boundary::{Call, functions};

pub const WORLD: i64 = 0;
pub const INVALID: i64 = -1;
/// The status of a split that is refused.
const REFUSED: i32 = -1;

pub fn handle(team: i64) -> TeamHandle {
    std::ptr::without_provenance(match team {
        WORLD => WORLD_SLOT as usize + 1,
        INVALID => 0,
        _ => team as usize,
    })
}

/// What a split may ask of a new team. Every team can use every context, so it changes nothing.
#[pyclass(get_all, set_all, module = "_rocshmem4py")]
pub struct TeamConfig {
    /// How many contexts the team will use.
    num_contexts: i32,
}

#[pymethods]
impl TeamConfig {
    #[new]
    #[pyo3(signature = (num_contexts = 0))]
    fn new(num_contexts: i32) -> Self {
        Self { num_contexts }
    }

    fn __repr__(&self) -> String {
        format!("TeamConfig(num_contexts={})", self.num_contexts)
    }
}

/// Runs a split of `parent`. A refusal gives `None`, and is explained as in C.
fn split<R>(
    name: &str,
    process: &Process,
    parent: i64,
    split: impl FnOnce(&Team) -> Result<R>,
) -> Result<Option<R>> {
    match process.teams.split(handle(parent), split)? {
        Err(error) if error.kind() == ErrorKind::Interrupted => Err(error),
        outcome => Ok(log_error(Some(process), name, outcome)),
    }
}

fn keep(process: &Process, team: Team) -> i64 {
    process.teams.insert(team).addr() as i64
}

fn query(call: Call, team: i64, field: fn(&Team) -> i64) -> PyResult<i64> {
    call.blocking(|process| Ok(process.teams.with(handle(team), |it| Ok(field(it)))?.unwrap_or(-1)))
}

fn sync(call: Call, team: i64, complete: u32) -> PyResult<()> {
    call.collective(|process| process.sync(handle(team), complete))
}

functions! {
    /// Makes a team of the parent's ranks `start`, `start + stride` and so on. Returns the status
    /// and the team. All the parent's members call; those left out get ROCSHMEM_TEAM_INVALID.
    #[pyo3(signature = (parent, start, stride, size, config = None, mask = 0))]
    fn rocshmem_team_split_strided(
        call,
        parent: i64,
        start: i32,
        stride: i32,
        size: i32,
        config: Option<PyRef<TeamConfig>>,
        mask: i64,
    ) -> (i32, i64) {
        _ = (config, mask);
        let name = call.1;
        call.collective(|process| {
            let made = split(name, process, parent, |parent| {
                process.engine.runtime().split_strided(parent, start, stride, size)
            })?;
            let keep = |team: Option<Team>| (0, team.map_or(INVALID, |it| keep(process, it)));
            Ok(made.map_or((REFUSED, INVALID), keep))
        })
    }

    /// Lays the parent out in rows of `xrange`. Returns the status, this PE's row and its column.
    fn rocshmem_team_split_2d(call, parent: i64, xrange: i32) -> (i32, i64, i64) {
        let name = call.1;
        call.collective(|process| {
            let made = split(name, process, parent, |parent| {
                process.engine.runtime().split_2d(parent, xrange)
            })?;
            let keep = |(row, column)| (0, keep(process, row), keep(process, column));
            Ok(made.map_or((REFUSED, INVALID, INVALID), keep))
        })
    }

    /// Frees a team. It ignores ROCSHMEM_TEAM_WORLD and ROCSHMEM_TEAM_INVALID.
    fn rocshmem_team_destroy(call, team: i64) {
        if matches!(team, WORLD | INVALID) {
            return Ok(());
        }
        call.blocking(|process| process.teams.destroy(handle(team)))
    }

    /// This PE's rank in `team`, or -1 for the invalid team.
    fn rocshmem_team_my_pe(call, team: i64) -> i64 {
        query(call, team, |team| team.rank().0.into())
    }

    /// How many PEs `team` has, or -1 for the invalid team.
    fn rocshmem_team_n_pes(call, team: i64) -> i64 {
        query(call, team, |team| team.members().size() as i64)
    }

    /// The rank in `dest_team` of `src_team`'s rank `src_pe`, or -1 if it has none.
    fn rocshmem_team_translate_pe(call, src_team: i64, src_pe: i32, dest_team: i64) -> i64 {
        call.blocking(|process| {
            let members = |team| process.teams.with(handle(team), |team| Ok(team.members()));
            let (from, to) = (members(src_team)?, members(dest_team)?);
            let rank = || to?.rank_of(from?.pe(TeamRank(src_pe as u32)).ok()?);
            Ok(rank().map_or(-1, |rank| rank.0.into()))
        })
    }

    /// Completes the host's operations, and waits for all PEs. It does not wait for streams.
    fn rocshmem_barrier_all(call) {
        sync(call, WORLD, DEFAULT_CONTEXT)
    }

    /// Waits for all PEs, and shows them this PE's own stores. It completes no put.
    fn rocshmem_sync_all(call) {
        sync(call, WORLD, INVALID_CONTEXT)
    }

    /// As `rocshmem_barrier_all`, for a team. With the invalid team it returns at once.
    fn rocshmem_barrier(call, team: i64) {
        sync(call, team, DEFAULT_CONTEXT)
    }

    /// As `rocshmem_sync_all`, for a team. With the invalid team it returns at once.
    fn rocshmem_team_sync(call, team: i64) {
        sync(call, team, INVALID_CONTEXT)
    }
}
