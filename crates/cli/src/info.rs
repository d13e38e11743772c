//! `oxshmem info`.

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use oxshmem::{BackendKind, Settings, World};
use oxshmem_device::{Found, PeerAccess};
use oxshmem_engine::backend::readiness;
use strum::VariantArray;

use crate::choice::{Choice, one_for_each_gpu};
use crate::program::{Outcome, Result, this_program};
use crate::topology::{self, Peer, Place};

/// Shows the backends, devices and settings, and why each missing one is missing.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  OXSHMEM_DEVICE=cpu oxshmem info\n  oxshmem info --pairs")]
pub struct Info {
    /// Starts a PE for each GPU, or joins a launcher's job, and shows what each pair of PEs can do.
    #[arg(long)]
    pairs: bool,
}

impl Info {
    pub fn run(self) -> Outcome {
        match (self.pairs, oxshmem_boot::launched()) {
            (false, _) => show_machine()?,
            (true, true) => show_pairs()?,
            (true, false) => {
                let (settings, choice) = (Settings::from_env()?, Choice::default());
                let job = choice.launcher(one_for_each_gpu(&settings), this_program()?);
                job.args(["info", "--pairs"]).run(&settings)?.into_result()?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// How a backend would run here, or why it cannot.
pub fn backend_state(kind: BackendKind, settings: &Settings) -> String {
    let ready = |how: Option<_>| how.map_or("ready".into(), |how| format!("ready: {how}"));
    readiness(kind, settings).map_or_else(missing, ready)
}

fn show_machine() -> Result<()> {
    // A bad setting is reported last, after the table that says what it could be.
    let given = Settings::from_env();
    let settings = given.clone().unwrap_or_default();
    let mut out = io::stdout().lock();
    writeln!(out, "oxshmem {}\n\nBackends", env!("CARGO_PKG_VERSION"))?;
    for &kind in BackendKind::VARIANTS {
        writeln!(out, "  {kind:<5} {}", backend_state(kind, &settings))?;
    }
    writeln!(out, "\nDevices")?;
    let devices = oxshmem_device::probe(&settings);
    for (kind, found) in &devices {
        let names = |all: &Vec<Found>| Vec::from_iter(all.iter().map(|it| &*it.name)).join(", ");
        writeln!(
            out,
            "  {kind:<5} {}",
            found.as_ref().map_err(Clone::clone).map_or_else(missing, names)
        )?;
    }
    writeln!(out, "\nCapabilities")?;
    for (kind, found) in &devices {
        for (from, Found { capabilities, peers, .. }) in found.iter().flatten().enumerate() {
            writeln!(out, "  {kind} {from}: {}", *capabilities - settings.without)?;
            let those = |has: fn(&PeerAccess) -> bool| {
                let all = (0..).zip(peers).filter(|it| it.1.as_ref().is_some_and(has));
                list(&Vec::from_iter(all.map(|(to, _): (u32, _)| to.to_string())))
            };
            if peers.len() > 1 {
                let (mapped, updated) = (those(|it| it.maps), those(|it| it.has_atomics));
                writeln!(out, "      peer-mapping to {mapped}; peer-atomics to {updated}")?;
            }
        }
    }
    writeln!(out, "\nSettings")?;
    for setting in Settings::TABLE {
        let value = match env::var_os(setting.name) {
            Some(value) => format!("{value:?}"),
            None if setting.default.is_empty() => "unset".into(),
            None => format!("{} (default)", setting.default),
        };
        writeln!(out, "  {} = {value}\n      {}", setting.name, setting.meaning)?;
    }
    Settings::misspellings().iter().for_each(|it| eprintln!("oxshmem: warning: {it}"));
    Ok(given.map(drop)?)
}

fn show_pairs() -> Result<()> {
    let (world, mut out) = (World::init()?, io::stdout().lock());
    for Place { pe, machine, device, backend, network, capabilities, peers, .. } in
        topology::gather(&world)?
    {
        let network = network.map(|it| format!(", with {it}")).unwrap_or_default();
        writeln!(out, "PE {pe}, on PE {machine}'s machine, uses {device} and {backend}{network}")?;
        writeln!(out, "  by itself: {}", list(&capabilities))?;
        for Peer { pe, capabilities, .. } in peers {
            writeln!(out, "  with PE {pe}: {}", list(&capabilities))?;
        }
    }
    Ok(world.finalize()?)
}

fn list(names: &[String]) -> String {
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

fn missing(why: oxshmem::Error) -> String {
    format!("missing: {why}")
}
