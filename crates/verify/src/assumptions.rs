//! Tests of what the library assumes of hardware. `docs/hardware.md` gives the source for each.
//!
//! The matrix checks each call once. These race the hardware many times, in the ways in which it may
//! be weaker than it is thought to be.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use oxshmem::device::{Args, Grid, Module, Program, Stream};
use oxshmem::{Compare, DeviceKind, Pe, ReduceOp, Signal, Symmetric, World};
use strum::{Display, VariantArray};

use crate::programs::with_headers;
use crate::{Result, Verdict};

/// As in `assumptions.hip`.
const PAYLOAD: usize = 1024;
const LAST: u64 = 0x5555_5555_5555_5555;
const ROUNDS: usize = 256;
/// How long a put to a full GPU may take.
const PATIENCE: Duration = Duration::from_secs(10);

/// Something that hardware is taken to do, given the capabilities that were found.
#[derive(Clone, Copy, Display, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Assumption {
    /// No update of a word is lost, from whichever lane, context, host or PE it comes.
    AtomicsExcludeEachOther,
    /// A running kernel that sees a flag sees what was put before a fence.
    FenceOrdersPuts,
    /// It sees a signal's payload, though a whole workgroup has sent that.
    SignalFollowsPayload,
    /// It sees what its own get has fetched.
    GetIsWholeOnReturn,
    /// A stream's wait shows the payload of another stream's signal.
    StreamWaitShowsPayload,
    /// So it does when both are in graphs.
    GraphWaitShowsPayload,
    /// A word that a host puts never tears.
    WordsStayWhole,
    /// A host's atomic runs while streams wait for it.
    HostRunsBesideWaitingStreams,
    /// A put arrives while kernels fill the target's GPU, and wait by themselves.
    PutsReachAFullGpu,
}

/// A job's buffers and kernels for these tests.
pub struct Trial<'w> {
    world: &'w World,
    module: Module,
    streams: [Stream; 2],
    dest: Symmetric<'w, u64>,
    sources: Symmetric<'w, u64>,
    flag: Symmetric<'w, u64>,
    faults: Symmetric<'w, u64>,
}

impl<'w> Trial<'w> {
    /// All PEs call it. Headers in the folder `overrides` replace the shipped ones of the same path.
    pub fn new(world: &'w World, overrides: Option<&Path>) -> Result<Self> {
        let program = Program::new("assumptions.hip", include_str!("assumptions.hip"));
        let kernels =
            "update_all send_rounds watch_rounds fill expect_at_least get_rounds watch_word hog";
        let program = kernels.split(' ').fold(program, Program::kernel);
        Ok(Self {
            world,
            module: world.compile(&with_headers(program, overrides))?,
            streams: [world.device().create_stream()?, world.device().create_stream()?],
            dest: world.alloc(PAYLOAD)?,
            sources: world.alloc(ROUNDS * PAYLOAD)?,
            flag: world.alloc(2)?,
            faults: world.alloc(1)?,
        })
    }

    /// Tests it from each PE to the next, and to the one half way round. All PEs call it.
    pub fn test(&self, assumption: Assumption) -> Result<Verdict> {
        let world = self.world;
        if let Some(why) = self.obstacle(assumption) {
            return Ok(Verdict::Skipped(why.into()));
        }
        let mut distances = vec![1, (world.n_pes() / 2).max(1)];
        distances.dedup();
        self.faults.write(&[0])?;
        for distance in distances {
            self.dest.write(&[0; PAYLOAD])?;
            self.flag.write(&[0; 2])?;
            world.barrier()?;
            self.run(assumption, distance as isize)?;
            self.streams.iter().try_for_each(Stream::synchronize)?;
            world.barrier()?;
        }
        let mut faults = self.faults.to_vec()?;
        world.team().all_reduce_values(&mut faults, ReduceOp::Sum)?;
        Ok(match faults[0] {
            0 => Verdict::Passed,
            count => Verdict::Failed(format!("{count} wrong values were seen")),
        })
    }

