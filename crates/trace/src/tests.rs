//! What is written is what is read, and no file upsets the reader.

use std::fs::{self, File};
use std::io::Write;
use std::sync::{Barrier, Mutex};

use oxshmem_core::{Bootstrap, Pe, Result};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use strum::VariantArray;

use crate::proto::Head;
use crate::spool::Spool;
use crate::*;

const HEAD: Head = Head::new(1, 3);

/// A slice as it is written: its PE, category, name, times and arguments.
type Written = (u32, Category, String, [u64; 2], Op);

fn writer_of(pe: u32) -> PacketWriter {
    PacketWriter::new(0, Pe(pe), HEAD.pes as usize, 0, usize::MAX)
}

fn saved(writer: &mut PacketWriter) -> Vec<u8> {
    let mut bytes = Vec::new();
    writer.save(|packets| bytes.write_all(packets)).unwrap();
    bytes
}

/// Each PE's slices lie on one track, each within the one before.
fn file_of(slices: &[Written]) -> Vec<u8> {
    let (mut bytes, track) = (HEAD.encode(), Track::new("a track".into()));
    for pe in 0..HEAD.pes as u32 {
        let (mut writer, own) = (writer_of(pe), slices.iter().filter(|it| it.0 == pe));
        own.clone().for_each(|it| writer.begin(track, it.3[0], it.1, &it.2));
        own.rev().for_each(|it| writer.end(track, it.3[1], &it.4));
        bytes.extend(saved(&mut writer));
    }
    bytes
}

fn parse(bytes: &[u8]) -> Result<Trace, String> {
    Trace::parse(bytes, &|_, time| time)
}

fn slices() -> impl Strategy<Value = Vec<Written>> {
    let number = || prop_oneof![0..4u64, any::<u64>()];
    let op = (select(Verb::VARIANTS), 0..3u32, number(), number(), number());
    let op = op.prop_map(|(verb, peer, bytes, offset, value)| {
        let op = Op { verb, peer, bytes, offset, value };
        let (offset, value) = (op.offset().unwrap_or(0), op.value().unwrap_or(0));
        Op { peer: op.peer().unwrap_or(0), offset, value, ..op }
    });
    let name = prop::collection::vec(any::<char>(), 0..6).prop_map(String::from_iter);
    let slice = (0..3u32, select(Category::VARIANTS), name, [number(), number()], op);
    prop::collection::vec(slice, 0..30)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(500)
    })]

    #[test]
    fn what_is_written_is_read(mut slices in slices()) {
        let trace = parse(&file_of(&slices)).unwrap();
        let read = trace.slices.iter().map(|it| {
            let times = [it.begin, it.end.unwrap()];
            (trace.pe_of(it), it.category, trace.name_of(it).into(), times, it.op)
        });
        slices.sort_by_key(|it| it.0);
        prop_assert_eq!(read.collect::<Vec<Written>>(), slices);
    }

    #[test]
    fn a_file_that_is_cut_gives_its_first_slices(slices in slices(), cut in any::<Index>()) {
        let (bytes, head) = (file_of(&slices), HEAD.encode().len());
        let (whole, part) = (parse(&bytes), parse(&bytes[..head + cut.index(bytes.len() - head)]));
        let begins = |trace: Trace| Vec::from_iter(trace.slices.iter().map(|it| it.begin));
        prop_assert!(begins(whole.unwrap()).starts_with(&begins(part.unwrap())));
    }

    #[test]
    fn a_damaged_file_is_refused_or_holds_together(
        slices in slices(),
        changes in prop::collection::vec(any::<(Index, u8)>(), 1..4),
    ) {
        let mut bytes = file_of(&slices);
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        let trace = parse(&bytes).unwrap_or_default();
        for slice in &trace.slices {
            prop_assert!((slice.track as usize) < trace.tracks.len());
            prop_assert!((slice.name as usize) < trace.names.len());
        }
        for flow in &trace.flows {
            let (signal, wait) = (&trace.slices[flow.signal], &trace.slices[flow.wait]);
            prop_assert_eq!((signal.op.peer, signal.op.offset), (trace.pe_of(wait), wait.op.offset));
            prop_assert!(Some(signal.begin) <= wait.end);
        }
    }
}

