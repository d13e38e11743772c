//! Which signal ended which wait.
//!
//! Neither side knows: one who adds does not learn the sum, and one who waits does not learn the
//! sender. So each word's updates are replayed in the order in which they began. A wait belongs to
//! the update that gave the value that it saw, or failing that to the last before its end.

use std::collections::HashMap;

use crate::{Flow, Slice, Trace, Verb};

/// A put of up to this size may be a flag.
const FLAG_BYTES: u64 = 8;

pub(crate) fn find(trace: &Trace) -> Vec<Flow> {
    // By word and time; at one time, an update comes before a wait's end.
    let word = |slice: &Slice, pe| (trace.tracks[slice.track as usize].job, pe, slice.op.offset);
    let key = |(index, slice): (usize, &Slice)| match slice.op.verb {
        Verb::Wait => Some((word(slice, trace.pe_of(slice)), slice.end?, true, index)),
        Verb::Put if slice.op.bytes > FLAG_BYTES => None,
        Verb::Put | Verb::Set | Verb::Add | Verb::Update => {
            Some((word(slice, slice.op.peer), slice.begin, false, index))
        }
        _ => None,
    };
    let mut events: Vec<_> = trace.slices.iter().enumerate().filter_map(key).collect();
    events.sort_unstable();

    let (mut flows, mut is_used) = (Vec::new(), vec![false; trace.slices.len()]);
    for word in events.chunk_by(|a, b| a.0 == b.0) {
        let (mut value, mut setters, mut last) = (Some(0u64), HashMap::new(), None);
        for &(_, _, is_wait, index) in word {
            let slice = &trace.slices[index];
            if !is_wait {
                value = match slice.op.verb {
                    Verb::Set => Some(slice.op.value),
                    Verb::Add => value.map(|value| value.wrapping_add(slice.op.value)),
                    _ => None,
                };
                setters.extend(value.map(|value| (value, index)));
                last = Some(index);
                continue;
            }
            // A signal ends the first wait that sees it, and any others that were waiting then.
            let is_unseen = |&signal: &usize| {
                !is_used[signal] || trace.slices[signal].end.is_some_and(|end| slice.begin < end)
            };
            let candidates = [setters.get(&slice.op.value).copied(), last];
            if let Some(signal) = candidates.into_iter().flatten().find(is_unseen) {
                is_used[signal] = true;
                flows.push(Flow { signal, wait: index });
            }
        }
    }
    flows
}
