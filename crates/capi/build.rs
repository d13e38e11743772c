//! Gives the shared library the name under which it is installed, and compiles the standard's typed
//! calls, which C++ must define: Rust has no `long double` or weak symbols.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,liboxshmem.so");
    // Its threads and handlers outlive a program's last `dlclose` of a library that needs it.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    let headers = ["shmem.h", "pshmem.h", "oxshmem/openshmem", "oxshmem/type_lists.h"];
    let shared = ["host", "layout", "number", "platform"].map(|name| format!("oxshmem/{name}.hpp"));
    for header in headers.map(String::from).into_iter().chain(shared) {
        println!("cargo::rerun-if-changed=include/{header}");
    }
    println!("cargo::rerun-if-changed=openshmem");
    let mut build = cc::Build::new();
    build.cpp(true).cpp_link_stdlib(None).std("c++17").opt_level(2).debug(false);
    build.flags(["-fno-exceptions", "-fno-rtti", "-fno-plt", "-fvisibility=hidden"]);
    build
        .include("include")
        .files(["openshmem/front.cpp", "openshmem/static_fork.cpp"])
        .files(["openshmem/openmp.cpp", "openshmem/tsan.cpp"])
        .compile("oxshmem_openshmem");
}
