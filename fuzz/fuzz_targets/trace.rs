//! Trace files: one that can be read has the same slices after it is mended.

#![no_main]

use oxshmem_trace::{Trace, mend};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&file, bytes).unwrap();
    let Ok(before) = Trace::read(&file) else { return };
    for slice in &before.slices {
        _ = (before.pe_of(slice), before.name_of(slice), slice.duration());
    }
    mend(&file).unwrap();
    assert_eq!(Trace::read(&file).unwrap().slices, before.slices);
});