#[test]
fn a_wait_is_joined_to_the_update_that_gave_its_value() {
    let on = |pe, name: &str, times, verb, value| {
        (pe, Category::Api, name.into(), times, Op { verb, value, offset: 64, ..Op::NONE })
    };
    let trace = parse(&file_of(&[
        on(0, "for two", [0, 40], Verb::Wait, 2),
        on(0, "beside it", [5, 41], Verb::Wait, 2),
        on(0, "for three", [50, 51], Verb::Wait, 3),
        on(0, "for three again", [52, 53], Verb::Wait, 3),
        on(0, "for a flag", [55, 70], Verb::Wait, 9),
        on(1, "first", [10, 11], Verb::Add, 1),
        on(2, "second", [20, 21], Verb::Add, 1),
        on(1, "third", [30, 31], Verb::Add, 1),
        on(2, "flag", [60, 61], Verb::Put, 0),
    ]))
    .unwrap();
    let name = |index: usize| trace.name_of(&trace.slices[index]);
    let flows: Vec<_> = trace.flows.iter().map(|it| (name(it.signal), name(it.wait))).collect();
    let joined = [
        ("second", "for two"),
        ("second", "beside it"),
        ("third", "for three"),
        ("flag", "for a flag"),
    ];
    assert_eq!(flows, joined);
}

#[test]
fn a_file_is_refused_unread_with_the_reason() {
    let folder = tempfile::tempdir().unwrap();
    let reason = |bytes: &[u8], size: u64| {
        let path = folder.path().join("file");
        fs::write(&path, bytes).unwrap();
        File::options().write(true).open(&path).unwrap().set_len(size).unwrap();
        Trace::read(&path).unwrap_err().to_string()
    };
    assert!(reason(&HEAD.encode(), MAX_BYTES + 1).contains("the limit is 1 GiB"));
    assert!(reason(b"{\"traceEvents\": []}", MAX_BYTES).contains("oxshmem did not write it"));
    assert!(reason(&Head { format: 2, ..HEAD }.encode(), MAX_BYTES).contains("it has format 2"));
    assert!(reason(b"", 0).contains("empty"));
    assert!(Trace::read(folder.path()).unwrap_err().to_string().contains("not a plain file"));
}

#[test]
fn an_append_replaces_what_a_killed_process_left_half_written() {
    let folder = tempfile::tempdir().unwrap();
    let (path, track) = (folder.path().join("trace"), Track::new("a track".into()));
    let packets = |pe, name: &str| {
        let mut writer = writer_of(pe);
        writer.begin(track, 5, Category::Marker, name);
        saved(&mut writer)
    };
    Spool::create(&path, HEAD).unwrap().append(&packets(0, "before")).unwrap();
    let torn = &packets(1, &"torn".repeat(200))[..600];
    File::options().append(true).open(&path).unwrap().write_all(torn).unwrap();
    assert!(Spool::join(&path, Head { start: 2, ..HEAD }).is_none());
    Spool::join(&path, HEAD).unwrap().append(&packets(2, "after")).unwrap();
    assert_eq!(Trace::read(&path).unwrap().names, ["before", "after"]);
}

#[test]
fn what_cannot_be_saved_is_counted() {
    let (mut writer, track) = (writer_of(1), Track::new("a track".into()));
    writer.begin(track, 1, Category::Marker, "kept");
    let mut bytes = [HEAD.encode(), saved(&mut writer)].concat();
    writer.begin(track, 2, Category::Marker, "lost");
    writer.count_dropped(10);
    writer.show_dropped(3);
    writer.save(|_| Err("the disk is full")).unwrap_err();
    writer.begin(track, 4, Category::Marker, "lost");
    (0..3).for_each(|_| writer.end(track, 5, &Op::NONE));
    writer.show_dropped(6);
    bytes.extend(saved(&mut writer));
    let trace = parse(&bytes).unwrap();
    assert_eq!((trace.names, trace.dropped[&1]), (vec!["kept".into()], 12));
}

