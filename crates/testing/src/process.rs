//! The test's own process: how to start it again, what it was given, and waiting in it.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

/// How long a wait or a small job may take. It only turns a hang into a failure.
pub const TIME_LIMIT: Duration = Duration::from_secs(120);

/// The test's executable.
pub fn this_program() -> PathBuf {
    env::current_exe().unwrap()
}

/// The arguments with which [`this_program`] runs only the calling test. Call it on the test's thread.
pub fn this_test() -> [String; 5] {
    let test = thread::current();
    [test.name().unwrap(), "--exact", "--include-ignored", "--nocapture", "--quiet"].map(Into::into)
}

/// The value of an environment variable. It panics if the variable is set to something else.
#[track_caller]
pub fn given<V: FromStr>(name: &str) -> Option<V> {
    let text = env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name}={text:?} cannot be used")))
}

/// A size from `/proc/self/status`, such as `VmHWM`.
pub fn status_kib(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    size.unwrap().trim_end_matches("kB").trim().parse().unwrap()
}

/// Polls until `found` gives a value.
#[track_caller]
pub fn wait_for<T>(found: impl FnMut() -> Option<T>) -> T {
    wait_for_or(found, String::new)
}

/// As [`wait_for`], and shows `details` if the wait times out.
#[track_caller]
pub fn wait_for_or<T>(mut found: impl FnMut() -> Option<T>, details: impl Fn() -> String) -> T {
    let start = Instant::now();
    loop {
        if let Some(it) = found() {
            return it;
        }
        assert!(start.elapsed() < TIME_LIMIT, "it never happened\n{}", details());
        thread::sleep(Duration::from_millis(10));
    }
}
