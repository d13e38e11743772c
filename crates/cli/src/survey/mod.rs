//! The first part of `oxshmem verify --report`: a job that describes itself, tests the assumptions about
//! hardware, and measures a few speeds.

mod file;

use std::io::{self, Write};
use std::path::Path;

use file::Speeds;
pub use file::{Entry, Survey};
use oxshmem::{BackendKind, Pe, Settings, World};
use oxshmem_boot::Launcher;
use oxshmem_verify::{Assumption, Options, Trial, Verdict, with_time_limit};
use strum::VariantArray;

use crate::program::Result;
use crate::{bench, info, topology};

/// Runs `job`, whose PEs [take part](take_part), on this machine.
pub fn start(job: Launcher, path: &Path, settings: &Settings) -> Result<Survey> {
    Survey::new(path).write(Some("start-up".into()))?;
    let outcome = job.run(settings)?.into_result();
    let mut survey = Survey::read(path)?;
    if let Err(why) = outcome {
        writeln!(io::stdout(), "FAIL {why}")?;
        survey.fail_unfinished();
    }
    let states =
        BackendKind::VARIANTS.iter().map(|&it| (it.to_string(), info::backend_state(it, settings)));
    survey.backends.extend(states);
    Ok(survey)
}

/// A PE's part. Only PE 0 writes the file, and gets its contents.
pub fn take_part(path: &Path, options: &Options) -> Result<Option<Survey>> {
    let world = World::init()?;
    let mut survey = (world.my_pe() == Pe(0)).then(|| Survey::new(path));
    let mut step = |name: String, work: &mut dyn FnMut(&mut Survey) -> Result<()>| {
        survey.as_mut().map_or(Ok(()), |it| it.write(Some(name.clone())))?;
        with_time_limit(name, options.time_limit, || {
            work(survey.as_mut().unwrap_or(&mut Survey::default()))
        })
    };

    let mut trial = None;
    step("start-up".into(), &mut |survey| {
        survey.pes = topology::gather(&world)?;
        let state = info::backend_state(world.backend(), world.engine().settings());
        survey.backends.insert(world.backend().to_string(), state);
        Trial::new(&world, options.headers.as_deref()).map(|it| trial = Some(it))
    })?;
    let trial = trial.expect("the step has made it");
    for &assumption in Assumption::VARIANTS {
        step(assumption.to_string(), &mut |survey| {
            let verdict = trial.test(assumption)?;
            survey.assumptions.push(Entry::new(assumption, &verdict));
            let line = match verdict {
                Verdict::Passed => format!("pass {assumption}"),
                Verdict::Skipped(why) => format!("skip {assumption}: {why}"),
                Verdict::Failed(why) => format!("FAIL {assumption}: {why}"),
            };
            if world.my_pe() == Pe(0) {
                writeln!(io::stdout(), "{line}")?;
            }
            Ok(())
        })?;
    }
    drop(trial);

    // PE 1 is mostly of the same machine, and the last of another.
    let mut targets =
        Vec::from_iter([1, world.n_pes() as u32 - 1].into_iter().filter(|_| world.n_pes() > 1));
    targets.dedup();
    for to_pe in targets {
        step("speeds".into(), &mut |survey| {
            bench::sample(&world, Pe(to_pe))
                .map(|results| survey.speeds.push(Speeds { to_pe, results }))
        })?;
    }
    step("finalize".into(), &mut |_| Ok(()))?;
    world.finalize()?;
    Ok(survey)
}
