//! Random programs with just enough synchronisation, against a sequential model.
//!
//! A program is one series of accesses, each by some PE to some block. The model makes them in that
//! order. Where two touch one block, the generator adds the least that orders them: nothing, a
//! fence, a quiet, or one of those and a flag. All else may overlap.

use fastrand::Rng;
use oxshmem_testing::Backend;
use rstest_reuse::apply;

use crate::every_backend;
use crate::script::{CONTEXTS, MAX_WORDS, Op, Performer, Side, Verb};

const ACCESSES: u32 = 60;
const BLOCKS: u32 = 3;
/// Each access has a buffer of its own after the blocks, and two flags after those.
const BUFFERS: u32 = BLOCKS * MAX_WORDS;
const FLAGS: u32 = BUFFERS + ACCESSES * MAX_WORDS;
const WORDS: usize = (FLAGS + 2 * ACCESSES + MAX_WORDS) as usize;

/// What is unfinished of a block's last access.
#[derive(Clone, Copy, PartialEq)]
enum Pending {
    Nothing,
    Store,
    /// A put or atomic on this context.
    Update(u32),
    GetNbi,
}

struct Generator {
    rng: Rng,
    scripts: Vec<Vec<Op>>,
    /// The model: each PE's memory, and what each must see.
    memory: Vec<Vec<u64>>,
    seen: Vec<Vec<u64>>,
    /// For each PE and block, who touched it last.
    last: Vec<[Option<(u32, Pending)>; BLOCKS as usize]>,
    flags: u32,
}

impl Generator {
    fn generate(seed: u64, n_pes: usize) -> Self {
        let mut new = Self {
            rng: Rng::with_seed(seed),
            scripts: vec![Vec::new(); n_pes],
            memory: vec![vec![0; WORDS]; n_pes],
            seen: vec![Vec::new(); n_pes],
            last: vec![Default::default(); n_pes],
            flags: FLAGS,
        };
        (0..ACCESSES).for_each(|number| new.access(BUFFERS + number * MAX_WORDS));
        for pe in 0..n_pes as u32 {
            (1..CONTEXTS).for_each(|context| new.add(pe, Op { context, ..Op::new(Verb::Quiet) }));
            new.add(pe, Op::new(Verb::Barrier));
            for at in (0..FLAGS).step_by(MAX_WORDS as usize) {
                new.add(pe, Op { at, len: MAX_WORDS, pe, ..Op::new(Verb::Load) });
            }
        }
        new
    }

