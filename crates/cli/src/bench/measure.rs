//! Times a case on the PEs of a job, and checks what it moved.
//!
//! In a test between two PEs, PE 0 acts on a target, and any others wait.

use std::time::{Duration, Instant};

use oxshmem::device::{Grid, Kernel, Program, Stream};
use oxshmem::{Compare, Pe, ReduceOp, Slice, Symmetric, TeamRank, World};
use oxshmem_core::{Segment, Transport};
use oxshmem_engine::backend::Connected;

use super::cases::Case;
use super::cases::Test::{self, *};
use super::report::{Measurement, Shape};
use crate::program::Result;

/// Rounds are added until a sample lasts this long.
const SAMPLE_TIME: Duration = Duration::from_millis(4);
const SAMPLES: usize = 5;
const KERNELS: [Test; 7] = [Put, Get, Waveput, Waveget, Wgput, Wgget, Alltoall];

/// Room for the source, the destination and a word.
pub fn heap_bytes(case: &Case) -> usize {
    2 * case.volume + (1 << 20)
}

/// Never zero, so that a cleared destination fails the check.
fn pattern(pe: Pe, at: usize) -> u8 {
    ((at + (pe.index() << 40)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8 | 1
}

struct Harness<'w> {
    world: &'w World,
    case: &'w Case,
    target: Pe,
    stream: Stream,
    kernel: Option<Kernel>,
    dest: Symmetric<'w, u8>,
    source: Symmetric<'w, u8>,
    counter: Symmetric<'w, u64>,
}

pub fn case(world: &World, case: &Case, target: Pe) -> Result<Vec<Measurement>> {
    let compile = || -> Result<Kernel> {
        let program = Program::new("bench.hip", include_str!("kernels.hip"));
        let program = KERNELS.map(<&str>::from).into_iter().fold(program, Program::kernel);
        Ok(world.compile(&program)?.kernel(case.test.into())?)
    };
    let len = case.volume.max(8);
    let harness = Harness {
        world,
        case,
        target,
        stream: world.device().create_stream()?,
        kernel: KERNELS.contains(&case.test).then(compile).transpose()?,
        dest: world.alloc(len)?,
        source: world.alloc(len)?,
        counter: world.alloc(1)?,
    };
    harness.source.write(&(0..len).map(|at| pattern(world.my_pe(), at)).collect::<Vec<_>>())?;
    let messages = case.messages(world.n_pes(), world.device().wave_width());
    let (&Case { test, workgroups, threads, .. }, backend) = (case, world.backend());
    let caveat = emulation(world, target)?
        .map(|what| format!("{backend} ran on {what}, so its times are no measure of a network"));
    let measure = |bytes| {
        Ok(Measurement {
            backend: backend.to_string(),
            device: format!("{:?}", world.device()),
            caveat: caveat.clone(),
            shape: Shape { test: test.to_string(), pes: world.n_pes(), workgroups, threads },
            bytes,
            messages,
            nanoseconds: harness.time(bytes, bytes * messages)?,
        })
    };
    case.sizes(messages).into_iter().map(measure).collect()
}

/// What emulates the backend's network, if anything does.
fn emulation(world: &World, target: Pe) -> Result<Option<&'static str>> {
    let transport = world.engine().runtime().transport();
    let is_mapped = |pe| pe != world.my_pe() && transport.mapping(pe, Segment::HEAP).is_some();
    // Only tests between two PEs have another target than PE 1.
    let matters = |pe| target == Pe(1) || (world.my_pe(), pe) == (Pe(0), target);
    let maps_a_peer = world.pes().any(|pe| matters(pe) && is_mapped(pe));
    let mut maps_a_peer =
        [u8::from(world.engine().backend().capabilities.spans_nodes && maps_a_peer)];
    world.team().all_reduce_values(&mut maps_a_peer, ReduceOp::Max)?;
    let shared = "shared memory within each machine (ROCSHMEM_DISABLE_MIXED_IPC=0)";
    Ok((maps_a_peer == [1]).then_some(shared).or(transport.description().emulation))
}

