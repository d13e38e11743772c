//! Which of a program's code may come to a wave operation, or may poll memory.
//!
//! It goes by names alone. Taking too much for either only makes that code slower.

use std::collections::HashSet;
use std::ops::Range;

use super::functions::{Function, Kind};
use super::source::Source;

/// Those that take whichever lanes are there.
const WAVE_OPERATIONS: &str =
    "__shfl __shfl_up __shfl_down __shfl_xor __ballot __any __all __activemask __syncwarp";

type Names<'a> = HashSet<&'a [u8]>;

#[derive(Default)]
pub struct Reach<'a> {
    /// The functions that may come to a wave operation.
    waves: Names<'a>,
    /// Whether one of them can be called by another name, and whether with no sign of a call.
    by_any_call: bool,
    by_any_statement: bool,
    /// The functions that may poll, and the volatile types, members and global variables.
    polls: Names<'a>,
    /// For each function, its own volatile variables.
    volatiles: Vec<Names<'a>>,
    /// Where a statement begins that stores to volatile memory, and where its operator does.
    stores: Vec<[usize; 2]>,
}

impl<'a> Reach<'a> {
    pub fn of(source: &Source<'a>, functions: &[Function<'a>]) -> Self {
        let mut reach = Self::default();
        reach.find_volatiles(source, functions);
        reach.waves.extend(WAVE_OPERATIONS.split(' ').map(str::as_bytes));
        let helpers = || functions.iter().filter(|it| !it.is_kernel);
        // Another file may define a function to do anything.
        let defined: Names =
            helpers().filter(|it| it.body.is_some()).filter_map(Function::name).collect();
        let foreign = helpers().filter_map(Function::name).filter(|name| !defined.contains(name));
        reach.waves.extend(foreign);
        let converges = |reach: &Self, it: &Function| {
            it.body
                .clone()
                .is_some_and(|body| body.into_iter().any(|at| reach.converges(source, it, at)))
        };
        // The library's calls for a wave need no help where the program has none of its own.
        if functions.iter().any(|it| converges(&reach, it)) {
            let bodies = functions.iter().filter_map(|it| it.body.clone()).flatten();
            let words = bodies.map(|at| source.text(at));
            reach.waves.extend(words.filter(|word| word.ends_with(b"_wave")));
        }
        loop {
            let before = reach.size();
            for (index, function) in functions.iter().enumerate().filter(|(_, it)| !it.is_kernel) {
                if converges(&reach, function) {
                    reach.waves.extend(&function.names);
                    reach.by_any_call |= function.kind == Kind::Callable;
                    reach.by_any_statement |= function.kind == Kind::Operator;
                }
                if function.is_device && reach.may_poll(source, index, function.extent.clone()) {
                    reach.polls.extend(&function.names);
                }
            }
            reach.by_any_call = reach.by_any_call || reach.has_address_taken(source, &defined);
            if reach.size() == before {
                return reach;
            }
        }
    }

    fn size(&self) -> (usize, usize, bool, bool) {
        (self.waves.len(), self.polls.len(), self.by_any_call, self.by_any_statement)
    }

    fn has_address_taken(&self, source: &Source, defined: &Names) -> bool {
        let names: Names = self.waves.intersection(defined).copied().collect();
        let tokens = source.tokens.iter().enumerate();
        let mut own = tokens.filter(|(_, it)| !names.is_empty() && !it.is_ours && !it.is_system);
        own.any(|(at, token)| {
            names.contains(token.text) && !source.is(source.past_template_arguments(at), "(")
        })
    }

    /// Whether the token at `at` is the name of something that may come to a wave operation.
    pub fn names_wave_function(&self, source: &Source, at: usize) -> bool {
        self.waves.contains(source.text(at))
    }

    /// Whether lanes may have to converge at this token of `function`.
    pub fn converges(&self, source: &Source, function: &Function, at: usize) -> bool {
        let is_call = || {
            let is_callee = source.is_word(at - 1) || source.is_any(at - 1, ") ] > }");
            source.is(at, "(") && is_callee && !source.is_any(at - 1, "if for while switch return")
        };
        self.names_wave_function(source, at)
            || self.store_at(at).is_some()
            || function.is_device && (self.by_any_statement || self.by_any_call && is_call())
    }

    /// The operator of the store to volatile memory that begins at `at`, if one does.
    pub fn store_at(&self, at: usize) -> Option<usize> {
        self.stores.binary_search_by_key(&at, |store| store[0]).ok().map(|it| self.stores[it][1])
    }

    /// Whether these tokens of the function at `index` may look for a change that another makes.
    pub fn may_poll(&self, source: &Source, index: usize, mut tokens: Range<usize>) -> bool {
        tokens.any(|at| {
            let word = source.text(at);
            is_volatile(source, at)
                || word.starts_with(b"__atomic_")
                || word.starts_with(b"__sync_")
                || self.polls.contains(word)
                || self.volatiles[index].contains(word)
        })
    }

    fn find_volatiles(&mut self, source: &Source<'a>, functions: &[Function<'a>]) {
        let mut shared = Names::new();
        let declared = |types: &Names<'a>, at: usize| {
            let is_type = types.contains(source.text(at)) && source.is_word(at);
            (is_volatile(source, at) || is_type).then(|| declared_names(source, at))
        };
        let mut outside = 0;
        let extents = functions.iter().map(|it| it.extent.clone());
        for Range { start, end } in extents.chain(std::iter::once(source.tokens.len()..0)) {
            for at in outside..start {
                if !source.tokens[at].is_ours && !source.tokens[at].is_system {
                    shared.extend(declared(&shared, at).unwrap_or_default());
                }
            }
            outside = outside.max(end);
        }
        for (index, function) in functions.iter().enumerate() {
            let around = (0..index).rfind(|&it| functions[it].extent.end > function.extent.start);
            let mut own = around.map(|it| self.volatiles[it].clone()).unwrap_or_default();
            for at in function.extent.clone().filter(|_| function.is_device) {
                own.extend(
                    declared(&shared, at).or_else(|| declared(&own, at)).unwrap_or_default(),
                );
                let target = source.text(at + usize::from(source.is(at, "*")));
                if (own.contains(target) || shared.contains(target))
                    && let Some(operator) = store_operator(source, at)
                {
                    self.stores.push([at, operator]);
                }
            }
            self.volatiles.push(own);
        }
        self.stores.sort_unstable();
        self.polls = shared;
    }
}

