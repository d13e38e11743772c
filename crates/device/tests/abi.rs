//! The headers that describe Rust's layouts and functions to C++ are generated from its source.

use cbindgen::{Builder, Config, ItemType};
use oxshmem_testing::paths::checkout;

/// Compares `include/oxshmem/{header}` with what `sources`, under `crates/`, give.
fn check(header: &str, sources: &[&str], namespaces: &[&str], adjust: impl FnOnce(&mut Config)) {
    let crates = checkout().join("crates");
    let notice = format!("// Generated from crates/{}. Do not edit.", sources[0]);
    let mut config = Config { header: Some(notice), ..Config::default() };
    config.namespaces = Some(namespaces.iter().map(|&name| name.into()).collect());
    (config.pragma_once, config.no_includes, config.usize_is_size_t) = (true, true, true);
    adjust(&mut config);
    let builder = Builder::new().with_config(config);
    let builder = sources.iter().fold(builder, |builder, path| builder.with_src(crates.join(path)));
    let mut generated = Vec::new();
    builder.generate().unwrap().write(&mut generated);

    let path = checkout().join("include/oxshmem").join(header);
    if std::env::var_os("OXSHMEM_BLESS").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    let current = std::fs::read(&path).unwrap() == generated;
    assert!(current, "{} is stale: run this test with OXSHMEM_BLESS=1", path.display());
}

fn names(list: &str) -> Vec<String> {
    list.split_whitespace().map(String::from).collect()
}

#[test]
fn the_cpu_devices_header_is_current() {
    let sources = ["device/src/cpu/abi.rs", "device/src/launch.rs"];
    check("cpu/abi.hpp", &sources, &["oxshmem", "cpu"], |config| {
        config.sys_includes = names("stddef.h stdint.h");
        config.export.include = names("KernelInfo");
    });
}

#[test]
fn the_header_of_the_probes_tags_is_current() {
    check("cpu/tags.hpp", &["core/src/probe.rs"], &["oxshmem", "probe"], |config| {
        config.sys_includes = names("stdint.h");
        config.export.item_types = vec![ItemType::Enums];
        config.export.include = names("Tag");
    });
}

#[test]
fn the_nics_layout_header_is_current() {
    check("nic/layout.hpp", &["gda/src/layout.rs"], &["oxshmem"], |config| {
        config.export.include = names("NicState");
    });
}

/// It includes nothing, because run-time compilers have no system headers.
#[test]
fn the_layout_header_is_current() {
    let sources = ["core/src/layout/mod.rs", "core/src/number.rs", "core/src/transport.rs"];
    check("layout.hpp", &sources, &["oxshmem"], |config| {
        config.export.item_types = vec![ItemType::Constants, ItemType::Enums, ItemType::Structs];
        config.export.include = names(
            "KernelState CallRecord WatchedWords Blocks Quorum Activity CommandHead Verb \
             NetworkHead NetworkCounters MessengerState MessageGroup CopyVerb CollectiveKind \
             AtomicOp SignalOp Completion Compare ReduceOp",
        );
    });
}

#[test]
fn the_headers_of_dispatch_and_combine_are_current() {
    check("moe/calls.hpp", &["moe/src/calls.rs"], &["oxshmem", "moe"], |config| {
        config.sys_includes = names("oxshmem/platform.hpp");
        config.export.include =
            names("Options LowLatencyDispatch LowLatencyCombine Layout Dispatch Combine");
    });
    check("moe/host.hpp", &["capi/src/moe.rs"], &["oxshmem", "moe"], |config| {
        config.sys_includes = names("oxshmem/host.hpp oxshmem/moe/calls.hpp");
    });
    let header = "../../crates/moe/kernels/abi.hpp";
    check(header, &["moe/src/abi.rs"], &["oxshmem", "moe"], |config| {
        config.sys_includes = names("oxshmem/moe/calls.hpp");
        config.export.include = names("Call Handle Slots Plan Slabs Term Choice Counted");
    });
}

#[test]
fn the_header_of_the_librarys_functions_is_current() {
    check("host.hpp", &["capi/src/lib.rs"], &["oxshmem"], |config| {
        config.sys_includes = names("oxshmem/platform.hpp");
        config.export.item_types =
            vec![ItemType::Functions, ItemType::Typedefs, ItemType::Enums, ItemType::Structs];
    });
}

#[test]
fn the_header_of_hips_calls_on_the_cpu_is_current() {
    let sources = ["capi/src/cpu_runtime/mod.rs"];
    check("portable/cpu_calls.hpp", &sources, &["oxshmem", "cpu"], |config| {
        config.sys_includes = names("oxshmem/cpu/abi.hpp");
    });
}