impl Harness<'_> {
    /// The median nanoseconds of a round in which each message has `bytes`, and all have `volume`.
    fn time(&self, bytes: usize, volume: usize) -> Result<f64> {
        let (dest, source) = (self.dest.slice(..volume), self.source.slice(..volume));
        dest.write(&vec![0; volume])?;
        self.counter.write(&[0])?;
        let (mut rounds, mut done, mut samples) = (1, 0, Vec::new());
        while samples.len() < SAMPLES {
            self.world.barrier()?;
            let start = Instant::now();
            self.run(&dest, &source, bytes, done + 1..=done + rounds)?;
            self.stream.synchronize()?;
            let mut slowest = [start.elapsed().as_secs_f64()];
            self.world.team().all_reduce_values(&mut slowest, ReduceOp::Max)?;
            let warm = done > 0;
            done += rounds;
            if slowest[0] < SAMPLE_TIME.as_secs_f64() && samples.is_empty() {
                rounds *= 4;
            } else if warm {
                samples.push(slowest[0] * 1e9 / rounds as f64);
            }
        }
        self.world.barrier()?;
        if !self.is_right(&dest.to_vec()?, bytes, done)? {
            let (test, me) = (self.case.test, self.world.my_pe());
            return Err(format!("{test} of {bytes} bytes left wrong data on {me}").into());
        }
        samples.sort_by(f64::total_cmp);
        let hops = if self.case.test == HostPingPong { 2.0 } else { 1.0 };
        Ok(samples[SAMPLES / 2] / hops)
    }

    fn run(
        &self,
        dest: &Slice<u8>,
        source: &Slice<u8>,
        bytes: usize,
        mut rounds: std::ops::RangeInclusive<u64>,
    ) -> oxshmem::Result<()> {
        let (world, team, on) = (self.world, self.world.team(), self.world.on(&self.stream));
        let (me, counter) = (world.my_pe(), self.counter.at(0));
        match self.case.test {
            HostBarrier => rounds.try_for_each(|_| world.barrier()),
            HostBroadcast => rounds.try_for_each(|_| team.broadcast(dest, source, TeamRank(0))),
            HostAllToAll => rounds.try_for_each(|_| team.all_to_all(dest, source)),
            HostAllReduce => rounds.try_for_each(|_| team.all_reduce(dest, source, ReduceOp::Sum)),
            StreamBarrier => rounds.try_for_each(|_| on.barrier(&team)),
            Alltoall => self.launch(bytes, rounds.count()),
            HostPingPong if me == self.target => rounds.try_for_each(|round| {
                counter.wait_until(Compare::Eq, round)?;
                world.atomic_set(counter, round, Pe(0))
            }),
            _ if me != Pe(0) => Ok(()),
            HostPingPong => rounds.try_for_each(|round| {
                world.atomic_set(counter, round, self.target)?;
                counter.wait_until(Compare::Eq, round).map(drop)
            }),
            HostPut => {
                rounds.try_for_each(|_| world.put(dest, source, self.target).and(world.quiet()))
            }
            HostPutNbi => {
                world.nbi(|nbi| rounds.try_for_each(|_| nbi.put(dest, source, self.target)))
            }
            HostGet => rounds.try_for_each(|_| world.get(dest, source, self.target)),
            HostFetchAdd => {
                rounds.try_for_each(|_| world.atomic_fetch_add(counter, 1, self.target).map(drop))
            }
            StreamPut => rounds.try_for_each(|_| on.put(dest, source, self.target)),
            Put | Get | Waveput | Waveget | Wgput | Wgget => self.launch(bytes, rounds.count()),
        }
    }

    fn launch(&self, bytes: usize, rounds: usize) -> oxshmem::Result<()> {
        let kernel = self.kernel.as_ref().expect("a kernel's test has compiled it");
        let args = (self.dest.as_ptr(), self.source.as_ptr(), bytes, rounds, self.target);
        // SAFETY: these are each kernel's parameters, and its messages fit the buffers.
        unsafe {
            self.stream.launch(kernel, Grid::new(self.case.workgroups, self.case.threads), args)
        }
    }

    fn is_right(&self, found: &[u8], bytes: usize, rounds: u64) -> Result<bool> {
        let (world, me) = (self.world, self.world.my_pe());
        let holds =
            |wanted: &dyn Fn(usize) -> u8| (0..).zip(found).all(|(at, &it)| it == wanted(at));
        Ok(match self.case.test {
            HostBarrier | StreamBarrier => true,
            HostFetchAdd | HostPingPong => {
                me != self.target || self.counter.at(0).load()? == rounds
            }
            HostPut | HostPutNbi | StreamPut | Put | Waveput | Wgput => {
                me != self.target || holds(&|at| pattern(Pe(0), at))
            }
            HostGet | Get | Waveget | Wgget => me != Pe(0) || holds(&|at| pattern(self.target, at)),
            HostBroadcast => holds(&|at| pattern(Pe(0), at)),
            HostAllReduce => {
                holds(&|at| world.pes().map(|pe| pattern(pe, at)).fold(0, u8::wrapping_add))
            }
            HostAllToAll | Alltoall => {
                holds(&|at| pattern(Pe((at / bytes) as u32), me.index() * bytes + at % bytes))
            }
        })
    }
}
