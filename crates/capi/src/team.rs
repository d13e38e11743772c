//! Teams by handle.

use std::ffi::c_void;

use oxshmem_core::layout::TeamShape;
use oxshmem_engine::process::{Process, shape};

use crate::boundary::CallName;

pub(crate) const NO_TEAM: TeamShape = TeamShape { start: 0, stride: 1, size: -1, rank: -1 };

/// Who is in `team`. The invalid team's size and rank are -1.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_shape_of(call: CallName, team: *const c_void) -> TeamShape {
    call.run(|process| Ok(process.teams.with(team, |team| Ok(shape(team)))?.unwrap_or(NO_TEAM)))
}

/// Makes a team of some of the parent's ranks, and stores its handle on its members. Returns 0,
/// or -1 on failure.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_split_strided(
    call: CallName,
    parent: *const c_void,
    start: i32,
    stride: i32,
    size: i32,
    team: &mut *mut c_void,
) -> i32 {
    call.run(|Process { teams, engine, .. }| {
        let made =
            teams.split(parent, |it| engine.runtime().split_strided(it, start, stride, size))?;
        let Some(made) = call.log_error(made) else { return Ok(-1) };
        *team = made.map_or(*team, |made| teams.insert(made));
        Ok(0)
    })
}

/// Lays the parent out in rows of `width`, and stores the handles of this PE's row and column.
/// Returns 0, or -1 on failure.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_split_2d(
    call: CallName,
    parent: *const c_void,
    width: i32,
    row: &mut *mut c_void,
    column: &mut *mut c_void,
) -> i32 {
    call.run(|Process { teams, engine, .. }| {
        let made = teams.split(parent, |it| engine.runtime().split_2d(it, width))?;
        let Some((x, y)) = call.log_error(made) else { return Ok(-1) };
        (*row, *column) = (teams.insert(x), teams.insert(y));
        Ok(0)
    })
}

/// Frees a team. It ignores WORLD, SHARED and the invalid team.
#[unsafe(no_mangle)]
pub extern "C" fn oxshmem_destroy_team(call: CallName, team: *const c_void) {
    call.run(|process| process.teams.destroy(team));
}
