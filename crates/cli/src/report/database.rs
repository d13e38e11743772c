//! A trace as an SQLite database.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use oxshmem_trace::{Trace, Verb};
use rusqlite::{Connection, OpenFlags, params};

use crate::program::Result;

/// "oxsh", by which a database is known as ours.
const APPLICATION_ID: i32 = 0x6f78_7368;

const SCHEMA: &str = "
    PRAGMA user_version = 1;
    PRAGMA journal_mode = OFF;
    CREATE TABLE job (pes INTEGER, complete INTEGER);
    CREATE TABLE dropped (pe INTEGER PRIMARY KEY, slices INTEGER);
    CREATE TABLE tracks (id INTEGER PRIMARY KEY, pe INTEGER, name TEXT);
    CREATE TABLE names (id INTEGER PRIMARY KEY, name TEXT);
    CREATE TABLE events (
        id INTEGER PRIMARY KEY, track_id INTEGER, name_id INTEGER, category TEXT, depth INTEGER,
        ts INTEGER, dur INTEGER, op TEXT, peer INTEGER, bytes INTEGER, offset INTEGER,
        value INTEGER, workgroup INTEGER, thread INTEGER);
    CREATE TABLE flows (signal INTEGER, wait INTEGER);
    CREATE VIEW slices AS SELECT pe, tracks.name AS track, names.name AS name, events.*
        FROM events JOIN tracks ON tracks.id = track_id JOIN names ON names.id = name_id;";

fn is_ours(path: &Path) -> rusqlite::Result<bool> {
    let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    database.pragma_query_value(None, "application_id", |row| {
        Ok(row.get::<_, i32>(0)? == APPLICATION_ID)
    })
}

/// It replaces an earlier report's database, once the new one is whole, and no other file.
pub fn write(trace: &Trace, path: &Path) -> Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    if path.metadata().is_ok_and(|it| !it.is_file() || it.len() > 0 && is_ours(&path) != Ok(true)) {
        Err("it is there already, and is no report's database: remove it or name another")?;
    }
    let (folder, mode) = (path.parent().unwrap_or(&path), Permissions::from_mode(0o666));
    let new = tempfile::Builder::new().permissions(mode).tempfile_in(folder)?;
    let mut database = Connection::open(new.path())?;
    database.pragma_update(None, "application_id", APPLICATION_ID)?;
    database.execute_batch(SCHEMA)?;
    let rows = database.transaction()?;
    fill(&rows, trace)?;
    rows.commit()?;
    database.close().map_err(|(_, why)| why)?;
    new.persist(path)?;
    Ok(())
}

/// SQLite's integers have a sign, so a word's top bit becomes one.
fn fill(database: &Connection, trace: &Trace) -> rusqlite::Result<()> {
    let signed = |number: Option<u64>| number.map(u64::cast_signed);
    database.execute("INSERT INTO job VALUES (?, ?)", params![trace.pes, trace.complete])?;
    for (pe, count) in &trace.dropped {
        database.execute("INSERT INTO dropped VALUES (?, ?)", params![pe, count.cast_signed()])?;
    }
    let mut insert = database.prepare("INSERT INTO tracks VALUES (?, ?, ?)")?;
    for (id, track) in (0..).zip(&trace.tracks) {
        insert.execute(params![id, track.pe, track.name])?;
    }
    let mut insert = database.prepare("INSERT INTO names VALUES (?, ?)")?;
    for (id, name) in (0..).zip(&trace.names) {
        insert.execute(params![id, name])?;
    }
    let mut insert = database.prepare("INSERT INTO events VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?)")?;
    for (id, slice) in (0..).zip(&trace.slices) {
        let (op, caller) = (slice.op, slice.caller);
        insert.execute(params![
            id,
            slice.track,
            slice.name,
            <&str>::from(slice.category),
            slice.depth,
            slice.begin.cast_signed(),
            signed(slice.duration()),
            (op.verb != Verb::None).then(|| <&str>::from(op.verb)),
            op.peer(),
            op.bytes.cast_signed(),
            signed(op.offset()),
            signed(op.value()),
            caller.map(|it| it[0]),
            caller.map(|it| it[1]),
        ])?;
    }
    let mut insert = database.prepare("INSERT INTO flows VALUES (?, ?)")?;
    for flow in &trace.flows {
        insert.execute([flow.signal as i64, flow.wait as i64])?;
    }
    Ok(())
}
