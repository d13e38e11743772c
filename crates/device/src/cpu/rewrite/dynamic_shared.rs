//! Turns `extern __shared__` arrays into references to the launch's shared memory.

use std::collections::HashSet;

use super::source::Source;

/// The arrays that have been declared, each with its scope, and the scopes that are open so far.
#[derive(Default)]
pub struct Declared {
    arrays: HashSet<(String, String)>,
    scopes: Vec<String>,
    reached: usize,
}

impl Source<'_> {
    /// If the `__shared__` at `mark` is `extern`, makes each array of its declaration a reference.
    pub fn dynamic_shared(&mut self, mark: usize, declared: &mut Declared) -> bool {
        let is_edge = |&at: &usize| self.is_any(at, "; { }");
        let start = (0..mark).rev().find(is_edge).map_or(0, |at| at + 1);
        let Some(end) = (mark..self.tokens.len()).find(is_edge) else { return false };
        let Some(storage) = (start..end).find(|&at| self.is(at, "extern")) else { return false };
        let is_array = |&at: &usize| self.tokens[at].is_word() && self.are(at + 1, &["[", "]"]);
        let arrays: Vec<_> = (mark..end).filter(is_array).collect();
        let scope = self.scope_at(mark, declared);
        for &name in &arrays {
            let comma = self.outside_brackets(name..end).find(|&at| self.is(at, ","));
            let mut word = self.spelling(name..name + 1);
            // A declaration may be repeated, and a definition may not.
            if !declared.arrays.insert((scope.clone(), word.clone())) {
                word = format!("oxshmem_again{name}");
            }
            self.replace(name, &format!("(&{word})"));
            self.insert_before(comma.unwrap_or(end), " = ::oxshmem::cpu::DynamicShared{}");
        }
        if !arrays.is_empty() {
            self.replace(storage, "static __attribute__((unused))");
        }
        !arrays.is_empty()
    }

    /// A text that is the same for the places of one scope, even of a namespace that opens twice.
    fn scope_at(&self, place: usize, declared: &mut Declared) -> String {
        for at in declared.reached..place {
            if self.opens_namespace(at) {
                let words = (0..at).rev().take_while(|&at| self.is_word(at) || self.is(at, ":"));
                let start = words.last().unwrap_or(at);
                let names = (start..at).filter(|&at| !self.is_any(at, ": inline namespace"));
                let name: String = names.map(|at| self.spelling(at..at + 1) + " ").collect();
                let is_unnamed = name.is_empty() && start < at;
                declared.scopes.push(if is_unnamed { "namespace ".into() } else { name });
            } else if self.is(at, "{") {
                declared.scopes.push(format!("{at} "));
            } else if self.is(at, "}") {
                declared.scopes.pop();
            }
        }
        declared.reached = place;
        declared.scopes.concat()
    }
}
