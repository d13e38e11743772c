//! Compiles the kinds' host code against the shipped header.

fn main() {
    let headers = "include";
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        // The checks read gigabytes, whatever the profile.
        .opt_level(2)
        .debug(false)
        .include(headers)
        .define("OXSHMEM_HOST_ONLY", None)
        .define("OXSHMEM_NO_FLOAT16", None)
        .define("PACKAGE_VERSION", concat!('"', env!("CARGO_PKG_VERSION"), '"'))
        .file("kinds/kinds.cpp")
        .compile("oxshmem_kinds");
    println!("cargo::rerun-if-changed=kinds");
    println!("cargo::rerun-if-changed={headers}/");
}
