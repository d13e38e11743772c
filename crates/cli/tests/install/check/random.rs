//! Random programs, and a second reading of the rules: a graph of what comes before what.
//!
//! Each flag is set once and awaited at most once, so the graph is the same under every schedule.

use std::collections::BTreeSet;
use std::fmt::Write;

use fastrand::Rng;
use rstest::rstest;

use super::lines_of;
use crate::site::{Site, site};

const PES: usize = 3;
const WORDS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Does {
    Load,
    Store,
    Put,
    PutNbi,
    Get,
    GetNbi,
    Add,
    /// A put, with a flag of its own as the signal.
    Signal,
    /// Sets a flag of its own.
    Flag,
    /// Waits for the flag of this step.
    Wait(usize),
    Fence,
    Quiet,
    Sync,
    Barrier,
}
use Does::*;

#[derive(Clone, Copy)]
struct Step {
    does: Does,
    pe: usize,
    target: usize,
    context: usize,
    /// The word on the target, and the one on this PE.
    there: usize,
    here: usize,
}

/// The steps in an order in which they could run. A barrier or a sync is a step of each PE.
fn program(rng: &mut Rng) -> Vec<Step> {
    let (mut steps, orders) = (Vec::<Step>::new(), rng.usize(1..5));
    for _ in 0..rng.usize(2..7) {
        let (pe, target, context) = (rng.usize(..PES), rng.usize(..PES), rng.usize(..4) / 3);
        let does = rng.choice([Load, Store, Put, PutNbi, Get, GetNbi, Add, Signal]).unwrap();
        let (there, here) = (rng.usize(..WORDS), rng.usize(1..WORDS));
        // A call's two sides never overlap.
        let mut step = Step { does, pe, target, context, there, here: (there + here) % WORDS };
        for round in 0..=orders {
            if round > 0 {
                step.does =
                    rng.choice([Fence, Fence, Quiet, Flag, Flag, Flag, Sync, Barrier]).unwrap();
                step.target = if rng.bool() { target } else { rng.usize(..PES) };
                step.context = if rng.usize(..4) > 0 { context } else { 1 - context };
            }
            match step.does {
                Sync | Barrier => steps.extend((0..PES).map(|pe| Step { pe, ..step })),
                Flag | Signal => {
                    steps.extend([step, Step { does: Wait(steps.len()), pe: step.target, ..step }]);
                }
                _ => steps.push(step),
            }
        }
    }
    steps
}

fn statement(index: usize, Step { does, pe, target, context, there, here }: Step) -> String {
    let (context, there, here) =
        (format!("c[{context}]"), format!("&w[{there}]"), format!("&w[{here}]"));
    let call = match does {
        Load => format!("USE(*{here})"),
        Store => format!("*{here} = 1"),
        Put => format!("shmem_ctx_long_put({context}, {there}, {here}, 1, {target})"),
        PutNbi => format!("shmem_ctx_long_put_nbi({context}, {there}, {here}, 1, {target})"),
        Get => format!("shmem_ctx_long_get({context}, {here}, {there}, 1, {target})"),
        GetNbi => format!("shmem_ctx_long_get_nbi({context}, {here}, {there}, 1, {target})"),
        Add => format!("shmem_ctx_long_atomic_add({context}, {there}, 1, {target})"),
        Signal => format!(
            "shmem_ctx_long_put_signal({context}, {there}, {here}, 1, &f[{index}], 1, \
             SHMEM_SIGNAL_SET, {target})"
        ),
        Flag => format!("shmem_ctx_uint64_p({context}, &f[{index}], 1, {target})"),
        Wait(flag) => format!("shmem_uint64_wait_until(&f[{flag}], SHMEM_CMP_EQ, 1)"),
        Fence => format!("shmem_ctx_fence({context})"),
        Quiet => format!("shmem_ctx_quiet({context})"),
        Sync => "shmem_sync_all()".into(),
        Barrier => "shmem_barrier_all()".into(),
    };
    format!("if (me == {pe}) {call};")
}

/// Each step has these moments.
const CALL: usize = 0;
const RETURN: usize = 1;
/// Its effect at the target, or for a store, that other PEs see it.
const EFFECT: usize = 2;
/// The last use of a put's source, or of either side of a non-blocking get.
const BUFFER: usize = 3;

