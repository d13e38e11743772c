//! Mixed operations from several threads of 8 PEs, for `SOAK_SECONDS`, with every value checked.

use std::time::{Duration, Instant, SystemTime};
use std::{fs, thread};

use oxshmem::{Compare, Pe, ReduceOp, Result, Signal, Slice, Team, TeamRank, World};
use oxshmem_testing::{Backend, given, status_kib};
use rstest_reuse::apply;

use crate::every_backend;

const N_PES: usize = 8;
const THREADS: usize = 3;
const WORDS: usize = 8192;
/// What a PE's allocations may grow by after the first quarter of a long soak.
const SLACK_KIB: usize = 2048;
/// The same for its resident memory. The network backends' buffers are touched only by degrees.
const RESIDENT_SLACK_KIB: usize = 16 << 10;

/// What one thread of each PE shares with its fellows on the others.
struct Lane<'a> {
    world: &'a World,
    index: usize,
    team: Team<'a>,
    inbox: Slice<'a, u64>,
    result: Slice<'a, u64>,
    /// The signal, and a counter for each PE.
    words: Slice<'a, u64>,
    /// All threads of all PEs add to PE 0's.
    total: Slice<'a, u64>,
}

fn pattern(round: u64, pe: Pe, len: usize) -> Vec<u64> {
    (0..len as u64).map(|at| round << 24 | u64::from(pe.0) << 16 | at).collect()
}

/// What is left of this second, once `SOAK_BUSY_PERCENT` of it has passed.
fn rest() -> Duration {
    let passed = SystemTime::UNIX_EPOCH.elapsed().unwrap().subsec_millis();
    let is_busy = passed < 10 * given("SOAK_BUSY_PERCENT").unwrap_or(100);
    Duration::from_millis(if is_busy { 0 } else { (1000 - passed).into() })
}

impl Lane<'_> {
    /// Gives the number of the next round. All PEs draw alike from a round's dice.
    fn run(&self, first: u64, until: Instant) -> Result<u64> {
        for round in first.. {
            let mut dice = fastrand::Rng::with_seed(round * THREADS as u64 + self.index as u64);
            self.round(round, &mut dice)?;
            let mut votes = [Instant::now() >= until, !rest().is_zero()].map(u8::from);
            self.team.all_reduce_values(&mut votes, ReduceOp::Max)?;
            match votes {
                [1, _] => return Ok(round + 1),
                [_, 1] => thread::sleep(rest()),
                _ => {}
            }
        }
        unreachable!("the time runs out first")
    }

    fn round(&self, round: u64, dice: &mut fastrand::Rng) -> Result<()> {
        let (world, me, context) = (self.world, self.world.my_pe(), self.world.create_context()?);
        let (steps, most) = (dice.isize(1..N_PES as isize), WORDS >> dice.u32(..13));
        let (to, from, len) = (world.pe_after(steps), world.pe_after(-steps), dice.usize(1..=most));
        let (inbox, result) = (self.inbox.slice(..len), self.result.slice(..len));
        let (mine, signal) = (pattern(round, me, len), self.words.at(0));
        match dice.u8(..3) {
            0 => context.put_signal(&inbox, &mine, Signal::set(signal, round), to)?,
            1 => {
                context.put(&inbox, &mine, to)?;
                context.fence()?;
                context.atomic_add(signal, 1, to)?;
            }
            _ => {
                context.nbi(|nbi| nbi.put(&inbox, &mine, to))?;
                assert_eq!(context.atomic_swap(signal, round, to)?, round - 1);
            }
        }
        signal.wait_until(Compare::Eq, round)?;
        assert!(inbox.to_vec()? == pattern(round, from, len), "round {round}: a put is wrong");
        context.quiet()?;
        let mut back = vec![0; len];
        context.get(&mut back, &inbox, to)?;
        assert!(back == mine, "round {round}: a get is wrong");
        let own = self.words.at(1 + me.index());
        assert_eq!(context.atomic_fetch_add(own, 1, world.pe_after(1))?, round - 1);
        context.atomic_add(self.total.at(0), 1, Pe(0))?;
        context.quiet()?;

        let sent_to = |pe: usize| pattern(round, Pe((pe + N_PES - steps as usize) as u32 % 8), len);
        let wanted = if dice.bool() {
            let root = dice.usize(..N_PES);
            self.team.broadcast(&result, &inbox, TeamRank(root as u32))?;
            sent_to(root)
        } else {
            self.team.all_reduce(&result, &inbox, ReduceOp::Max)?;
            pattern(round, Pe(N_PES as u32 - 1), len)
        };
        assert!(result.to_vec()? == wanted, "round {round}: a collective is wrong");
        if self.index == 0 && dice.u8(..8) == 0 {
            self.use_the_world(&mine)?;
        }
        Ok(())
    }

    /// What only one thread may do: allocation and new teams, here with a stream.
    fn use_the_world(&self, mine: &[u64]) -> Result<()> {
        let (world, stream) = (self.world, self.world.device().create_stream()?);
        let (row, _column) = world.team().split_2d(4)?;
        let (source, dest) = (world.alloc::<u64>(mine.len())?, world.alloc::<u64>(mine.len())?);
        source.write(mine)?;
        world.on(&stream).put(&dest, &source, world.pe_after(1))?;
        stream.synchronize()?;
        row.sync()?;
        world.barrier()?;
        let theirs = pattern(mine[0] >> 24, world.pe_after(-1), mine.len());
        assert!(dest.to_vec()? == theirs, "a stream's put is wrong");
        source.free().and(dest.free())
    }
}

