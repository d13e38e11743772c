//! Binds the formats of mlx5's queues, which the software mlx5 decodes with.

/// Rust has no structure that is both packed and aligned, and these are read unaligned anyway.
const SOURCE: &str = "
    #include <infiniband/verbs.h>
    #define __aligned__(bytes)
    #include <infiniband/mlx5dv.h>
";

fn main() {
    let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    bindgen::builder()
        .header_contents("formats.h", SOURCE)
        .allowlist_type("mlx5_(wqe_(ctrl|raddr|atomic|data|inl_data)_seg|cqe64|err_cqe)")
        .allowlist_var("MLX5_(OPCODE|CQE|WQE_CTRL|SEND_WQE|INLINE_SEG|SND_DBR).*")
        .formatter(bindgen::Formatter::None)
        .generate()
        .expect("the feature `gda` needs infiniband/mlx5dv.h: install libibverbs-dev")
        .write_to_file(out.join("formats.rs"))
        .expect("OUT_DIR is writable");
    println!("cargo::rerun-if-changed=build.rs");
}
