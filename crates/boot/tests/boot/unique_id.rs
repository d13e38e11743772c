//! Start-up by unique id. Nothing here ends a process, so threads serve as PEs.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;
use std::{fs, thread};

use oxshmem_boot::{Job, UniqueId};
use oxshmem_core::{Bootstrap, ErrorKind, Pe, Result};
use oxshmem_testing::assert_has;
use rstest::rstest;

use crate::pes::*;

fn new_id() -> UniqueId {
    UniqueId::new(&settings()).unwrap()
}

fn on_threads<T: Send>(count: usize, body: impl Fn(usize) -> T + Sync) -> Vec<T> {
    thread::scope(|scope| {
        let body = &body;
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || body(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn run_job(id: &UniqueId, n_pes: usize) {
    on_threads(n_pes, |rank| work_and_leave(Job::join(id, rank, n_pes, &settings()).unwrap()));
}

/// Runs `body` in a process of its own, where no other test makes ids or opens files.
fn alone(body: impl FnOnce()) {
    Program::new(body).spawn([]).succeed();
}

#[test]
fn an_id_serves_jobs_of_different_sizes() {
    alone(|| {
        let id = UniqueId::from_bytes(&new_id().to_bytes()).unwrap();
        [3, 1, 300, 2].into_iter().for_each(|n_pes| run_job(&id, n_pes));
    });
}

#[test]
fn used_ids_do_not_pile_up_and_unused_ones_stay() {
    alone(|| {
        let unused = new_id();
        (0..100).for_each(|round| run_job(&new_id(), round % 3 + 1));
        assert!(fs::read_dir("/proc/self/fd").unwrap().count() < 50);
        run_job(&unused, 2);
    });
}

#[test]
fn pes_are_intra_node_when_their_host_ids_are_equal() {
    alone(|| {
        let id = new_id();
        let places = on_threads(5, |rank| {
            let mut settings = settings();
            settings.host_id = Some(["a", "b"][rank % 2].into());
            let job = Job::join(&id, rank, 5, &settings).unwrap();
            job.leave().unwrap();
            (job.local_rank(), job.local_size(), job.is_intra_node(Pe(1)))
        });
        let expected = [(0, 3, false), (0, 2, true), (1, 3, false), (1, 2, true), (2, 3, false)];
        assert_eq!(places, expected);
    });
}

#[test]
fn a_gather_takes_16_mib_and_no_more() {
    alone(|| {
        let id = new_id();
        on_threads(2, |rank| {
            let job = Job::join(&id, rank, 2, &settings()).unwrap();
            assert_has(job.all_gather(&vec![0; (16 << 20) + 1]).unwrap_err(), "at most 16777216");
            let pieces = [vec![1; 16 << 20], vec![2; 16 << 20]];
            assert!(job.all_gather(&pieces[rank]).unwrap() == pieces);
            job.leave().unwrap();
            assert_has(job.all_gather(&[]).unwrap_err(), "has left the job");
        });
    });
}

#[rstest]
#[case(&[(0, 3), (1, 3), (1, 3)], "both gave rank 1")]
#[case(&[(0, 2), (2, 2)], "gave rank 2 in a job of 2 PEs: give 0 to 1")]
#[case(&[(0, 2), (usize::MAX, 2)], "in a job of 2 PEs")]
#[case(&[(0, 2), (1, 3)], "give all the same number")]
#[case(&[(0, 2), (1, 0)], "cannot have 0 PEs")]
#[case(&[(0, usize::MAX)], "give 1 to 65536")]
fn bad_ranks_and_sizes_are_errors_on_all_pes(#[case] pes: &[(usize, usize)], #[case] text: &str) {
    alone(|| {
        let id = new_id();
        let join = |index: usize| Job::join(&id, pes[index].0, pes[index].1, &settings());
        for error in on_threads(pes.len(), join).into_iter().map(Result::unwrap_err) {
            assert_eq!(error.kind(), ErrorKind::Mismatch);
            assert_has(error, text);
        }
    });
}

#[test]
fn the_timeout_names_those_that_did_not_arrive() {
    let mut settings = settings();
    settings.bootstrap_timeout = Duration::from_millis(200);
    let error = Job::join(&new_id(), 1, 3, &settings).unwrap_err();
    assert_has(error, "PE 0, PE 2 did not arrive within 200ms");
}

#[test]
fn strangers_neither_join_nor_stall_the_job() {
    alone(|| {
        let id = new_id();
        let address = format!("{id:?}").replace("UniqueId(", "").replace(')', "");
        let words: [&[u8]; 5] =
            [b"", b"GET / HTTP/1.1\r\n\r\n", &[255; 4], &[3, 0, 0, 0, 1, 2, 3], &[99, 0, 0, 0, 1]];
        let intrude = |turn: usize| {
            let mut stranger = TcpStream::connect(&address).unwrap();
            _ = stranger.write_all(words[turn % words.len()]);
            stranger
        };
        let _before: Vec<_> = (0..400).map(intrude).collect();
        let mut forged = id.to_bytes();
        forged[20] ^= 1;
        let forged = UniqueId::from_bytes(&forged).unwrap();
        assert_has(Job::join(&forged, 0, 2, &settings()).unwrap_err(), "serves another job");

        let jobs = on_threads(2, |rank| Job::join(&id, rank, 2, &settings()).unwrap());
        let _during: Vec<_> = (0..100).map(intrude).collect();
        assert_has(Job::join(&id, 1, 2, &settings()).unwrap_err(), "has all its PEs already");
        on_threads(2, |rank| {
            exchange(&jobs[rank]);
            jobs[rank].leave().unwrap();
        });
    });
}

#[test]
fn a_wrong_interface_is_refused_with_those_that_exist() {
    let mut settings = settings();
    settings.bootstrap_interface = Some("nothing9".into());
    let error = UniqueId::new(&settings).unwrap_err();
    assert_has(&error, r#"ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME="nothing9""#);
    assert_has(&error, "lo (127.0.0.1)");
}

#[test]
fn bytes_that_are_no_id_are_refused() {
    assert_has(UniqueId::from_bytes(&[0; 127]).unwrap_err(), "128 bytes, not 127");
    assert_has(UniqueId::from_bytes(&[0; 128]).unwrap_err(), "no unique id");
    let mut later = new_id().to_bytes();
    later[7] = 2;
    assert_has(UniqueId::from_bytes(&later).unwrap_err(), "has format 2");
}
