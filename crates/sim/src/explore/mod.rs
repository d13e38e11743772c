//! Runs a small program over and over in one thread, under every schedule or under chosen ones.

mod fiber;
mod report;
mod run;
mod schedule;
mod spin;
mod trace;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use corosensei::stack::DefaultStack;
use fastrand::Rng;
use fiber::Fiber;
use oxshmem_core::{Offset, Pe, error};
pub use report::{Failure, FailureKind, Outcomes, Story};
use run::Run;
pub use schedule::Schedule;
use schedule::{Collectives, Rules};

use crate::{Memory, Names, Sim};

const STACK_BYTES: usize = 2 << 20;
/// The most moves of a run.
const MAX_MOVES: usize = 1 << 20;
/// The most times that a PE gets one answer before it is taken to be polling.
const MAX_SPINS: usize = 64;

/// Which runs are made.
#[derive(Clone, Debug)]
pub enum Search {
    /// Enough to reach every state, if that is no more than `max_runs`.
    #[allow(missing_docs)]
    Exhaustive { max_runs: usize },
    /// One for each seed.
    Seeds(Range<u64>),
    /// The one that is given.
    Replay(Schedule),
}

thread_local! {
    /// Those of the run that this thread is making.
    static NAMES: RefCell<Option<Names>> = const { RefCell::new(None) };
}

/// Makes stories call the `count` elements of `element_bytes` at `start` by `name`.
pub fn name(name: &str, start: Offset, element_bytes: usize, count: usize) {
    NAMES.with_borrow_mut(|names| {
        names.iter_mut().for_each(|it| it.add(name, start, element_bytes, count))
    });
}

/// Runs `program` as each PE of `memory`, and gathers the outcomes.
///
/// # Safety
/// Nothing else uses the memory meanwhile.
pub unsafe fn explore<R: Ord>(
    memory: &Memory,
    search: &Search,
    program: impl Fn(Sim) -> Result<R, String>,
) -> Result<Outcomes<R>, Failure> {
    let stacks = (0..memory.n_pes()).map(|_| DefaultStack::new(STACK_BYTES));
    let stacks = stacks.collect::<Result<_, _>>();
    let stacks = stacks.map_err(|why| error!(OutOfMemory, "no room for a PE's stack: {why}"))?;
    let outcomes = Outcomes { stories: BTreeMap::new(), runs: 0 };
    let mut runner = Runner { memory, stacks, program, outcomes };
    match search {
        Search::Exhaustive { max_runs } => runner.exhaust(*max_runs)?,
        Search::Seeds(seeds) => seeds.clone().try_for_each(|seed| runner.run_seed(seed))?,
        Search::Replay(schedule) => runner.replay(schedule)?,
    }
    Ok(runner.outcomes)
}

struct Runner<'a, P, R> {
    memory: &'a Memory,
    stacks: Vec<DefaultStack>,
    program: P,
    outcomes: Outcomes<R>,
}

