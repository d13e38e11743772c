//! Teams, and the host's barriers. A split's team is the handle that kernels take, as an int.

use oxshmem_core::layout::{DEFAULT_CONTEXT, INVALID_CONTEXT, WORLD_SLOT};
use oxshmem_core::{ErrorKind, Result, Team, TeamRank};
use oxshmem_engine::process::{Process, TeamHandle, log_error};
use pyo3::prelude::*;

use crate::boundary::{Call, add_functions};

pub const WORLD: i64 = 0;
pub const INVALID: i64 = -1;
/// The status of a split that is refused.
const REFUSED: i32 = -1;

pub fn add_to(module: &Bound<PyModule>) -> PyResult<()> {
    add_functions!(module: rocshmem_team_split_strided, rocshmem_team_split_2d,
        rocshmem_team_destroy, rocshmem_team_my_pe, rocshmem_team_n_pes,
        rocshmem_team_translate_pe, rocshmem_barrier_all, rocshmem_sync_all, rocshmem_barrier,
        rocshmem_team_sync);
    module.add_class::<TeamConfig>()
}

pub fn handle(team: i64) -> TeamHandle {
    std::ptr::without_provenance(match team {
        WORLD => WORLD_SLOT as usize + 1,
        INVALID => 0,
        _ => team as usize,
    })
}

/// What a split may ask of a new team. Every team can use every context, so it changes nothing.
#[pyclass(get_all, set_all, module = "_rocshmem4py")]
struct TeamConfig {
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

/// Makes a team of the parent's ranks `start`, `start + stride` and so on, and gives the status and
/// the team. All of the parent's members call; those outside the team get ROCSHMEM_TEAM_INVALID.
#[pyfunction]
#[pyo3(signature = (parent, start, stride, size, config = None, mask = 0))]
fn rocshmem_team_split_strided(
    py: Python,
    parent: i64,
    start: i32,
    stride: i32,
    size: i32,
    config: Option<PyRef<TeamConfig>>,
    mask: i64,
) -> PyResult<(i32, i64)> {
    _ = (config, mask);
    Call(py, "rocshmem_team_split_strided").collective(|process| {
        let made = split("rocshmem_team_split_strided", process, parent, |parent| {
            process.engine.runtime().split_strided(parent, start, stride, size)
        })?;
        Ok(made
            .map_or((REFUSED, INVALID), |team| (0, team.map_or(INVALID, |it| keep(process, it)))))
    })
}

/// Lays the parent out in rows of `xrange`, and gives the status, this PE's row and its column.
#[pyfunction]
fn rocshmem_team_split_2d(py: Python, parent: i64, xrange: i32) -> PyResult<(i32, i64, i64)> {
    Call(py, "rocshmem_team_split_2d").collective(|process| {
        let made = split("rocshmem_team_split_2d", process, parent, |parent| {
            process.engine.runtime().split_2d(parent, xrange)
        })?;
        let keep = |(row, column)| (0, keep(process, row), keep(process, column));
        Ok(made.map_or((REFUSED, INVALID, INVALID), keep))
    })
}

/// Frees a team. It ignores ROCSHMEM_TEAM_WORLD and ROCSHMEM_TEAM_INVALID.
#[pyfunction]
fn rocshmem_team_destroy(py: Python, team: i64) -> PyResult<()> {
    if matches!(team, WORLD | INVALID) {
        return Ok(());
    }
    Call(py, "rocshmem_team_destroy").blocking(|process| process.teams.destroy(handle(team)))
}

fn ask(call: Call, team: i64, question: fn(&Team) -> i64) -> PyResult<i64> {
    call.blocking(|process| {
        Ok(process.teams.with(handle(team), |it| Ok(question(it)))?.unwrap_or(-1))
    })
}

/// This PE's rank in `team`, or -1 for the invalid team.
#[pyfunction]
fn rocshmem_team_my_pe(py: Python, team: i64) -> PyResult<i64> {
    ask(Call(py, "rocshmem_team_my_pe"), team, |team| team.rank().0.into())
}

/// How many PEs `team` has, or -1 for the invalid team.
#[pyfunction]
fn rocshmem_team_n_pes(py: Python, team: i64) -> PyResult<i64> {
    ask(Call(py, "rocshmem_team_n_pes"), team, |team| team.members().size() as i64)
}

/// The rank in `dest_team` of `src_team`'s rank `src_pe`, or -1 if it has none.
#[pyfunction]
fn rocshmem_team_translate_pe(
    py: Python,
    src_team: i64,
    src_pe: i32,
    dest_team: i64,
) -> PyResult<i64> {
    Call(py, "rocshmem_team_translate_pe").blocking(|process| {
        let members = |team| process.teams.with(handle(team), |team| Ok(team.members()));
        let (from, to) = (members(src_team)?, members(dest_team)?);
        let rank = || to?.rank_of(from?.pe(TeamRank(src_pe as u32)).ok()?);
        Ok(rank().map_or(-1, |rank| rank.0.into()))
    })
}

fn sync(call: Call, team: i64, complete: u32) -> PyResult<()> {
    call.collective(|process| process.sync(handle(team), complete))
}

/// Completes the host's operations, and waits for all PEs. It does not wait for streams.
#[pyfunction]
fn rocshmem_barrier_all(py: Python) -> PyResult<()> {
    sync(Call(py, "rocshmem_barrier_all"), WORLD, DEFAULT_CONTEXT)
}

/// Waits for all PEs, and shows them this PE's own stores. It completes no put.
#[pyfunction]
fn rocshmem_sync_all(py: Python) -> PyResult<()> {
    sync(Call(py, "rocshmem_sync_all"), WORLD, INVALID_CONTEXT)
}

/// As `rocshmem_barrier_all`, for a team. With the invalid team it returns at once.
#[pyfunction]
fn rocshmem_barrier(py: Python, team: i64) -> PyResult<()> {
    sync(Call(py, "rocshmem_barrier"), team, DEFAULT_CONTEXT)
}

/// As `rocshmem_sync_all`, for a team. With the invalid team it returns at once.
#[pyfunction]
fn rocshmem_team_sync(py: Python, team: i64) -> PyResult<()> {
    sync(Call(py, "rocshmem_team_sync"), team, INVALID_CONTEXT)
}
