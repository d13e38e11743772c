//! Assertions on messages.

use std::fmt::Display;

use oxshmem_core::{ErrorKind, Result};

/// Asserts that `text` contains `part`.
#[track_caller]
pub fn assert_has(text: impl Display, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Asserts that `text` contains each of `parts`.
#[track_caller]
pub fn assert_has_all(text: impl Display, parts: &[&str]) {
    for part in parts {
        assert_has(&text, part);
    }
}

/// Asserts that one line of `text` contains all of `parts`.
#[track_caller]
pub fn assert_line_has(text: &str, parts: &[&str]) {
    let has_all = |line: &str| parts.iter().all(|part| line.contains(part));
    assert!(text.lines().any(has_all), "no line has {parts:?}:\n{text}");
}

/// Asserts that a call failed with an error of `kind`, whose message contains each of `parts`.
#[track_caller]
pub fn assert_refused<V>(result: Result<V>, kind: ErrorKind, parts: &[&str]) {
    let error = result.err().expect("the call is refused");
    assert_eq!(error.kind(), kind, "{error}");
    assert_has_all(error, parts);
}
