//! The PEs of a job that [`Launcher`](crate::Launcher) starts through `mpirun`.
//!
//! `mpirun` tells nothing of a rank that exits with status 0, and kills all when one exits with any
//! other. So each rank is a shell that runs the PE, tells the launcher how it has ended, and exits
//! with 0. The launcher then judges and signals these PEs as it does its own children.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use nix::libc;
use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};

use crate::known_launchers::{OPEN_MPI_RANKS, OPEN_MPI_SIZES, RANK, SIZE};
use crate::processes::{children, topmost};
use crate::temp_dirs::TempDirs;

const WORD: &str = "OXSHMEM_LAUNCH_WORD_";
const EXITS: &str = "OXSHMEM_LAUNCH_EXITS";

pub struct MpiRanks {
    /// The PEs' command. As arguments, `mpirun` would read words such as `:` as its own.
    words: Vec<(String, OsString)>,
    script: String,
    /// A named pipe, to which each shell writes a line: its rank, its process and the PE's status.
    exits: (PathBuf, File),
    temp_dirs: TempDirs,
}

impl MpiRanks {
    pub fn new<'a>(command: impl Iterator<Item = &'a OsString>) -> io::Result<Self> {
        let words: Vec<_> =
            command.enumerate().map(|(at, word)| (format!("{WORD}{at}"), word.clone())).collect();
        let values: String = words.iter().map(|(name, _)| format!(" \"${name}\"")).collect();
        let names: String = words.iter().map(|(name, _)| format!(" {name}")).collect();
        // Open MPI's own values stand, since it knows which ranks share a machine.
        let copies =
            |names: &[&str], of| names.iter().map(|it| format!(" {it}=${{{it}:-${of}}}")).collect();
        let (ranks, sizes): (String, String) =
            (copies(&OPEN_MPI_RANKS, RANK), copies(&OPEN_MPI_SIZES, SIZE));
        let script = [
            &format!("set --{values}; unset{names}"),
            &format!("export {RANK}=${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}"),
            &format!("export{ranks}{sizes}"),
            "trap : HUP INT QUIT TERM USR1 USR2",
            "(exec \"$@\")",
            "status=$?",
            &format!("[ -p \"${EXITS}\" ] || exit $status"),
            &format!("echo ${RANK} $$ $status 1<>\"${EXITS}\""),
        ];
        let temp_dirs = TempDirs::create()?;
        let path = temp_dirs.folder()?.join("exits");
        mkfifo(&path, Mode::S_IRUSR | Mode::S_IWUSR)?;
        let pipe = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path)?;
        Ok(Self { words, script: script.join("; "), exits: (path, pipe), temp_dirs })
    }

    /// Completes a command that lacks only the program.
    pub fn serve(&self, mpirun: &mut Command) {
        self.temp_dirs.serve(mpirun);
        mpirun.args(["sh", "-c", &self.script]).envs(self.words.iter().cloned());
        mpirun.env(EXITS, &self.exits.0).env_remove(RANK);
        // They would be an outer job's.
        OPEN_MPI_RANKS.iter().chain(&OPEN_MPI_SIZES).for_each(|name| _ = mpirun.env_remove(name));
    }

    /// The rank, process and status of each that has ended since the last call.
    pub fn exits(&self) -> Vec<(usize, u32, ExitStatus)> {
        // Each line is one write, so the pipe runs dry between two.
        let mut lines = Vec::new();
        _ = (&self.exits.1).read_to_end(&mut lines);
        let parse = |line: &str| {
            let mut numbers = line.split(' ').map(|word| word.parse::<u32>().ok());
            let (rank, pid, status) = (numbers.next()??, numbers.next()??, numbers.next()?? as i32);
            // A shell adds 128 to a signal's number.
            let is_signal = (1..=libc::SIGSYS).contains(&(status - 128));
            let status = ExitStatus::from_raw(if is_signal { status - 128 } else { status << 8 });
            Some((rank as usize, pid, status))
        };
        String::from_utf8_lossy(&lines).lines().filter_map(parse).collect()
    }

    /// The first process of each PE that runs.
    pub fn running(&self, mpirun: Pid) -> Vec<Pid> {
        let is_a_shell = |pid| {
            let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            words.split(|&byte| byte == 0).nth(2) == Some(self.script.as_bytes())
        };
        topmost(mpirun, &is_a_shell).into_iter().flat_map(children).collect()
    }
}
