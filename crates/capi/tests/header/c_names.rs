//! The kernels' calls as bitcode with C names.

use std::collections::BTreeSet;
use std::process::Command;

use oxshmem_testing::paths::{checkout, scratch};
use oxshmem_testing::succeed;
use rstest::rstest;

use crate::names::functions;
use crate::vendors::{assembly, cuda};

/// Tiles are templates, which C cannot name.
#[rstest]
#[ignore = "needs clang: make test-ci"]
fn ci_the_bitcode_defines_each_kernel_call_and_no_other_name(
    #[values("gfx942", "sm_90")] gpu: &str,
) {
    let folder = format!("BITCODE_DIR={}", scratch("").display());
    succeed(Command::new("make").current_dir(checkout()).args([
        "bitcode",
        &folder,
        &format!("GPUS={gpu}"),
    ]));
    let bitcode = scratch(format!("liboxshmem_{gpu}.bc"));
    let symbols = |which| succeed(Command::new("llvm-nm-19").args(["-j", which]).arg(&bitcode));

    let defined = symbols("--defined-only");
    let found: BTreeSet<_> = defined.lines().filter(|name| name.starts_with("rocshmem_")).collect();
    let functions = functions("");
    let wanted = functions.iter().filter(|function| function.in_kernel).map(|it| &*it.name);
    let wanted = wanted.filter(|name| !name.contains("tile_") || name.ends_with("_wait")).collect();
    assert_eq!(found.symmetric_difference(&wanted).collect::<Vec<_>>(), [] as [&&str; 0]);
    assert!(defined.lines().any(|name| name == "oxshmem_state"));

    // The driver supplies these two.
    let undefined = symbols("--undefined-only");
    assert!(
        undefined.lines().all(|name| ["vprintf", "__assertfail"].contains(&name)),
        "{undefined}"
    );
}

/// The steps and the limit are those by which the library links units at run time.
#[test]
#[ignore = "needs CUDA's compilers: make test-vendors"]
fn vendor_a_kernel_of_1024_threads_links_with_the_calls_for_send_queues() {
    let options = [
        "-rdc=true",
        "-default-device",
        "-DOXSHMEM_GDA",
        "-DOXSHMEM_NO_INLINE",
        "-DOXSHMEM_NO_FLOAT16",
    ];
    let units = ["c_names.hip", "c_names_unit.hpp"].map(|name| {
        let (source, ptx) =
            (checkout().join("crates/verify/kinds").join(name), scratch(format!("{name}.ptx")));
        let cubin = ptx.with_extension("cubin");
        std::fs::write(&ptx, assembly("sm_90", &source, &options, &cubin)).unwrap();
        let mut ptxas = Command::new(cuda("bin/ptxas"));
        succeed(ptxas.args(["-c", "-arch=sm_90", "--maxrregcount=64", "-o"]).args([&cubin, &ptx]));
        cubin
    });
    let mut nvlink = Command::new(cuda("bin/nvlink"));
    succeed(nvlink.args(["-arch=sm_90", "-o"]).arg(scratch("c_names.cubin")).args(units));
}
