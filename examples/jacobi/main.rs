//! Solves Laplace's equation by Jacobi iteration, with kernels that exchange their own halos.

mod solver;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{ArgAction, Parser, value_parser};
use oxshmem::{Launch, PeResult, World};

/// Relaxes a square grid that starts at 0. The boundary above it is 1, and the other three are 0.
#[derive(Parser)]
struct Options {
    /// How many PEs to start. Under a launcher, its PEs are used.
    #[arg(long, default_value_t = 2)]
    pes: usize,
    /// Splits the grid over X PEs across and Y down, in place of rows alone.
    #[arg(long, num_args = 2, value_names = ["X", "Y"], conflicts_with = "pes",
          action = ArgAction::Set, value_parser = value_parser!(u16).range(1..))]
    grid: Option<Vec<u16>>,
    /// Makes all iterations in one kernel.
    #[arg(long)]
    persistent: bool,
    /// The cells along each side.
    #[arg(long, default_value_t = 512, value_parser = value_parser!(u32).range(1..=1 << 20))]
    size: u32,
    /// How many times every cell is set to the mean of its four neighbours.
    #[arg(long, default_value_t = 1000)]
    iterations: u64,
    /// How PEs reach each other: ipc, gda, ro or sim.
    #[arg(long)]
    backend: Option<String>,
    /// Where kernels run: cuda, hip or cpu.
    #[arg(long)]
    device: Option<String>,
    /// Draws the result.
    #[arg(long, value_name = "FILE.png")]
    image: Option<PathBuf>,
}

impl Options {
    fn pes_of_grid(&self) -> Option<usize> {
        Some(self.grid.as_ref()?.iter().map(|&side| usize::from(side)).product())
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    let mut launch = Launch::new(options.pes_of_grid().unwrap_or(options.pes));
    if let Some(backend) = &options.backend {
        launch = launch.env("ROCSHMEM_BACKEND", backend);
    }
    if let Some(device) = &options.device {
        launch = launch.env("OXSHMEM_DEVICE", device);
    }
    match launch.run(|world| solve_and_report(world, &options)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("jacobi: {error}");
            ExitCode::FAILURE
        }
    }
}

fn solve_and_report(world: &World, options: &Options) -> PeResult {
    let (&Options { size, iterations, persistent, .. }, n_pes) = (options, world.n_pes());
    if let Some(wanted) = options.pes_of_grid().filter(|&wanted| wanted != n_pes) {
        return Err(format!("--grid needs {wanted} PEs, and the launcher started {n_pes}").into());
    }
    let across = options.grid.as_ref().map_or(1, |sides| sides[0].into());
    let problem = solver::Problem { size: size as usize, iterations, across, persistent };
    let Some(solution) = solver::solve(world, solver::SOURCE, problem)? else {
        return Ok(());
    };
    let sum: f64 = solution.cells.iter().sum();
    let microseconds = solution.elapsed.as_secs_f64() * 1e6 / iterations.max(1) as f64;
    println!("device {:?}, backend {}, PEs {n_pes}", world.device(), world.backend());
    println!("grid {size}x{size}, iterations {iterations}");
    println!("time per iteration {microseconds:.2} us");
    println!("residual {:.6e}", solution.residual);
    let whole_digits = sum.log10().floor().max(-1.0) + 1.0;
    println!("sum {sum:.*}", 17 - whole_digits as usize);
    if let Some(path) = &options.image {
        draw(path, size, &solution.cells)
            .map_err(|cause| format!("cannot write {}: {cause}", path.display()))?;
    }
    Ok(())
}

fn draw(path: &Path, size: u32, cells: &[f64]) -> Result<(), png::EncodingError> {
    // The root brings out the faint edge of the heat.
    let colour = |cell: &f64| colorous::INFERNO.eval_continuous(cell.sqrt()).into_array();
    let mut encoder = png::Encoder::new(BufWriter::new(File::create(path)?), size, size);
    encoder.set_color(png::ColorType::Rgb);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&cells.iter().flat_map(colour).collect::<Vec<_>>())?;
    writer.finish()
}