fn is_volatile(source: &Source, at: usize) -> bool {
    source.is(at, "volatile") && !source.is_any(at.wrapping_sub(1), "asm __asm __asm__")
}

/// The names that are declared with the type at `at`, or that are given a value cast to it.
fn declared_names<'a>(source: &Source<'a>, at: usize) -> Vec<&'a [u8]> {
    let mut names = Vec::new();
    let is_type = source.is_word(at + 1) || source.is_any(at + 1, "* & ; >");
    let ends_statement = source.level(at).any(|at| source.is(at, ";"));
    let ends = |&at: &usize| source.is(at, ";") || !ends_statement && source.is(at, ",");
    let mut in_value = false;
    for at in source.level(at + 1).take_while(|at| is_type && !ends(at)) {
        in_value = source.is_any(at, "= : (") || in_value && !source.is(at, ",");
        if !in_value && source.is_word(at) && source.is_any(at + 1, "= ; , ) [ { :") {
            names.push(source.text(at));
        }
        in_value &= !source.is(at, ":") || source.is_colon(at);
    }
    let mut statement = (1..at).rev().take_while(|&at| !source.is_any(at, "; { }"));
    if source.is(at, "volatile") {
        names.extend(statement.find(|&at| source.assigns(at)).map(|at| source.text(at - 1)));
    }
    names.retain(|name| name[0].is_ascii_alphabetic() || name[0] == b'_');
    names
}

/// If a statement such as `a[i] += b;` or `*a = b;` may begin at `start`, where its operator does.
fn store_operator(source: &Source, start: usize) -> Option<usize> {
    let mut at = if source.is(start, "*") { start + 2 } else { start + 1 };
    while source.is(at, "[") {
        at = source.after(at);
    }
    let is_operator = |&at: &usize| source.is_any(at, "+ - * / % & | ^ < > =");
    let assigns = (at..at + 3).take_while(is_operator).any(|at| source.assigns(at));
    let begins = source.is_any(start.wrapping_sub(1), "; { } ) : else do");
    (begins && at > start + 1 && assigns).then_some(at)
}
