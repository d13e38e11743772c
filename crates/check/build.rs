//! Compiles the two shared libraries that the command carries: the probe, and its idle twin.

use std::path::Path;

fn main() {
    println!("cargo::rerun-if-changed=probe");
    println!("cargo::rerun-if-changed=include/oxshmem/cpu/tags.hpp");
    let out = std::env::var_os("OUT_DIR").unwrap();
    let compiler = cc::Build::new().cpp(true).std("c++17").opt_level(2).debug(false).get_compiler();
    let probe = ["accesses", "channel", "libgomp", "ompt", "sites", "threads"];
    for (name, sources) in [("probe", &probe[..]), ("check", &["idle"])] {
        let mut command = compiler.to_command();
        command.args(["-shared", "-fPIC", "-fvisibility=hidden", "-Wall", "-Wextra", "-Iinclude"]);
        command.args(sources.iter().map(|source| format!("probe/{source}.cpp")));
        command.arg(format!("-Wl,--as-needed,-z,now,-soname,liboxshmem_{name}.so"));
        command.args(["-pthread", "-ldl", "-o"]).arg(Path::new(&out).join(format!("{name}.so")));
        assert!(command.status().unwrap().success(), "{command:?}");
    }
}
