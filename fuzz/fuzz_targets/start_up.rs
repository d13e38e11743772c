//! Start-up's messages and unique ids.

#![no_main]
#![cfg(fuzzing)]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| oxshmem_boot::any_bytes::check_any_bytes(bytes));
