//! Runs the layers of a mixture of experts, whose tokens travel by kernels' own puts and signals.

mod layers;
mod model;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use clap::Parser;
use oxshmem::{PeResult, World};

use crate::model::{Batch, Shape};

/// Passes two batches of tokens through layers of experts, and checks them against one process's answer.
#[derive(Parser)]
struct Options {
    /// How many PEs to start. Under a launcher, its PEs are used.
    #[arg(long, default_value_t = 2)]
    pes: usize,
    #[command(flatten)]
    shape: Shape,
    /// Captures the layers in a graph, and launches that.
    #[arg(long)]
    graph: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    match oxshmem::launch(options.pes, |world| run_and_check(world, &options)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("moe: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run_and_check(world: &World, &Options { shape, graph, .. }: &Options) -> PeResult {
    let me = world.my_pe();
    let batches = [0, 1].map(|batch| Batch::random(shape, u64::from(2 * me.0 + batch)));
    let (outputs, elapsed) = layers::run(world, shape, &batches, graph)?;
    if outputs != batches.map(|batch| batch.serial(shape)) {
        return Err("the tokens differ from the serial answer".into());
    }
    let each = elapsed / (2 * shape.layers * shape.passes) as u32;
    println!("{me}: right; dispatch, experts and combine take {each:.1?} on {:?}", world.device());
    Ok(())
}
