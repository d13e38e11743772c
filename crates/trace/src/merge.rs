//! The last pass over a trace, which needs all PEs' events: it adds the flows.

use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use oxshmem_core::{Result, error};

use crate::proto::{self, Head, Packet};
use crate::read::{load, take_head, unreadable};
use crate::{MAX_BYTES, Trace};

/// Adds the flows to the trace of a job that did not finalize, once all its processes have ended.
pub fn mend(path: &Path) -> Result<()> {
    match crate::spool::head_of(path) {
        Some(Head { unfinished: 0, .. }) => Ok(()),
        _ => rewrite(path, &|_, time| time),
    }
}

/// The new file takes the old one's place only once it is whole. `correct` gives what a time on the
/// track of some uuid should have been.
pub(crate) fn rewrite(path: &Path, correct: &dyn Fn(u64, u64) -> u64) -> Result<()> {
    let bytes = &*load(path)?;
    let trace = Trace::parse(bytes, correct).map_err(|cause| unreadable(path, cause))?;
    // Each flow's two packets. An arrow leaves where its signal begins, and lands where its wait ends.
    let room = MAX_BYTES.saturating_sub(bytes.len() as u64) / FLOW_BYTES;
    let ends = trace.flows.iter().zip(1..=room).flat_map(|(flow, id)| {
        [(trace.slices[flow.signal].packets[0], id), (trace.slices[flow.wait].packets[1], id)]
    });
    let mut ends: Vec<(u32, u64)> = ends.collect();
    ends.sort_unstable();
    drop(trace);

    let write = || {
        let folder = path.parent().unwrap_or(path);
        let new = tempfile::Builder::new().prefix(".oxshmem-trace").tempfile_in(folder)?;
        new.as_file().set_permissions(path.metadata()?.permissions())?;
        let (mut out, mut rest, mut ends) =
            (BufWriter::new(new.as_file()), bytes, ends.iter().peekable());
        let head = take_head(&mut rest).map_err(io::Error::other)?;
        out.write_all(&head.encode())?;
        let mut encoded = Vec::new();
        for number in 0.. {
            let Some(Ok(mut packet)) = Packet::take(&mut rest) else { break };
            if let (Some(event), Some(time)) = (&mut packet.event, &mut packet.timestamp) {
                *time = correct(event.track_uuid, *time);
                let ids =
                    std::iter::from_fn(|| ends.next_if(|end| end.0 == number).map(|end| end.1));
                match event.kind {
                    proto::SLICE_BEGIN => event.flow_ids = ids.collect(),
                    _ => event.terminating_flow_ids = ids.collect(),
                }
            }
            encoded.clear();
            packet.append_to(&mut encoded);
            out.write_all(&encoded)?;
        }
        let length = out.stream_position()?;
        out.rewind()?;
        out.write_all(&Head { length, ..head }.encode())?;
        out.into_inner()?;
        new.persist(path).map(drop).map_err(io::Error::from)
    };
    write().map_err(|cause| error!(Unavailable, "cannot add the flows to {path:?}: {cause}"))
}

/// The most that a flow adds to the file.
const FLOW_BYTES: u64 = 24;
