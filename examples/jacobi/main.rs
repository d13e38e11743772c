//! Solves Laplace's equation by Jacobi iteration, with kernels that exchange their own halo rows.

mod solver;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::BufWriter;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Parser, value_parser};
use oxshmem::{Launch, PeResult, World};

/// Relaxes a square grid that starts at 0. The boundary above it is 1, and the other three are 0.
#[derive(Parser)]
struct Options {
    /// How many PEs to start. Under a launcher, its PEs are used.
    #[arg(long, default_value_t = 2)]
    pes: usize,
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

fn main() -> ExitCode {
    let options = Options::parse();
    let mut launch = Launch::new(options.pes);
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
    let &Options { size, iterations, .. } = options;
    let Some(solution) = solver::solve(world, solver::SOURCE, size as usize, iterations)? else {
        return Ok(());
    };
    let sum: f64 = solution.cells.iter().sum();
    let microseconds = solution.elapsed.as_secs_f64() * 1e6 / iterations.max(1) as f64;
    println!("device {:?}, backend {}, PEs {}", world.device(), world.backend(), world.n_pes());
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
