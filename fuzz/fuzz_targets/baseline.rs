//! The file of `oxshmem bench --baseline`, and the table that is made of it.

#![no_main]

#[path = "../../crates/cli/src/bench/report.rs"]
#[allow(dead_code)]
mod report;
#[path = "../../crates/cli/src/bench/table.rs"]
mod table;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(baseline) = report::Report::parse(bytes) {
        let mut now = report::Report::parse(bytes).unwrap();
        // Only the baseline comes from a file, so the present run has sizes that fit in memory.
        now.results.retain(|it| it.messages.checked_mul(it.bytes).is_some());
        table::write(std::io::sink(), &now, Some(&baseline)).unwrap();
    }
});
