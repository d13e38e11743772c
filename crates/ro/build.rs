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
    }
}
