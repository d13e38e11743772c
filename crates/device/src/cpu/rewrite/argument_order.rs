//! Makes GCC evaluate a launch's arguments from left to right, as hipcc does.
//!
//! Each run of arguments goes between braces, which fix the order, and is passed on from there. A
//! literal and a braced list stay in the call, since they convert in ways that a value does not.

use std::ops::Range;

use super::source::Source;

/// Only a unit that GCC compiles has this, from `portable/in_order.hpp`.
const IN_ORDER: &str = "OxshmemInOrder";
/// What looks like a call and has no effect.
const NO_CALL: &str = "sizeof alignof decltype static_cast const_cast reinterpret_cast";

/// Whether a source is for a compiler that takes arguments from the right.
pub fn is_reversed(source: &Source) -> bool {
    source.tokens.iter().any(|token| token.is(IN_ORDER))
}

/// Orders the launches in the host's code that nvcc has made, if any need it.
pub fn order_nvccs_launches(text: &[u8]) -> Option<Vec<u8>> {
    let mut source = Source::new(text);
    let can_order = is_reversed(&source);
    for at in (0..source.tokens.len()).filter(|_| can_order) {
        // (__cudaPushCallConfiguration(...)) ? (void)0 : kernel(arguments)
        if !source.are(at, &["(", "__cudaPushCallConfiguration"]) {
            continue;
        }
        let Some(colon) = source.level(at).take(5).find(|&at| source.is_colon(at)) else {
            continue;
        };
        let mut angles = 0;
        let open = source.level(colon + 1).find(|&at| {
            angles += i32::from(source.is(at, "<")) - i32::from(source.closes_angle(at));
            angles == 0 && source.is(at, "(") && source.is_any(source.after(at), "; ) , }")
        });
        if let Some(open) = open.filter(|&open| source.order_matters(open)) {
            let kernel = source.spelling(colon + 1..open);
            (colon + 1..open).for_each(|at| source.replace(at, ""));
            source.call_in_order(&kernel, open, "");
        }
    }
    (!source.edits.is_empty()).then(|| source.finish(text))
}

impl Source<'_> {
    /// Whether there are several arguments in the parentheses at `open`, and one may have an effect.
    pub fn order_matters(&self, open: usize) -> bool {
        let calls = |at: usize| match self.text(at - 1) {
            b">" => self
                .opening_angle(at - 1)
                .is_some_and(|it| !self.is_any(it.wrapping_sub(1), NO_CALL)),
            _ => self.is_word(at - 1) && !self.is_any(at - 1, NO_CALL) || self.is(at - 1, "]"),
        };
        let has_effect = |at: usize| {
            ["++", "--"].iter().any(|it| self.is_operator(at, it))
                || self.assigns(at)
                || self.is(at, "(") && calls(at)
        };
        self.level(open + 1).any(|at| self.is(at, ","))
            && self.inside(open).is_some_and(|mut all| all.any(has_effect))
    }

    /// Whether this is a `>` that is no part of an arrow.
    fn closes_angle(&self, at: usize) -> bool {
        self.is(at, ">") && !self.is_operator(at - 1, "->")
    }

    /// The arguments in `all`, each with whether it stays in the call. A comma that may be among a
    /// template's arguments divides none.
    fn arguments(&self, all: Range<usize>) -> Vec<(Range<usize>, bool)> {
        let opens = |at: usize| {
            self.is(at, "<")
                && self.is_word(at - 1)
                && !["<<", "<="].iter().any(|it| self.is_operator(at, it))
        };
        let last_angle =
            self.level(all.start).filter(|&at| self.closes_angle(at)).last().unwrap_or(0);
        let (mut arguments, mut start, mut angles) = (Vec::new(), all.start, 0u32);
        for at in self.level(all.start).chain([all.end]) {
            if opens(at) {
                angles += 1;
            } else if self.closes_angle(at) {
                angles = angles.saturating_sub(1);
            } else if at == all.end || self.is(at, ",") && (angles == 0 || at > last_angle) {
                let is_literal = |at: usize| {
                    self.is_any(at, "( ) __null")
                        || self.text(at).first().is_some_and(u8::is_ascii_digit)
                };
                arguments.push((start..at, self.is(start, "{") || (start..at).all(is_literal)));
                start = at + 1;
            }
        }
        arguments
    }

    /// Turns the parentheses at `open` into a call of `function`, and adds `ending`.
    pub fn call_in_order(&mut self, function: &str, open: usize, ending: &str) {
        let Some(all) = self.inside(open) else { return };
        let (mut passed, mut runs) = (Vec::new(), 0);
        self.replace(open, " ");
        for run in self.arguments(all.clone()).chunk_by(|a, b| !a.1 && !b.1) {
            let (start, end) = (run[0].0.start, run[run.len() - 1].0.end);
            if run[0].1 {
                passed.push(self.spelling(start..end));
                (start..=end).for_each(|at| self.replace(at, ""));
            } else {
                let values = format!("oxshmem_values{start}");
                self.insert_before(start, &format!(" ::oxshmem::{IN_ORDER}{{"));
                self.replace(end, &format!("}}.then([&](auto&... {values}) {{ "));
                passed.push(values + "...");
                runs += 1;
            }
        }
        let closers = "; })".repeat(runs);
        self.insert_after(all.end, &format!("{function}({}){closers}{ending}", passed.join(", ")));
    }
}