    fn obstacle(&self, assumption: Assumption) -> Option<&'static str> {
        let engine = self.world.engine();
        match assumption {
            Assumption::AtomicsExcludeEachOther if engine.settings().max_contexts < 8 => {
                Some("it needs 8 contexts")
            }
            Assumption::PutsReachAFullGpu if engine.device().kind() == DeviceKind::Cpu => {
                Some("the CPU device is never full")
            }
            _ => None,
        }
    }

    /// # Safety
    /// `args` are the kernel's parameters.
    unsafe fn launch(
        &self,
        stream: usize,
        name: &str,
        threads: u32,
        args: impl Args,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and the buffers have the sizes that the kernels expect.
        Ok(unsafe {
            self.streams[stream].launch(&self.module.kernel(name)?, Grid::new(1, threads), args)
        }?)
    }

    fn run(&self, assumption: Assumption, distance: isize) -> Result<()> {
        let (world, word) = (self.world, self.flag.at(0));
        let (peer, sender) = (world.pe_after(distance), world.pe_after(-distance));
        let [dest, sources, flag, faults] =
            [&self.dest, &self.sources, &self.flag, &self.faults].map(|it| it.as_ptr());
        // SAFETY: each launch has its kernel's parameters.
        unsafe {
            match assumption {
                Assumption::AtomicsExcludeEachOther => {
                    const THREADS: u32 = 64;
                    let (n_pes, rounds) = (world.n_pes(), 64usize.div_ceil(world.n_pes()));
                    self.launch(0, "update_all", THREADS, (flag, rounds as i32))?;
                    for pe in (0..rounds).flat_map(|_| world.pes()) {
                        world.atomic_add(word, 1, pe)?;
                    }
                    self.streams[0].synchronize()?;
                    world.barrier()?;
                    let lost =
                        ((n_pes * rounds * (THREADS as usize + 1)) as u64).abs_diff(word.load()?);
                    self.faults.write(&[self.faults.at(0).load()? + lost])?;
                }
                Assumption::FenceOrdersPuts | Assumption::SignalFollowsPayload => {
                    let signals = matches!(assumption, Assumption::SignalFollowsPayload);
                    self.launch(
                        0,
                        "send_rounds",
                        256,
                        (dest, sources, flag, peer, ROUNDS, signals),
                    )?;
                    self.launch(1, "watch_rounds", 1, (dest, flag, sender, ROUNDS, faults))?;
                }
                Assumption::GetIsWholeOnReturn => {
                    self.sources.write(&Vec::from_iter(
                        (0..ROUNDS * PAYLOAD).map(|at| (at / PAYLOAD + 1) as u64),
                    ))?;
                    world.barrier()?;
                    self.launch(0, "get_rounds", 1, (dest, sources, peer, ROUNDS, faults))?;
                }
                Assumption::StreamWaitShowsPayload => self.queue_rounds(peer)?,
                Assumption::GraphWaitShowsPayload => {
                    self.streams[0].begin_capture()?;
                    self.queue_rounds(peer)?;
                    let graph = self.streams[0].end_capture()?;
                    graph.launch(&self.streams[0])?;
                    self.streams[0].synchronize()?;
                }
                Assumption::WordsStayWhole => {
                    self.launch(0, "watch_word", 1, (flag, faults))?;
                    let values = (0..ROUNDS as u64).map(|round| (round % 2).wrapping_sub(1));
                    for value in values.chain([LAST]) {
                        world.put(&self.flag.slice(..1), &[value], peer)?;
                        world.quiet()?;
                    }
                }
                Assumption::HostRunsBesideWaitingStreams => {
                    // With more, CUDA is known to hold up the host. See docs/hardware.md.
                    let count = if world.device().kind() == DeviceKind::Cuda { 1 } else { 8 };
                    let streams = (0..count).map(|_| world.device().create_stream());
                    let streams = streams.collect::<oxshmem::Result<Vec<_>>>()?;
                    streams
                        .iter()
                        .try_for_each(|it| world.on(it).wait_until(word, Compare::Ge, 1))?;
                    world.atomic_fetch_add(word, 1, peer)?;
                    streams.iter().try_for_each(Stream::synchronize)?;
                }
                Assumption::PutsReachAFullGpu => self.put_to_a_full_gpu()?,
            }
        }
        Ok(())
    }

    fn queue_rounds(&self, peer: Pe) -> Result<()> {
        let (on, source) = (self.world.on(&self.streams[0]), self.sources.slice(..PAYLOAD));
        for round in 1..=32u64 {
            // SAFETY: each launch has its kernel's parameters.
            unsafe {
                self.launch(0, "fill", 256, (source.as_ptr(), round))?;
                on.put_signal(&self.dest, &source, Signal::set(self.flag.at(0), round), peer)?;
                on.wait_until(self.flag.at(0), Compare::Ge, round)?;
                self.launch(
                    0,
                    "expect_at_least",
                    256,
                    (self.dest.as_ptr(), round, self.faults.as_ptr()),
                )?;
            }
        }
        Ok(())
    }

    /// The last PE fills its GPU, and PE 0 puts to it.
    fn put_to_a_full_gpu(&self) -> Result<()> {
        let (world, device) = (self.world, self.world.device());
        let (target, marks) = (Pe(world.n_pes() as u32 - 1), device.alloc_pinned(16)?);
        let [has_started, gives_up] = [0, 1].map(|at| marks.ptr().cast::<u64>().wrapping_add(at));
        // SAFETY: these are the kernel's parameters, and the marks are host memory that outlasts it.
        unsafe {
            marks.ptr().write_bytes(0, marks.len());
            if world.my_pe() == target {
                // Threads fill an NVIDIA GPU, and shared memory an AMD GPU too.
                let shared_bytes = if device.kind() == DeviceKind::Hip { 65536 } else { 0 };
                let grid = Grid::new(2 * device.compute_units(), 1024).shared_bytes(shared_bytes);
                let args = (self.flag.as_ptr(), has_started, self.faults.as_ptr());
                self.streams[0].launch(&self.module.kernel("hog")?, grid, args)?;
                while has_started.read_volatile() == 0 && !self.streams[0].is_idle()? {}
                sleep(Duration::from_millis(20));
            }
            world.team().sync()?;
            if world.my_pe() == Pe(0) {
                world.put(&self.flag.slice(..1), &[1], target)?;
            }
            let since = Instant::now();
            while !self.streams[0].is_idle()? {
                gives_up.write_volatile((since.elapsed() > PATIENCE).into());
                sleep(Duration::from_millis(1));
            }
        }
        Ok(())
    }
}