#[test]
fn a_head_from_before_files_had_several_jobs_opens() {
    let mut rest = &*Head { unfinished: 0, ..HEAD }.encode();
    let mut bytes = Vec::new();
    while let Some(Ok(mut packet)) = proto::Packet::take(&mut rest) {
        packet.event.iter_mut().for_each(|event| event.arguments.truncate(4));
        packet.append_to(&mut bytes);
    }
    let trace = parse(&bytes).unwrap();
    assert_eq!((trace.jobs, trace.pes, trace.complete), (1, 3, true));
}

#[test]
fn jobs_share_a_file_whose_flows_the_last_to_end_adds() {
    let folder = tempfile::tempdir().unwrap();
    let (path, track) = (folder.path().join("trace"), Track::new("a track".into()));
    let first = Spool::create(&path, HEAD).unwrap();
    assert!(Spool::resume(&path, &[0, 2]).unwrap().is_none());
    let (second, head) = Spool::resume(&path, &[0, 1]).unwrap().unwrap();
    assert_eq!((head.jobs, head.unfinished), (2, 2));
    // One job's signal is not what another's wait saw.
    for (job, spool, pe, verb) in [(0, &first, 1, Verb::Set), (1, &second, 4, Verb::Wait)] {
        let mut writer = PacketWriter::new(job, Pe(pe), 5, 0, usize::MAX);
        writer.begin(track, 5, Category::Api, "a call");
        writer.end(track, 6, &Op { verb, peer: 4, value: 1, ..Op::NONE });
        spool.append(&saved(&mut writer)).unwrap();
    }
    let mut last = Vec::new();
    for (number, spool) in [first, second].iter().enumerate() {
        assert!(!Trace::read(&path).unwrap().complete);
        let note = || {
            last.push(number);
            Ok(())
        };
        spool.end_job(note).unwrap();
    }
    let trace = Trace::read(&path).unwrap();
    assert_eq!((last, trace.jobs, trace.pes, trace.complete), (vec![1], 2, 5, true));
    assert_eq!((trace.slices.len(), trace.flows.len()), (2, 0));
}

/// A PE that is a thread, and that gathers its times as if its clock were an hour ahead per PE.
struct Ahead<'a>(Pe, &'a (Barrier, Mutex<[Vec<u8>; 2]>));

const HOUR_NS: i64 = 3_600_000_000_000;

impl Bootstrap for Ahead<'_> {
    fn my_pe(&self) -> Pe {
        self.0
    }

    fn n_pes(&self) -> usize {
        2
    }

    /// A trace sends all PEs the same.
    fn all_to_all(&self, sent: &[&[u8]]) -> Result<Vec<Vec<u8>>> {
        let (Self(me, (barrier, pieces)), mine) = (self, sent[0]);
        let later = |time| (i64::from_ne_bytes(time) + HOUR_NS * i64::from(me.0)).to_ne_bytes();
        let (times, rest) = mine.as_chunks();
        lock(pieces)[me.index()] =
            times.iter().copied().flat_map(later).chain(rest.to_vec()).collect();
        barrier.wait();
        let all = lock(pieces).to_vec();
        barrier.wait();
        Ok(all)
    }
}

#[test]
fn another_machines_clock_is_brought_to_that_of_pe_0() {
    let shared = (Barrier::new(2), Mutex::default());
    let shifts = |pe| clock::shifts(&Ahead(Pe(pe), &shared), pe).unwrap();
    let (ours, theirs) = std::thread::scope(|scope| {
        let theirs = scope.spawn(|| shifts(1));
        (shifts(0), theirs.join().unwrap())
    });
    assert_eq!((ours[0], &ours), (0, &theirs));
    assert!(ours[1].abs_diff(-HOUR_NS) < 10_000_000, "{ours:?}");
}
