//! Compiles `constants.c` against the MPI that the `mpi` crate finds.

fn main() {
    println!("cargo::rerun-if-changed=src/over_mpi/constants.c");
    #[cfg(feature = "mpi")]
    {
        let mpi = build_probe_mpi::probe().expect("the feature `ro` needs MPI: set MPICC");
        let mut build = cc::Build::new();
        if let Some(mpicc) = &mpi.mpicc {
            build.compiler(mpicc);
        }
        build.includes(&mpi.include_paths).file("src/over_mpi/constants.c").compile("oxshmem_mpi");
        // A launcher suits only its own MPI, and is named like its compiler: `mpirun.mpich`.
        let mpicc = mpi.mpicc.as_deref().and_then(|path| path.rsplit_once("mpicc"));
        let (before, after) = mpicc.unwrap_or_default();
        println!("cargo::rustc-env=OXSHMEM_BUILT_MPIRUN={before}mpirun{after}");

        // For our compilers, an entry a line. In C++, <mpi.h> may refer to a library of bindings.
        let folders = |paths: &[std::path::PathBuf], option: &str| -> Vec<_> {
            paths.iter().map(|path| format!("{option}{}\n", path.display())).collect()
        };
        let is_there =
            |name: &&str| mpi.lib_paths.iter().any(|it| it.join(format!("lib{name}.so")).exists());
        let bindings = ["mpi_cxx", "mpichcxx", "mpicxx"].into_iter().find(is_there);
        let names = bindings.into_iter().chain(mpi.libs.iter().map(String::as_str));
        let libraries: String = names.map(|name| format!("-l{name}\n")).collect();
        let write = |name: &str, text: String| {
            std::fs::write(
                std::path::Path::new(&std::env::var_os("OUT_DIR").unwrap()).join(name),
                text,
            )
            .unwrap();
        };
        write("headers", folders(&mpi.include_paths, "").concat());
        write("libraries", folders(&mpi.lib_paths, "-L").concat() + &libraries);
    }
}
