//! The header that describes the CPU device's layouts to C++ is generated from the Rust source.

use std::path::Path;

#[test]
fn the_generated_header_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut config = cbindgen::Config::default();
    config.header = Some("// Generated from crates/device/src/cpu/abi.rs. Do not edit.".into());
    config.namespaces = Some(vec!["oxshmem".into(), "cpu".into()]);
    config.sys_includes = vec!["stddef.h".into(), "stdint.h".into()];
    config.export.include = vec!["KernelInfo".into()];
    (config.pragma_once, config.no_includes, config.usize_is_size_t) = (true, true, true);
    let builder = cbindgen::Builder::new().with_config(config);
    let builder =
        builder.with_src(root.join("src/cpu/abi.rs")).with_src(root.join("src/launch.rs"));
    let mut generated = Vec::new();
    builder.generate().unwrap().write(&mut generated);

    let path = root.join("include/oxshmem/cpu/abi.hpp");
    if std::env::var_os("OXSHMEM_BLESS").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    let current = std::fs::read(&path).unwrap() == generated;
    assert!(current, "{} is stale: run this test with OXSHMEM_BLESS=1", path.display());
}
