//! The sources that are rewritten for the CPU device.

#![no_main]

use oxshmem_device::rewrite::rewrite;

libfuzzer_sys::fuzz_target!(|source: &[u8]| {
    let has = |part: &str| source.windows(part.len()).any(|it| it == part.as_bytes());
    if let Ok(rewritten) = rewrite(source, true) {
        assert!(has("__oxshmem_") || rewritten.is_needed != (rewritten.text == source));
    }
});
