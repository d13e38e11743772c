//! The `oxshmem` command as a program of its own.

fn main() -> std::process::ExitCode {
    oxshmem_cli::main(std::env::args_os().collect(), None)
}