impl<R: Ord, P: Fn(Sim) -> Result<R, String>> Runner<'_, P, R> {
    /// Depth first. History a state that it has seen, a run only goes on to its end.
    fn exhaust(&mut self, max_runs: usize) -> Result<(), Failure> {
        let mut rules = Rules { collectives: Collectives::Trusted, spins: 2 };
        let mut seen = HashSet::new();
        // For each choice of the run: the move taken, and how many there were.
        let mut path: Vec<(usize, usize)> = Vec::new();
        while self.outcomes.runs < max_runs {
            let (mut depth, mut is_new) = (0, true);
            let has_misjudged = self.run(rules, |run, moves| {
                if depth == path.len() {
                    is_new = is_new && seen.insert(run.state());
                    if !is_new {
                        return Some(moves - 1);
                    }
                    path.push((0, moves));
                }
                depth += 1;
                Some(path[depth - 1]).filter(|it| it.1 == moves).map(|it| it.0)
            })?;
            if depth < path.len() {
                return Err(diverged());
            }
            if has_misjudged && rules.spins == MAX_SPINS {
                let message = format!(
                    "a PE reads one value {MAX_SPINS} times or more, and then gives up: have it wait \
                     instead, or explore it by seeds"
                );
                return Err(Failure::new(FailureKind::TooLarge, message));
            } else if has_misjudged {
                (seen, path, rules.spins) = (HashSet::new(), Vec::new(), 2 * rules.spins);
                continue;
            }
            while path.pop_if(|(taken, moves)| *taken + 1 == *moves).is_some() {}
            let Some((taken, _)) = path.last_mut() else { return Ok(()) };
            *taken += 1;
        }
        let message = format!(
            "{max_runs} runs do not exhaust the program: make it smaller, allow more runs, or \
             explore it by seeds"
        );
        Err(Failure::new(FailureKind::TooLarge, message))
    }

    /// The seed also says how much PEs are favoured over the network.
    fn run_seed(&mut self, seed: u64) -> Result<(), Failure> {
        let mut rng = Rng::with_seed(seed);
        let laziness = 1 << rng.usize(1..5);
        let rules = Rules { collectives: Collectives::Tested, spins: MAX_SPINS };
        self.run(rules, |run, moves| {
            let movers = run.movers().count();
            let lands = movers == 0 || movers < moves && rng.usize(..laziness) == 0;
            Some(rng.usize(if lands { movers..moves } else { 0..movers }))
        })?;
        Ok(())
    }

    fn replay(&mut self, schedule: &Schedule) -> Result<(), Failure> {
        let (made_for, n_pes) = (schedule.n_pes, self.memory.n_pes());
        if made_for != n_pes {
            Err(error!(
                BadArgument,
                "the schedule is of {made_for} PEs: do not replay it on {n_pes}"
            ))?;
        }
        let mut choices = schedule.choices.iter().copied();
        self.run(schedule.rules, |_, moves| choices.next().filter(|&it| it < moves))?;
        choices.next().map_or(Ok(()), |_| Err(diverged()))
    }

    /// Makes one run, and asks `choose` wherever there is more than one move. It says whether a PE
    /// was wrongly taken to be polling.
    fn run(
        &mut self,
        rules: Rules,
        mut choose: impl FnMut(&Run<R>, usize) -> Option<usize>,
    ) -> Result<bool, Failure> {
        let Self { memory, stacks, program, outcomes } = self;
        // SAFETY: the last run's PEs have ended, and `explore`'s caller leaves the memory to it.
        unsafe { memory.clear() };
        NAMES.set(Some(Names::default()));
        outcomes.runs += 1;
        let fiber = |(pe, stack)| Fiber::new(stack, Pe(pe), memory, &*program);
        let mut run = Run::new(memory, (0..).zip(stacks).map(fiber).collect(), rules);
        let mut schedule = Schedule { n_pes: memory.n_pes(), rules, choices: Vec::new() };
        let mut play = || {
            for _ in 0..MAX_MOVES {
                match run.settle()? {
                    0 => return Ok(()),
                    1 => run.make_move(0),
                    moves => {
                        let choice = choose(&run, moves).ok_or_else(diverged)?;
                        schedule.choices.push(choice);
                        run.make_move(choice);
                    }
                }
            }
            let cure = "make it shorter, or run it with ROCSHMEM_BACKEND=sim";
            Err(Failure::new(
                FailureKind::TooLarge,
                format!("a run passes {MAX_MOVES} steps: {cure}"),
            ))
        };
        let (ending, names) = (play(), NAMES.take().unwrap_or_default());

        let story = |run: &Run<R>, hangs| Story { steps: run.story(&names, hangs), schedule };
        if let Err(mut failure) = ending {
            let hangs = failure.kind == FailureKind::Hang;
            failure.story =
                (hangs || failure.kind == FailureKind::PeFails).then(|| story(&run, hangs));
            return Err(failure);
        }
        outcomes.stories.entry(run.results()).or_insert_with(|| story(&run, false));
        Ok(run.has_misjudged())
    }
}

fn diverged() -> Failure {
    let cure = "replay it on the closure that it came from, and let no closure depend on time, \
                chance or earlier runs";
    error!(Mismatch, "the run does not follow its schedule: {cure}").into()
}
