//! The `oxshmem` command, as a user runs it.

mod bench;
mod info_and_run;
mod verify;

use std::process::Command;

/// What a command did.
struct Ran {
    status: i32,
    out: String,
    err: String,
}

fn oxshmem(env: &[(&str, &str)], args: &[&str]) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_oxshmem"));
    let output = command.envs(env.iter().copied()).args(args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        status: output.status.code().unwrap(),
        out: text(output.stdout),
        err: text(output.stderr),
    }
}

impl Ran {
    #[track_caller]
    fn expect(self, status: i32, parts: &[&str]) -> Self {
        let all = format!("{}{}", self.out, self.err);
        assert_eq!(self.status, status, "{all}");
        assert!(parts.iter().all(|part| all.contains(part)), "one of {parts:?} is not in:\n{all}");
        self
    }
}
