//! The sources that `oshc++` rewrites for the CPU device.

#![no_main]

#[path = "../../crates/cli/src/wrapper/rewrite.rs"]
mod rewrite;
#[path = "../../crates/cli/src/wrapper/tokens.rs"]
mod tokens;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

libfuzzer_sys::fuzz_target!(|source: &[u8]| {
    let has = |part: &str| source.windows(part.len()).any(|it| it == part.as_bytes());
    if let Ok(rewritten) = rewrite::rewrite(source) {
        assert!(has(rewrite::SHARED_MARK) || rewritten.was_not_cpp != (rewritten.text == source));
    }
});
