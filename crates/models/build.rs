//! Compiles the device headers and the streams' kernels against the shim in `kernel`, which leads to loom.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// Lets a mutant weaken the fences and quiets that are calls, and not orderings of the shim.
const SWITCHES: [(&str, &str); 5] = [
    ("transport::fence(", "(WEAKENED ? no_fence : transport::fence)("),
    ("transport::quiet(", "(WEAKENED ? transport::fence : transport::quiet)("),
    ("transport::quiet_inline(", "(WEAKENED ? transport::fence : transport::quiet_inline)("),
    (
        "network::order(ring::head(Verb::Fence",
        "if (!WEAKENED) network::order(ring::head(Verb::Fence",
    ),
    ("Verb::Quiet", "(WEAKENED ? Verb::Fence : Verb::Quiet)"),
];

const STREAM_KERNELS: &str = "crates/engine/src/stream/kernels.hip";

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=kernel");
    if env::var_os("CARGO_CFG_LOOM").is_none() {
        return Ok(());
    }
    println!("cargo::rerun-if-changed=../../include");
    println!("cargo::rerun-if-changed=../../{STREAM_KERNELS}");
    let include = Path::new("../../include");
    let switched = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    for folder in ["oxshmem/device", "oxshmem/nic"] {
        fs::create_dir_all(switched.join(folder))?;
        for header in fs::read_dir(include.join(folder))? {
            let path = Path::new(folder).join(header?.file_name());
            let text = fs::read_to_string(include.join(&path))?;
            let text =
                SWITCHES.iter().fold(text, |text, (call, switch)| text.replace(call, switch));
            fs::write(
                switched.join(&path),
                format!("#line 1 \"include/{}\"\n{text}", path.display()),
            )?;
        }
    }
    let text = fs::read_to_string(Path::new("../..").join(STREAM_KERNELS))?;
    fs::write(switched.join("kernels.hip"), format!("#line 1 \"{STREAM_KERNELS}\"\n{text}"))?;
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .warnings_into_errors(true)
        .includes([Path::new("kernel"), &switched, include])
        .file("kernel/calls.cpp")
        .compile("calls");
    Ok(())
}
