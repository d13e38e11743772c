//! Turns `kernel<<<...>>>(arguments)` into C++.
//!
//! Arguments must convert to the kernel's parameters at the launch. Those of a single function can
//! be read from its type. Where overloads, deduction or defaults have a say, only a call tells: so
//! the launch calls the kernel, whose body has become a closure that it hands to the launch.

use std::collections::HashSet;

use super::functions::Function;
use super::source::Source;
use super::tokens::MACRO_MARK;

/// The words that can stand just before an expression, and are no part of it.
const KEYWORDS: &str = "else do return if while for constexpr";

/// Makes a closure of the body of each kernel that a launch may call, here or in another file.
/// Gives the names all of whose kernels are sure to be so.
pub fn defer_kernels<'a>(source: &mut Source<'a>, functions: &[Function<'a>]) -> HashSet<&'a [u8]> {
    let kernels = || functions.iter().filter(|it| it.is_kernel);
    let mut called = HashSet::new();
    for name in kernels().filter_map(Function::name) {
        let named = || kernels().filter(|it| it.name() == Some(name));
        let defined = || named().filter(|it| it.body.is_some());
        let is_deferred = |it: &Function| {
            it.is_template || defined().any(|other| other.signature(source) == it.signature(source))
        };
        let needs_call = |it: &Function| it.is_template || it.has_defaults(source);
        if named().all(is_deferred) && (defined().count() > 1 || named().any(needs_call)) {
            called.insert(name);
        }
    }
    for kernel in kernels() {
        let (Some(name), Some(body)) = (kernel.name(), kernel.body.clone()) else { continue };
        if kernel.is_template || called.contains(name) {
            source.replace(body.start - 1, "{ ::oxshmem::cpu::launch_or_run([=]() mutable {");
            source.replace(body.end, "}); }");
            for at in body {
                if source.is_any(at, "__func__ __FUNCTION__") {
                    source.replace(at, &format!("\"{}\"", String::from_utf8_lossy(name)));
                }
            }
        }
    }
    called
}

impl Source<'_> {
    /// The first token of the name, member, element or call that ends just before `end`.
    fn start_of_kernel(&self, mut end: usize) -> Option<usize> {
        let ends_name = |at: usize| {
            self.is_word(at) && !self.is_any(at, KEYWORDS) && !self.is(at, MACRO_MARK)
                || self.is(at, ">")
        };
        loop {
            let last = end.checked_sub(1)?;
            end = match self.tokens[last].text {
                b">" => self.opening_angle(last)?,
                b"]" => self.outside_brackets((0..=last).rev()).next()?,
                b")" => match self.outside_brackets((0..=last).rev()).next()? {
                    open if open > 0 && (ends_name(open - 1) || self.is(open - 1, "]")) => open,
                    open => return Some(open),
                },
                _ if self.tokens[last].is_word() => {
                    let at = last - usize::from(self.follows(last, &["template"]));
                    if self.follows(at, &["."]) {
                        at - 1
                    } else if self.follows(at, &["-", ">"]) {
                        at - 2
                    } else if !self.follows(at, &[":", ":"]) {
                        return Some(at);
                    } else if at > 2 && ends_name(at - 3) {
                        at - 2
                    } else {
                        return Some(at - 2);
                    }
                }
                _ => return None,
            };
        }
    }

    /// The last word of the kernel before `end`, if that is a name and no variable's.
    fn plain_name(&self, start: usize, mut end: usize) -> Option<usize> {
        let mut first = start;
        while self.is(first, "(") && self.after(first) == end {
            (first, end) = (first + 1, end - 1);
        }
        let last = end.checked_sub(1)?;
        let name =
            if self.is(last, ">") { self.opening_angle(last)?.checked_sub(1)? } else { last };
        let is_member = self.follows(name, &["."]) || self.follows(name, &["-", ">"]);
        let has_arguments = name != last;
        (!is_member && (has_arguments || !self.may_be_hidden(name))).then_some(name)
    }

    /// Whether the function or class around the word at `name` may declare a variable so named.
    fn may_be_hidden(&self, name: usize) -> bool {
        let (mut at, mut start) = (0, 0);
        while self.after(at) <= name || self.opens_namespace(at) {
            let is_edge = self.is_any(at, "; { }");
            at = if self.opens_namespace(at) { at + 1 } else { self.after(at) };
            start = if is_edge { at } else { start };
        }
        (start.max(1)..self.after(at)).any(|at| {
            let follows_type = self.is_word(at - 1) || self.is_any(at - 1, "* & > [ , .");
            self.text(at) == self.text(name) && follows_type && !self.is(at + 1, "<")
        })
    }

    pub fn opens_namespace(&self, at: usize) -> bool {
        let is_name = |&at: &usize| self.is_word(at) || self.is(at, ":");
        self.is(at, "{")
            && (self.text(at.wrapping_sub(1)).starts_with(b"\"")
                || (0..at).rev().take_while(is_name).any(|at| self.is(at, "namespace")))
    }

    /// Rewrites the launch whose `<<<` is at `open`, and says whether `hipLaunchKernelGGL` would
    /// not have done as well. `is_reversed` says that the compiler takes arguments from the right.
    pub fn launch(
        &mut self,
        open: usize,
        called: &HashSet<&[u8]>,
        is_reversed: bool,
    ) -> Option<bool> {
        let start = self.start_of_kernel(open)?;
        let ends = |&at: &usize| self.are(at, &[">", ">", ">", "("]);
        let close = self.outside_brackets(open..self.tokens.len()).find(ends)?;
        let kernel = self.spelling(start..open);
        // Outside a literal, a backslash is part of a letter's code, which a string takes too.
        let name = match kernel.contains(['"', '\'']) {
            true => kernel.trim().replace('\\', r"\\").replace('"', r#"\""#),
            false => kernel.trim().into(),
        };
        let needs_order = is_reversed && self.order_matters(close + 3);
        let is_called = (start..open).any(|at| called.contains(self.text(at)))
            && self.plain_name(start, open).is_some_and(|at| called.contains(self.text(at)));
        let (opening, closing) = if is_called {
            match needs_order {
                true => self.call_in_order(&kernel, close + 3, ")"),
                false => self.replace(self.inside(close + 3)?.end, "))"),
            }
            (start..open).for_each(|at| self.replace(at, ""));
            let callee = if needs_order { "" } else { &kernel };
            (format!(" (::oxshmem::cpu::Launch(\"{name}\","), format!("), {callee}"))
        } else {
            let probe = format!("oxshmem_probe({kernel})");
            let offer =
                format!("[&](auto oxshmem_probe) -> decltype({probe}) {{ return {probe}; }}");
            let by_name = "[&](auto&... oxshmem_args) { ";
            let mut closing = ")";
            if needs_order {
                self.insert_before(start, " (void)::oxshmem::WithLauncher{");
                self.call_in_order("oxshmem_launcher", close + 3, "; }}");
                closing = "), [&](auto& oxshmem_launcher) {";
            }
            self.insert_before(
                start,
                &format!(" ::oxshmem::cpu::launcher({offer}, \"{name}\", {by_name}"),
            );
            ("(oxshmem_args...); },".into(), closing.into())
        };
        for (at, new) in [(open, opening), (close, closing)] {
            self.replace(at, &new);
            (1..3).for_each(|next| self.replace(at + next, ""));
        }
        Some(is_called || needs_order)
    }
}
