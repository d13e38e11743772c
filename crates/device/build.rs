//! Rebuilds the crate when a header that it embeds changes.

fn main() {
    println!("cargo::rerun-if-changed=include/");
}
