//! The programs that hold the kinds' kernels. They are few, since each must parse the header.

use std::fs;
use std::path::Path;

use oxshmem::device::Program;
use oxshmem_device::headers;

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../kinds/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files! {
    "atomic.hip" "c_names.hip" "collective.hip" "common.hpp" "job.hip" "kernel.hpp" "sync.hip"
    "team.hip" "tile.hip" "transfer.hip" "wait.hip"
};

/// Some files of `kinds/`, and the kernels that are wanted of them.
pub struct ProgramSpec {
    pub name: &'static str,
    files: &'static [&'static str],
    kernels: &'static [&'static str],
}

const PROGRAMS: &[ProgramSpec] = &[
    ProgramSpec {
        name: "transfers",
        files: &["transfer.hip"],
        kernels: &["transfer", "deliver", "put_and_leave"],
    },
    ProgramSpec {
        name: "words",
        files: &["atomic.hip", "job.hip", "sync.hip", "team.hip", "wait.hip"],
        kernels: &[
            "atomics",
            "introduce",
            "rendezvous",
            "half_round",
            "use_team",
            "drain_contexts",
            "waits",
            "poll_signal",
            "ping",
        ],
    },
    ProgramSpec {
        name: "collectives",
        files: &["collective.hip"],
        kernels: &["move_collectively", "combine_collectively"],
    },
    ProgramSpec { name: "tiles", files: &["tile.hip"], kernels: &["tiles"] },
    ProgramSpec { name: "c_names", files: &["c_names.hip"], kernels: &["call_by_name"] },
];

impl ProgramSpec {
    pub fn of(kernel: &str) -> Option<&'static Self> {
        PROGRAMS.iter().find(|spec| spec.kernels.contains(&kernel))
    }

    pub fn program(&self, overrides: Option<&Path>) -> Program {
        let source: String = self.files.iter().map(|it| format!("#include \"{it}\"\n")).collect();
        // A kernel has dozens of calls, and inlining each would take a GPU's compiler a minute.
        let mut program = Program::new(self.name, source).define("OXSHMEM_NO_INLINE", 1);
        program = program.define("OXSHMEM_NO_FLOAT16", 1);
        if self.name == "c_names" {
            program = program.link(include_str!("../kinds/c_names_unit.hpp"));
        }
        for kernel in self.kernels {
            program = program.kernel(format!("verify::{kernel}"));
        }
        for (name, text) in FILES {
            program = program.header(*name, *text);
        }
        with_headers(program, overrides)
    }
}

/// Headers in the folder `overrides` replace the shipped ones of the same path.
pub fn with_headers(mut program: Program, overrides: Option<&Path>) -> Program {
    for (name, _) in headers() {
        if let Some(Ok(text)) = overrides.map(|folder| fs::read_to_string(folder.join(name))) {
            program = program.header(name, text);
        }
    }
    program
}
