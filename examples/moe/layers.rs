//! Queues all layers on one stream. The host waits only at the end.

use std::error::Error;
use std::time::{Duration, Instant};

use oxshmem::device::{Grid, Program};
use oxshmem::{DeviceKind, Pod, Result, Symmetric, World, bf16};

use crate::model::{Batch, Shape};

const SEND: i32 = 1;
const RECEIVE: i32 = 2;

/// As `moe.hip` lays it out.
#[derive(Clone, Copy)]
#[repr(C)]
struct Buffer {
    arrays: [*mut u8; 5],
    shape: [i32; 4],
}

fn upload<'w, T: Pod>(world: &'w World, values: &[T]) -> Result<Symmetric<'w, T>> {
    let array = world.alloc(values.len())?;
    array.write(values).map(|()| array)
}

/// Each batch's tokens after all passes, and the time that those took.
pub type Outcome = ([Vec<bf16>; 2], Duration);

pub fn run(
    world: &World,
    shape: Shape,
    batches: &[Batch; 2],
    in_graph: bool,
) -> Result<Outcome, Box<dyn Error>> {
    let (Shape { tokens, hidden, top_k, .. }, n_pes) = (shape, world.n_pes());
    if hidden % 8 != 0 {
        return Err(format!("the hidden size is {hidden}: give a multiple of 8").into());
    }
    let (block, local_experts) = (tokens * top_k, shape.experts.div_ceil(n_pes));

    // Each batch has a buffer of its own, so the two can be on their way at once.
    let rows = n_pes * block * hidden * size_of::<bf16>();
    let sizes = [rows, rows, n_pes * local_experts * 4, block * 4, 3 * 8];
    let (mut lanes, mut memory) = (Vec::new(), Vec::new());
    for Batch { tokens: x, choices, weights } in batches {
        let arrays = sizes.into_iter().map(|it| world.alloc(it)).collect::<Result<Vec<_>>>()?;
        let buffer = Buffer {
            arrays: std::array::from_fn(|i| arrays[i].as_ptr()),
            shape: [tokens, top_k, hidden / 8, local_experts].map(|it| it as i32),
        };
        lanes.push((buffer, upload(world, x)?, upload(world, choices)?, upload(world, weights)?));
        memory.push(arrays);
    }

    let program = Program::new("moe.hip", include_str!("moe.hip"));
    let module = world.compile(&program.kernel("dispatch").kernel("experts").kernel("combine"))?;
    let (dispatch, combine) = (module.kernel("dispatch")?, module.kernel("combine")?);
    let (experts, device) = (module.kernel("experts")?, world.device());
    let grid = match device.kind() {
        DeviceKind::Cpu => Grid::new(2, device.wave_width()),
        // Waiting workgroups must leave room for the GPU's other PEs, and an exact fit is too tight.
        _ if device.shares_at_once() => {
            Grid::new((device.compute_units() / n_pes as u32).max(1), 512)
        }
        _ => Grid::new(device.compute_units(), 512),
    };

    let stream = device.create_stream()?;
    // SAFETY: these are the kernels' parameters, and all arrays have the buffer's shape.
    let queue_layer = |layer: usize| unsafe {
        let (first, tokens) = (layer * block, tokens as i32);
        for (buffer, x, choices, _) in &lanes {
            let args = (*buffer, x.as_ptr(), choices.at(first).as_ptr(), tokens, SEND);
            stream.launch(&dispatch, grid, args)?;
        }
        for (buffer, ..) in &lanes {
            stream.launch(&dispatch, Grid::new(1, 1), (*buffer, 0usize, 0usize, 0, RECEIVE))?;
            stream.launch(&experts, grid, (*buffer,))?;
            stream.launch(&combine, grid, (*buffer, 0usize, buffer.arrays[0], 0usize, 0, SEND))?;
        }
        lanes.iter().try_for_each(|(buffer, x, _, weights)| {
            let args = (*buffer, x.as_ptr(), 0usize, weights.at(first).as_ptr(), tokens, RECEIVE);
            stream.launch(&combine, grid, args)
        })
    };
    let queue_pass = || (0..shape.layers).try_for_each(queue_layer);
    let mut graph = None;
    if in_graph {
        stream.begin_capture()?;
        queue_pass()?;
        graph = Some(stream.end_capture()?);
    }

    let start = Instant::now();
    for _ in 0..shape.passes {
        // SAFETY: the arrays outlive the stream's work.
        graph.as_ref().map_or_else(queue_pass, |graph| unsafe { graph.launch(&stream) })?;
    }
    stream.synchronize()?;
    let elapsed = start.elapsed();
    Ok(([lanes[0].1.to_vec()?, lanes[1].1.to_vec()?], elapsed))
}
