//! `oxshmem info`.

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use oxshmem::front::{device, probe};
use oxshmem::{BackendKind, Settings};
use strum::VariantArray;

use crate::Outcome;

pub fn show() -> Outcome {
    // A bad setting is reported last, after the table that says what it could be.
    let given = Settings::from_env();
    let settings = given.clone().unwrap_or_default();
    let mut out = io::stdout().lock();
    writeln!(out, "oxshmem {}\n\nBackends", env!("CARGO_PKG_VERSION"))?;
    for &kind in BackendKind::VARIANTS {
        let state =
            probe(kind, &settings).and_then(|()| ready(kind, &settings)).unwrap_or_else(missing);
        writeln!(out, "  {kind:<5} {state}")?;
    }
    writeln!(out, "\nDevices")?;
    for (kind, cards) in device::probe(&settings) {
        writeln!(out, "  {kind:<5} {}", cards.map_or_else(missing, |cards| cards.join(", ")))?;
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
    given?;
    Ok(ExitCode::SUCCESS)
}

fn ready(kind: BackendKind, _settings: &Settings) -> oxshmem::Result<String> {
    match kind {
        #[cfg(feature = "gda")]
        BackendKind::Gda => Ok(format!("ready: {}", oxshmem::front::gda::describe(_settings)?)),
        #[cfg(feature = "ro")]
        BackendKind::Ro => {
            let present = device::probe(_settings).into_iter().find(|(_, cards)| cards.is_ok());
            let device = _settings.device.or(present.map(|(kind, _)| kind));
            let device = device.unwrap_or(oxshmem::DeviceKind::Cpu);
            Ok(format!("ready: {}", oxshmem::front::ro::describe(device, _settings)?))
        }
        _ => Ok("ready".into()),
    }
}

fn missing(why: oxshmem::Error) -> String {
    format!("missing: {why}")
}