/// For each moment, the moments that it comes before.
fn order(steps: &[Step]) -> Vec<Vec<bool>> {
    let size = 4 * steps.len();
    let mut before = vec![vec![false; size]; size];
    let is_update = |it: &Step| matches!(it.does, Put | PutNbi | Add | Signal | Flag);
    let barriers_before = |end: usize, pe| {
        steps[..end].iter().filter(|it| it.pe == pe && matches!(it.does, Sync | Barrier)).count()
    };
    for (i, one) in steps.iter().enumerate() {
        before[4 * i + CALL][4 * i + 1..4 * i + 4].fill(true);
        for (j, other) in steps.iter().enumerate() {
            let mut edge =
                |from: usize, to: usize, holds: bool| before[4 * i + from][4 * j + to] |= holds;
            let follows = one.pe == other.pe && i < j;
            let meet = |it: &Step| matches!(it.does, Sync | Barrier);
            let completes = other.does == Quiet && other.context == one.context
                || other.does == Barrier && one.context == 0;
            let publishes = meet(other) || matches!(other.does, Fence | Quiet);
            let is_fence = |it: &Step| (it.does, it.pe, it.context) == (Fence, one.pe, one.context);
            let is_behind = follows
                && (is_update(one) && is_update(other))
                && (one.context, one.target) == (other.context, other.target)
                && steps[i..j].iter().any(is_fence);
            edge(RETURN, CALL, follows);
            edge(EFFECT, CALL, follows && if one.does == Store { publishes } else { completes });
            edge(BUFFER, CALL, follows && completes);
            // A blocking put has read its source when it returns, and when its data has landed.
            for end in [RETURN, EFFECT] {
                edge(BUFFER, end, i == j && matches!(one.does, Put | Signal));
            }
            edge(EFFECT, EFFECT, is_behind);
            edge(EFFECT, RETURN, other.does == Wait(i));
            edge(
                CALL,
                RETURN,
                meet(one)
                    && meet(other)
                    && barriers_before(i, one.pe) == barriers_before(j, other.pe),
            );
        }
    }
    for via in 0..size {
        let onward = before[via].clone();
        for row in before.iter_mut().filter(|row| row[via]) {
            row.iter_mut().zip(&onward).for_each(|(it, more)| *it |= more);
        }
    }
    before
}

/// The pairs of steps that race.
fn races(steps: &[Step]) -> BTreeSet<[usize; 2]> {
    // The step, the word and its PE, whether it is written, and the first and last moments.
    let mut accesses = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let (here, there) = ((step.pe, step.here), (step.target, step.there));
        let its = match step.does {
            Load => vec![(here, false, CALL, RETURN)],
            Store => vec![(here, true, CALL, RETURN)],
            Put | PutNbi | Signal => {
                vec![(here, false, CALL, BUFFER), (there, true, EFFECT, EFFECT)]
            }
            Get => vec![(here, true, CALL, RETURN), (there, false, CALL, RETURN)],
            GetNbi => vec![(here, true, CALL, BUFFER), (there, false, CALL, BUFFER)],
            Add => vec![(there, true, EFFECT, EFFECT)],
            _ => vec![],
        };
        accesses.extend(
            its.into_iter().map(|(word, writes, first, last)| (index, word, writes, first, last)),
        );
    }
    let (before, mut races) = (order(steps), BTreeSet::new());
    for &(i, word, writes, first, last) in &accesses {
        for &(j, its_word, it_writes, its_first, its_last) in accesses.iter().filter(|it| it.0 > i)
        {
            let (one, other) = (steps[i], steps[j]);
            let end = |step: Step, last| {
                if step.does == Store && one.pe != other.pe { EFFECT } else { last }
            };
            let are_exempt =
                matches!((one.does, other.does), (Load | Store, Load | Store) | (Add, Add));
            let are_ordered = before[4 * i + end(one, last)][4 * j + its_first]
                || before[4 * j + end(other, its_last)][4 * i + first];
            if word == its_word && (writes || it_writes) && !are_exempt && !are_ordered {
                races.insert([i, j]);
            }
        }
    }
    races
}

const HEAD: &str = "#include <shmem.h>\n#include \"cases.h\"\n\
    static long w[8]; static uint64_t f[256]; static shmem_ctx_t c[2];\n\
    int main(void) { shmem_init(); me = shmem_my_pe(); c[0] = SHMEM_CTX_DEFAULT;\n\
    shmem_ctx_create(0, &c[1]); chosen(); shmem_finalize(); }\n";

#[rstest]
#[case::some(0..100)]
#[ignore = "slow: make test-check"]
#[case::many(100..2000)]
fn the_verdict_is_that_of_the_rules(site: Site, #[case] seeds: std::ops::Range<u64>) {
    let (mut source, mut programs, mut line) =
        (String::from(HEAD), Vec::new(), HEAD.lines().count());
    for seed in seeds {
        let steps = program(&mut Rng::with_seed(seed));
        let statements = steps.iter().enumerate().map(|(index, &step)| statement(index, step));
        let text = statements.collect::<Vec<_>>().join("\n");
        writeln!(source, "CASE(p{seed}, {PES}) {{\n{text}\n}}").unwrap();
        programs.push((seed, line + 2, races(&steps), text));
        line += steps.len() + 2;
    }
    std::fs::write(site.path("random.c"), source).unwrap();
    site.run("oshcc --check random.c");

    let racy = programs.iter().filter(|it| !it.2.is_empty()).count();
    println!("{racy} of {} programs race", programs.len());
    assert!(racy * 8 > programs.len() && racy * 8 < 7 * programs.len());
    for (seed, first_line, races, text) in programs {
        let check = format!("CASE=p{seed} oxshmem check -n {PES} --json --seed {seed} ./a.out");
        let pair = |finding| {
            let mut steps: Vec<_> =
                lines_of(finding).map(|line| line.wrapping_sub(first_line)).collect();
            steps.sort_unstable();
            steps.try_into().unwrap_or([0; 2])
        };
        let findings = site.findings(&check);
        // Of accesses that are ordered among themselves, only the last is reported.
        let found: BTreeSet<[usize; 2]> = findings.iter().map(pair).collect();
        let agrees = found.is_subset(&races) && found.is_empty() == races.is_empty();
        assert!(agrees, "seed {seed}: the rules give {races:?}, and the check {found:?}:\n{text}");
    }
}
