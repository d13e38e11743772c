//! `oxshmem info`.

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use oxshmem::{BackendKind, Settings};
use oxshmem_engine::backend::readiness;
use strum::VariantArray;

use crate::program::Outcome;

pub fn show() -> Outcome {
    // A bad setting is reported last, after the table that says what it could be.
    let given = Settings::from_env();
    let settings = given.clone().unwrap_or_default();
    let mut out = io::stdout().lock();
    writeln!(out, "oxshmem {}\n\nBackends", env!("CARGO_PKG_VERSION"))?;
    for &kind in BackendKind::VARIANTS {
        let ready = |how: Option<_>| how.map_or("ready".into(), |how| format!("ready: {how}"));
        let state = readiness(kind, &settings).map_or_else(missing, ready);
        writeln!(out, "  {kind:<5} {state}")?;
    }
    writeln!(out, "\nDevices")?;
    for (kind, gpus) in oxshmem_device::probe(&settings) {
        writeln!(out, "  {kind:<5} {}", gpus.map_or_else(missing, |gpus| gpus.join(", ")))?;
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

fn missing(why: oxshmem::Error) -> String {
    format!("missing: {why}")
}
