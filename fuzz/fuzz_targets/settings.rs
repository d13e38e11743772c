//! Any text as the value of any setting, and as a name.

#![no_main]
#![cfg(fuzzing)]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let [row, text @ ..] = bytes {
        oxshmem_core::settings::check_any_text(*row, &String::from_utf8_lossy(text));
    }
});