    /// Appends to `actor`'s script, and has the model do the same.
    fn add(&mut self, actor: u32, op: Op) {
        use Verb::*;
        let (me, there) = (actor as usize, op.pe as usize);
        let [at, local] = [op.at, op.local].map(|at| at as usize..(at + op.len) as usize);
        self.scripts[me].push(op);
        self.seen[me].extend(&self.memory[there][at.clone()][..op.sees()]);
        match op.verb {
            Put | SignalSet | SignalAdd | Set | Store => self.memory[there][at].fill(op.value),
            Add | FetchAdd => self.memory[there][at.start] += op.value,
            PutFrom | PutNbi => {
                let words = self.memory[me][local].to_vec();
                self.memory[there][at].copy_from_slice(&words);
            }
            GetNbi => {
                let words = self.memory[there][at].to_vec();
                self.memory[me][local].copy_from_slice(&words);
            }
            Get | Fetch | Load | Wait | Fence | FenceTo | Quiet | QuietTo | Sync | Barrier => {}
        }
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())]
    }

    fn new_flag(&mut self) -> u32 {
        self.flags += 1;
        self.flags
    }

    fn access(&mut self, buffer: u32) {
        use Verb::*;
        let n_pes = self.scripts.len() as u32;
        let (home, block) = (self.rng.u32(..n_pes), self.rng.u32(..BLOCKS));
        let last = self.last[home as usize][block as usize];
        let anyone = self.rng.u32(..n_pes);
        let actor = self.pick(&[home, anyone, last.map_or(anyone, |it| it.0)]);
        let verbs = [
            Load, Store, Put, PutFrom, PutNbi, SignalSet, SignalAdd, Get, GetNbi, Set, Add, Fetch,
            FetchAdd,
        ];
        let verb = self.pick(&verbs[if actor == home { 0 } else { 2 }..]);
        let is_atomic = matches!(verb, Set | Add | Fetch | FetchAdd);
        let len = if is_atomic { 1 } else { self.pick(&[1, 2, 7, MAX_WORDS]) };
        // Most accesses begin at the block's first word, so that they meet.
        let skip = if self.rng.bool() { 0 } else { self.rng.u32(..=MAX_WORDS - len) };
        let context = match verb {
            PutNbi | GetNbi => 0,
            _ => self.pick(&[0, 0, 1, 2]),
        };
        let (at, value) = (block * MAX_WORDS + skip, self.rng.u64(1..1 << 40));
        let mut op = Op { verb, context, pe: home, at, local: buffer, len, value };

        if let Some((earlier, pending)) = last {
            self.order(earlier, pending, actor, op);
        }
        match verb {
            PutFrom | PutNbi => self.add(actor, Op { verb: Store, pe: actor, at: buffer, ..op }),
            SignalSet | SignalAdd => op.local = self.new_flag(),
            _ => {}
        }
        self.add(actor, op);
        let last = match verb {
            SignalSet | SignalAdd => {
                self.add(home, Op { at: op.local, value: 1, ..Op::new(Wait) });
                (home, Pending::Nothing)
            }
            Put | PutFrom | PutNbi | Set | Add => (actor, Pending::Update(context)),
            Store => (actor, Pending::Store),
            GetNbi => (actor, Pending::GetNbi),
            _ => (actor, Pending::Nothing),
        };
        if verb == PutFrom {
            self.add(actor, Op { verb: Store, pe: actor, at: buffer, value: 1, ..op });
        }
        self.last[home as usize][block as usize] = Some(last);
    }

    /// Orders what `earlier` left `pending` before `actor`'s `next`.
    fn order(&mut self, earlier: u32, pending: Pending, actor: u32, next: Op) {
        use Verb::*;
        let is_fenced = !matches!(next.verb, Get | GetNbi | Load | Store);
        let any_context = self.rng.u32(..CONTEXTS);
        let (fence, quiet) = (self.pick(&[Fence, FenceTo]), self.pick(&[Quiet, QuietTo]));
        let mut call = |verb, context, pe| self.add(earlier, Op { context, pe, ..Op::new(verb) });
        let mut flag_context = any_context;
        match pending {
            Pending::Nothing => {}
            Pending::GetNbi => call(quiet, 0, next.pe),
            Pending::Store if earlier == actor => call(Quiet, next.context, actor),
            Pending::Store => call(fence, flag_context, actor),
            Pending::Update(context)
                if earlier == actor && is_fenced && context == next.context =>
            {
                call(fence, context, next.pe);
            }
            Pending::Update(context) if earlier != actor && actor == next.pe => {
                call(fence, context, next.pe);
                flag_context = context;
            }
            Pending::Update(context) => call(quiet, context, next.pe),
        }
        if earlier != actor {
            let (verb, at) = (self.pick(&[Set, Add, Put]), self.new_flag());
            let flag = Op { context: flag_context, pe: actor, at, value: 1, ..Op::new(verb) };
            self.add(earlier, flag);
            self.add(actor, Op { verb: Wait, ..flag });
        }
    }
}

#[apply(every_backend)]
fn a_well_synchronised_program_sees_what_the_sequential_model_does(
    backend: Backend,
    #[values(Side::Host, Side::Kernel)] side: Side,
    #[values(2, 4)] n_pes: usize,
) {
    backend.run(n_pes, |world| {
        let (performer, me) = (Performer::new(world, side)?, world.my_pe().index());
        for seed in 0..100 {
            let program = Generator::generate(seed, n_pes);
            let seen = performer.perform(&program.scripts[me], WORDS, 1)?;
            let first_wrong = seen.iter().zip(&program.seen[me]).position(|(a, b)| a != b);
            assert!(
                seen == program.seen[me],
                "seed {seed}: PE {me}'s value {first_wrong:?} differs"
            );
        }
        Ok(())
    });
}

/// Shows that the programs lean on their fences and quiets, so that the test above can fail.
#[cfg(feature = "sim")]
#[rstest::rstest]
fn the_simulator_catches_a_program_that_lacks(
    #[values(Verb::Fence, Verb::FenceTo, Verb::Quiet, Verb::QuietTo)] lacking: Verb,
) {
    let is_caught = |&seed: &u64| {
        let mut program = Generator::generate(seed, 3);
        for script in &mut program.scripts {
            script.retain(|op| op.verb != lacking);
        }
        let outcomes = oxshmem::sim::Explorer::new(3).seeds(0..20).run(|world| {
            let performer = Performer::new(world, Side::Host)?;
            Ok(performer.perform(&program.scripts[world.my_pe().index()], WORDS, 1)?)
        });
        outcomes.unwrap().iter().any(|seen| seen != program.seen)
    };
    let caught = (0..20).filter(is_caught).count();
    assert!(caught >= 5, "only {caught} of 20 programs go wrong");
}
