//! Jobs on several machines: who is let in, and what a cut link does.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use oxshmem_core::Bootstrap;
use oxshmem_testing::{assert_has, succeed};

use crate::pes::*;

fn free_port() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// A rank of `torchrun`, with the values that anyone can guess, for the user whose home this is.
fn start(program: &Program, rank: usize, port: u16, home: &Path) -> Process {
    let defaults = [("TORCHELASTIC_RUN_ID", "none"), ("MASTER_PORT", "29500"), ("WORLD_SIZE", "2")];
    let place = [("LOCAL_WORLD_SIZE", "1"), ("LOCAL_RANK", "0")];
    let own = [
        ("RANK", rank.to_string()),
        ("HOME", home.display().to_string()),
        ("OXSHMEM_BOOTSTRAP_ADDRESS", format!("127.0.0.1:{port}")),
    ];
    program.spawn(defaults.into_iter().chain(place).map(|(name, it)| (name, it.into())).chain(own))
}

fn join_or_say_why() {
    match join() {
        Ok(job) => work_and_leave(job),
        Err(error) => println!("refused: {error}"),
    }
}

#[test]
fn only_those_with_the_users_key_join_and_the_job_is_not_disturbed() {
    let (program, port) = (Program::new(join_or_say_why), free_port().1);
    let [ours, theirs] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let first = start(&program, 0, port, ours.path());
    let refusal = start(&program, 1, port, theirs.path()).succeed();
    assert_has(&refusal, "have different keys");
    assert_has(&refusal, "OXSHMEM_KEY_FILE");
    for pe in [start(&program, 1, port, ours.path()), first] {
        assert!(!pe.succeed().contains("refused"));
    }
    let files: Vec<_> = fs::read_dir(&ours).unwrap().flatten().collect();
    assert_eq!(files.len(), 1);
    assert_eq!(files[0].metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_pe_does_not_join_whatever_else_listens_on_its_port() {
    let (program, (listener, port)) = (Program::new(join_or_say_why), free_port());
    let home = tempfile::tempdir().unwrap();
    let pe = start(&program, 1, port, home.path());
    let (mut connection, _) = listener.accept().unwrap();
    // A frame that says that two PEs have started.
    connection.write_all(&[4, 0, 0, 0, 2, 2, 0, 0]).unwrap();
    let mut heard = Vec::new();
    connection.read_to_end(&mut heard).unwrap();
    assert_eq!(&heard[4..20], b"what is my token");
    assert_has(pe.succeed(), "have different keys");
}

#[test]
fn a_key_that_others_can_read_or_guess_is_refused() {
    let (program, home) = (Program::new(join_or_say_why), tempfile::tempdir().unwrap());
    let path = home.path().join(".oxshmem-key");
    for (key, mode, words) in [("0123456789abcdef", 0o640, "chmod 600"), ("a", 0o600, "16 bytes")] {
        fs::write(&path, key).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
        assert_has(start(&program, 0, free_port().1, home.path()).succeed(), words);
    }
    let nowhere = home.path().join("missing");
    assert_has(start(&program, 0, free_port().1, &nowhere).succeed(), "OXSHMEM_KEY_FILE");
}

/// The link is the loopback of a network namespace, which ends with the PEs. PE 1 sends after the cut,
/// and PE 0 only waits.
#[test]
#[ignore = "needs ip: make test-ci"]
fn ci_a_cut_link_ends_the_pes_on_both_sides() {
    let program = Program::new(|| {
        let job = join().unwrap();
        exchange(&job);
        if job.my_pe().0 == 1 {
            succeed(Command::new("ip").args(["link", "set", "lo", "down"]));
            exchange(&job);
        }
        hang();
    });
    let isolate = "PATH=$PATH:/usr/sbin:/sbin exec unshare --map-root-user --net sh -ec";
    if oxshmem_testing::run(Command::new("sh").args(["-c", &format!("{isolate} true")])).status != 0
    {
        return eprintln!("skipped: this user may make no network namespace");
    }
    let script = format!(
        r#"export WORLD_SIZE=2 LOCAL_WORLD_SIZE=1 MASTER_ADDR=127.0.0.1
           {isolate} 'ip link set lo up; RANK=0 "$@" & RANK=1 "$@" || echo status $?
                      wait $! || echo status $?' sh "$@""#
    );
    let home = tempfile::tempdir().unwrap();
    let output = program.in_script(&script).spawn([("HOME", home.path().display().to_string())]);
    let output = output.succeed();
    assert_eq!(output.matches("cannot be reached: the link to its").count(), 2, "{output}");
    assert_eq!(output.matches("status 1").count(), 2, "{output}");
}
