//! Compiling, the cache, and modules.

use std::fs;

use oxshmem_core::ErrorKind::{BadArgument, Compile, Setting};
use oxshmem_device::{Device, Grid, Program, headers};
use oxshmem_testing::{assert_refused, program};
use rstest::rstest;

use crate::harness::{Harness, harness, launch, settings};

/// A program whose kernel stores `expression`.
fn storing(preamble: &str, expression: &str) -> Program {
    let kernel =
        format!("__global__ void store(uint64_t* out, uint64_t) {{ *out = {expression}; }}");
    program("store.hip", &format!("{preamble}\n{kernel}"), "store")
}

fn stored(harness: &Harness, device: &Device, program: &Program) -> u64 {
    let kernel = device.compile(program).unwrap().kernel("store").unwrap();
    harness.run(&kernel, Grid::new(1, 1), 1, 0).unwrap()[0]
}

fn caching_in(folder: &std::path::Path) -> Device {
    let mut settings = settings();
    settings.cache_dir = Some(folder.into());
    Device::open(&settings, 0).unwrap()
}

#[rstest]
fn an_error_has_the_users_file_and_line(harness: Harness) {
    let program = Program::new("my \"own\".hip", "\r\n\r\n__global__ void k() { nonsense(); }");
    let log = harness.device.compile(&program).unwrap_err();
    assert!([".hip:3", ".hip(3)"].iter().any(|at| log.to_string().contains(at)), "{log}");
    assert_refused::<()>(Err(log), Compile, &["nonsense"]);
}

#[rstest]
fn bad_names_are_refused(harness: Harness) {
    let (good, compile) = (storing("", "1"), |program| harness.device.compile(&program));
    assert_refused(compile(good.clone().kernel("absent")), Compile, &["absent"]);
    assert_refused(compile(good.clone().header("../up.h", "")), BadArgument, &["../up.h"]);
    assert_refused(compile(good.clone().define("A", "1\n2")), BadArgument, &["one line"]);
    assert_refused(compile(good).unwrap().kernel("other"), BadArgument, &["Program::kernel"]);
}

#[rstest]
fn defines_headers_and_linked_units_are_used(harness: Harness) {
    let preamble = "#include <hip/hip_runtime.h>\n#include \"my/tens.hpp\"\nextern \"C\" __device__ int hundreds(int);";
    let program = storing(preamble, "ONES + tens + hundreds(3) + OXSHMEM_RUNTIME_COMPILE * 4000")
        .define("ONES", 1)
        .header("my/tens.hpp", "constexpr int tens = 20;")
        .link("extern \"C\" __device__ int hundreds(int count) { return 100 * count; }");
    assert_eq!(stored(&harness, &harness.device, &program), 4321);
    let unresolved = storing("extern \"C\" __device__ int lost();", "lost()").link("");
    assert_refused(harness.device.compile(&unresolved), Compile, &["lost"]);
}

#[rstest]
fn a_change_to_an_included_file_is_noticed(
    harness: Harness,
    #[values("\"a/outer.h\"", "OUTER")] how: &str,
) {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("a")).unwrap();
    fs::write(folder.path().join("a/outer.h"), " # include \"inner.h\"\n").unwrap();
    let device = caching_in(&folder.path().join("cache"));
    let program = storing(&format!("#include {how}"), "value").define("OUTER", "<a/outer.h>");
    let program = program.include_dir(&folder);
    for value in [1, 2] {
        fs::write(folder.path().join("a/inner.h"), format!("enum {{ value = {value} }};")).unwrap();
        assert_eq!(stored(&harness, &device, &program), value);
    }
}

#[rstest]
fn an_entry_is_reused_until_it_is_damaged(harness: Harness) {
    let folder = tempfile::tempdir().unwrap();
    let (device, program) = (caching_in(folder.path()), storing("", "7"));
    assert_eq!(stored(&harness, &device, &program), 7);
    let mut files = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path());
    let entry = files.find(|path| path.extension().unwrap() == "bin").unwrap();
    let written = || entry.metadata().unwrap().modified().unwrap();
    let (first, mut bytes) = (written(), fs::read(&entry).unwrap());
    assert_eq!((stored(&harness, &device, &program), written()), (7, first));

    bytes[100] ^= 1;
    for damaged in [&bytes[..], &bytes[..20]] {
        fs::write(&entry, damaged).unwrap();
        assert_eq!(stored(&harness, &device, &program), 7);
        assert_ne!(fs::read(&entry).unwrap(), damaged);
    }
    assert_refused(caching_in(&entry).compile(&program), Setting, &["OXSHMEM_CACHE_DIR"]);
}

#[rstest]
fn each_module_has_its_own_variables(harness: Harness) {
    let (modules, out) =
        ([(); 2].map(|()| Harness::load_kernels(&harness.device)), harness.zeros(1));
    for (module, factor) in modules.iter().zip([10u64, 100]) {
        // SAFETY: the module outlives the borrow.
        let (address, len) =
            unsafe { harness.device.borrow_module(module.raw()) }.global("factor").unwrap();
        assert_eq!(len, 16);
        // SAFETY: the variable has this size.
        unsafe { harness.device.copy(address, [0, factor].as_ptr().cast(), len) }.unwrap();
        assert!(["absent", "scale", "environ"].iter().all(|name| module.global(name).is_none()));
    }
    out.write(0, 1);
    for module in modules {
        launch(&harness.stream, &module.kernel("scale").unwrap(), Grid::new(1, 1), &out, 2)
            .unwrap();
    }
    harness.stream.synchronize().unwrap();
    assert_eq!(out.read(), [1202]);
}

#[test]
fn nested_headers_are_embedded() {
    assert!(
        headers().any(|(name, text)| name == "oxshmem/cpu/lanes.hpp" && text.contains("relax"))
    );
}