/// KiB that are allocated, KiB of private memory that are resident, and open descriptors.
fn usage() -> [usize; 3] {
    // SAFETY: it has no preconditions.
    let heap = unsafe { libc::mallinfo2() };
    let resident = status_kib("RssAnon");
    [(heap.uordblks + heap.hblkhd) >> 10, resident, fs::read_dir("/proc/self/fd").unwrap().count()]
}

#[apply(every_backend)]
fn threads_of_8_pes_see_no_wrong_value_and_memory_stays_flat(backend: Backend) {
    let time = Duration::from_secs(given("SOAK_SECONDS").unwrap_or(1));
    let slack = if time < Duration::from_secs(60) { RESIDENT_SLACK_KIB } else { SLACK_KIB };
    backend.for_longer(time).run(N_PES, |world| {
        let (all, total) = (world.alloc::<u64>(THREADS * 3 * WORDS)?, world.alloc::<u64>(1)?);
        let lane = |index| {
            let part =
                |at: usize| all.slice((3 * index + at) * WORDS..(3 * index + at + 1) * WORDS);
            let team = world.team().split_strided(TeamRank(0), 1, N_PES)?.expect("all are in it");
            let (inbox, result, words) = (part(0), part(1), part(2));
            Ok(Lane { world, index, team, inbox, result, words, total: total.slice(..) })
        };
        let lanes: Vec<_> = (0..THREADS).map(lane).collect::<Result<_>>()?;
        lanes[0].use_the_world(&pattern(0, world.my_pe(), 1))?;
        let (mut rounds, mut usages) = ([1; THREADS], Vec::new());
        for _quarter in 0..4 {
            let until = Instant::now() + time / 4;
            thread::scope(|scope| {
                for (lane, round) in lanes.iter().zip(&mut rounds) {
                    // A panic would leave the other threads waiting.
                    scope.spawn(move || {
                        let run = std::panic::AssertUnwindSafe(|| lane.run(*round, until).unwrap());
                        *round = std::panic::catch_unwind(run).unwrap_or_else(|_| world.exit(1));
                    });
                }
            });
            usages.push(usage());
        }
        world.barrier()?;
        let rounds = rounds.iter().map(|next| next - 1).sum::<u64>() * N_PES as u64;
        assert_eq!(world.atomic_fetch(total.at(0), Pe(0))?, rounds);
        let test = thread::current();
        let test = test.name().and_then(|name| name.rsplit("::").next()).unwrap();
        println!(
            "{test}, {}: {rounds} rounds in all; [KiB allocated, resident, descriptors]: {usages:?}",
            world.my_pe()
        );
        let growth = [0, 1, 2].map(|at| usages[3][at].saturating_sub(usages[0][at]));
        assert!(growth[0] <= slack && growth[1] <= RESIDENT_SLACK_KIB && growth[2] == 0);
        Ok(())
    });
}
