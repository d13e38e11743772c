//! The litmus tests of `docs/memory-model.md`, each with every outcome that OpenSHMEM 1.6 allows.

use std::collections::{BTreeMap, BTreeSet};

use oxshmem::{ReduceOp, World};
use oxshmem_testing::{Backend, given};
use rstest_reuse::apply;

use crate::every_backend;
use crate::script::{Op, Performer, Side, Verb};

/// A name, a program and its outcomes.
///
/// `//` parts the PEs. `x@1=2` is x on PE 1 and the value 2, `xx` is x and the word after it, and
/// `[1]` is a context other than the default. An outcome has a digit for each value that is read.
type Litmus = (&'static str, &'static str, &'static str);

const TESTS: [Litmus; 25] = [
    ("F1", "st b=1; putn x@1 b; fence; set f@1=1 // wait f=1; ld x", "1"),
    ("F2", "sig xx@1=1 f // wait f=1; ld xx", "11"),
    ("F3", "sigadd x@2=1 f // sigadd y@2=1 f // wait f=2; ld x; ld y", "11"),
    ("F4", "put x@1=1; quiet; set f@2=1 // // wait f=1; get x@1", "1"),
    ("F5", "st b=1; putn x@1 b; barrier // barrier; ld x", "1"),
    ("F6", "st x=1; sync // sync; get x@0", "1"),
    ("F7", "set x@1=1; quiet; fetch y@0 // set y@0=1; quiet; fetch x@1", "01 10 11"),
    ("F8", "put x@1=1; fence; put x@1=2; barrier // barrier; ld x", "2"),
    ("F9", "st b=1; put x@1 b; st b=2; barrier // barrier; ld x", "1"),
    ("F10", "getn x@1 b; quiet; put x@1=1; ld b //", "0"),
    ("F11", "fadd x@2=1; barrier // fadd x@2=1; barrier // barrier; ld x", "012 102"),
    ("F12", "set x@2=1; fence; set y@2=1 // fetch y@2; fetch x@2 //", "00 01 11"),
    ("A1", "set x@1=1; set f@1=1 // wait f=1; fetch x@1", "0 1"),
    ("A2", "set y@1=1; sig x@1=1 f // wait f=1; fetch y@1", "0 1"),
    ("A3", "[1] set x@1=1; [1] fence; [2] fence; [2] set f@1=1 // wait f=1; fetch x@1", "0 1"),
    ("A4", "set x@1=1; fence; set f@2=1 // // wait f=1; fetch x@1", "0 1"),
    ("A5", "set x@1=1; sync // sync; fetch x@1", "0 1"),
    ("A6", "[1] set x@1=1; barrier // barrier; fetch x@1", "0 1"),
    ("A7", "set x@1=1; fence; fetch y@0 // set y@0=1; fence; fetch x@1", "00 01 10 11"),
    ("A8", "set x@1=1; set x@1=2; barrier // barrier; ld x", "1 2"),
    ("A9", "st b=1; putn x@1 b; fence; st b=2; barrier // barrier; ld x", "1 2"),
    ("A10", "getn x@1 b; fence; put x@1=1; quiet; ld b //", "0 1"),
    ("A11", "set x@1=1; fetch x@1 //", "0 1"),
    ("A12", "put xx@1=1 // wait x1=1; ld x", "0 1"),
    ("live", "set f@1=1; wait y=1; ld y // wait f=1; set y@0=1", "1"),
];

/// Each variable has a cache line to itself.
const VARIABLES: [(&str, u32); 6] =
    [("x", 0), ("xx", 0), ("x1", 1), ("y", 16), ("f", 32), ("b", 48)];
const WORDS: usize = 64;

fn parse_op(text: &str) -> Op {
    let mut words = text.split_whitespace().peekable();
    let context = words.next_if(|it| it.starts_with('[')).map_or(0, |it| it[1..2].parse().unwrap());
    let (name, place, local) = (words.next().unwrap(), words.next().unwrap_or("x"), words.next());
    let (place, value) = place.split_once('=').unwrap_or((place, "0"));
    let (variable, pe) = place.split_once('@').unwrap_or((place, "0"));
    let index = |name| VARIABLES.iter().find(|it| it.0 == name).unwrap().1;
    let verb = match name {
        "put" if local.is_some() => Verb::PutFrom,
        "put" => Verb::Put,
        "putn" => Verb::PutNbi,
        "sig" => Verb::SignalSet,
        "sigadd" => Verb::SignalAdd,
        "get" => Verb::Get,
        "getn" => Verb::GetNbi,
        "set" => Verb::Set,
        "fetch" => Verb::Fetch,
        "fadd" => Verb::FetchAdd,
        "wait" => Verb::Wait,
        "ld" => Verb::Load,
        "st" => Verb::Store,
        "fence" => Verb::Fence,
        "quiet" => Verb::Quiet,
        "sync" => Verb::Sync,
        "barrier" => Verb::Barrier,
        _ => panic!("no verb is called {name}"),
    };
    Op {
        verb,
        context,
        pe: pe.parse().unwrap(),
        at: index(variable),
        local: local.map_or(0, index),
        len: if variable == "xx" { 2 } else { 1 },
        value: value.parse().unwrap(),
    }
}

/// Each PE's script.
fn parse(program: &str) -> Vec<Vec<Op>> {
    let script =
        |pe: &str| pe.split(';').filter(|it| !it.trim().is_empty()).map(parse_op).collect();
    program.split("//").map(script).collect()
}

fn digits(values: &[u64]) -> String {
    values.iter().map(u64::to_string).collect()
}

fn set_of(outcomes: &str) -> BTreeSet<String> {
    outcomes.split(' ').map(String::from).collect()
}

#[cfg(feature = "sim")]
#[rstest::rstest]
fn exploring_finds_every_allowed_outcome_and_no_other(
    #[values(None, Some(0..400))] seeds: Option<std::ops::Range<u64>>,
) {
    for (name, program, allowed) in TESTS {
        let scripts = parse(program);
        let explorer = oxshmem::sim::Explorer::new(scripts.len());
        let explorer = seeds.iter().cloned().fold(explorer, oxshmem::sim::Explorer::seeds);
        let outcomes = explorer.run(|world| {
            let (memory, mut seen) = (world.alloc(WORDS)?, Vec::new());
            crate::script::on_host(world, &scripts[world.my_pe().index()], &memory, &mut seen)?;
            Ok(digits(&seen))
        });
        let outcomes = outcomes.unwrap_or_else(|failure| panic!("{name}: {failure}"));
        println!("{name}: {} runs", outcomes.runs());
        let found: BTreeSet<_> = outcomes.iter().map(<[String]>::concat).collect();
        assert_eq!(found, set_of(allowed), "{name}: {program}");
    }
}

/// How often each outcome comes in `rounds` runs. All PEs call it.
fn count_outcomes(
    world: &World,
    performer: &Performer,
    scripts: &[Vec<Op>],
    rounds: usize,
) -> oxshmem::Result<BTreeMap<String, usize>> {
    let sees = |scripts: &[Vec<Op>]| scripts.iter().flatten().map(Op::sees).sum::<usize>();
    let me = world.my_pe().index();
    let (before, own, all) = (sees(&scripts[..me]), sees(&scripts[me..=me]), sees(scripts));
    let seen = performer.perform(&scripts[me], WORDS, rounds)?;
    let mut outcomes = vec![0; all * rounds];
    for (round, outcome) in outcomes.chunks_mut(all).enumerate() {
        outcome[before..][..own].copy_from_slice(&seen[round * own..][..own]);
    }
    world.team().all_reduce_values(&mut outcomes, ReduceOp::Sum)?;
    let mut counts = BTreeMap::new();
    outcomes.chunks(all).for_each(|outcome| *counts.entry(digits(outcome)).or_default() += 1);
    Ok(counts)
}

/// `LITMUS_ROUNDS` asks for another number of rounds, and for the counts of outcomes.
/// The seeded simulator must also show all that is allowed.
#[apply(every_backend)]
fn no_forbidden_outcome_comes_in_many_runs(
    backend: Backend,
    #[values(Side::Host, Side::Kernel)] side: Side,
    #[values(2, 3)] n_pes: usize,
) {
    let asked = given("LITMUS_ROUNDS");
    let rounds = asked.unwrap_or(1000);
    // Each round has words of its own.
    let heap_bytes = (16 << 20) + rounds * WORDS * size_of::<u64>();
    let backend = backend.env("ROCSHMEM_HEAP_SIZE", heap_bytes);
    backend.run(n_pes, |world| {
        let performer = Performer::new(world, side)?;
        for (name, program, allowed) in TESTS {
            let (scripts, allowed) = (parse(program), set_of(allowed));
            if scripts.len() != n_pes {
                continue;
            }
            let counts = count_outcomes(world, &performer, &scripts, rounds)?;
            if world.my_pe().0 == 0 && asked.is_some() {
                println!("{name} on {}, {side:?}: {counts:?}", world.device().name());
            }
            let found: BTreeSet<_> = counts.into_keys().collect();
            assert!(found.is_subset(&allowed), "{name} gives {found:?}: {program}");
            assert!(!backend.is_serialized() || found == allowed, "{name} gives only {found:?}");
        }
        Ok(())
    });
}
