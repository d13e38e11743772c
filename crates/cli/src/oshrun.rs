//! `oshrun`: `oxshmem run`, with the usual flags of Open MPI's `mpirun`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::{CommandFactory, FromArgMatches};

use crate::program::{Outcome, Result};
use crate::run::Run;

const HELP: &str = "\
Open MPI's flags, with one dash or two:
  -np N, -c N, -N N       The same as -n
  -x NAME[=VALUE]         Sets a variable. PEs get all of this environment anyway
  --mca NAME VALUE        Sets one of Open MPI's parameters
  --wdir FOLDER           Starts the PEs there
  --host HOSTS, -H HOSTS  Only this machine may be named
  --bind-to, --map-by, --rank-by, --oversubscribe, --use-hwthread-cpus, --allow-run-as-root
                          No effect: any user may start any number of PEs, and none is bound

Example:
  oshrun -np 4 ./solver --size 1000";

const ONE_MACHINE: &str =
    "oshrun starts PEs on this machine alone: for several, use mpirun or srun";

pub fn oshrun(words: impl Iterator<Item = OsString>) -> Outcome {
    let command = Run::command().name("oshrun").after_help(HELP);
    Run::from_arg_matches(&command.get_matches_from(translate(words)?))?.run()
}

/// Does what Open MPI's flags ask for, and gives the words that are left for [`Run`].
fn translate(mut words: impl Iterator<Item = OsString>) -> Result<Vec<OsString>> {
    let mut ours = vec![OsString::from("oshrun")];
    while let Some(word) = words.next() {
        let Some(flag) = word.to_str().filter(|it| it.starts_with('-') && *it != "--") else {
            ours.extend([word].into_iter().chain(words));
            break;
        };
        let (flag, mut joined) = flag.split_once('=').map_or((flag, None), |it| (it.0, Some(it.1)));
        let mut value = || {
            let value = joined.take().map(Into::into).or_else(|| words.next());
            value.ok_or_else(|| format!("{flag} needs a value after it"))
        };
        match flag.trim_start_matches('-') {
            "n" | "np" | "c" | "N" | "npernode" | "pes" => ours.extend(["-n".into(), value()?]),
            name @ ("backend" | "device" | "trace" | "timeout") => {
                ours.extend([format!("--{name}").into(), value()?]);
            }
            "oversubscribe" | "allow-run-as-root" | "use-hwthread-cpus" => {}
            "map-by" | "rank-by" => _ = value()?,
            "bind-to" if value()? == "none" => {}
            "bind-to" => {
                eprintln!("oshrun: warning: {flag} has no effect: to bind PEs, use mpirun")
            }
            "x" => {
                let entry = value()?;
                let mut parts = entry.as_bytes().splitn(2, |&it| it == b'=').map(OsStr::from_bytes);
                if let (Some(name), Some(value)) = (parts.next(), parts.next()) {
                    set(name, value)?;
                }
            }
            "mca" | "gmca" => {
                let name = OsString::from_iter([OsString::from("OMPI_MCA_"), value()?]);
                set(&name, &value()?)?;
            }
            "wdir" | "wd" => {
                let folder = value()?;
                env::set_current_dir(&folder).map_err(|why| format!("{flag} {folder:?}: {why}"))?;
            }
            "H" | "host" => require_this_machine(&value()?.to_string_lossy())?,
            "hostfile" | "machinefile" | "rankfile" => Err(format!("{flag}: {ONE_MACHINE}"))?,
            _ => ours.push(word.clone()),
        }
    }
    Ok(ours)
}

/// The launcher reads settings too, so a variable is set here and inherited.
fn set(name: &OsStr, value: &OsStr) -> Result<()> {
    if name.is_empty() || name.as_bytes().contains(&b'=') {
        Err(format!("{name:?} is no name of a variable: give -x NAME=VALUE or --mca NAME VALUE"))?;
    }
    // SAFETY: the command has started no thread yet.
    unsafe { env::set_var(name, value) };
    Ok(())
}

/// `hosts` is a list such as `localhost:4,node7`.
fn require_this_machine(hosts: &str) -> Result<()> {
    let own = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let short = |name: &str| name.trim().split('.').next().unwrap_or_default().to_lowercase();
    let is_here = |name: &&str| {
        name.trim() == "127.0.0.1" || [short(&own), "localhost".into()].contains(&short(name))
    };
    let mut names = hosts.split(',').filter_map(|host| host.split(':').next());
    match names.find(|name| !is_here(name)) {
        Some(other) => Err(format!("{other:?} is not {own:?}, and {ONE_MACHINE}"))?,
        None => Ok(()),
    }
}
