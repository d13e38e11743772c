//! Has lanes keep track of where they are, so that the scheduler can tell which of a wave's are
//! together and which are behind. `oxshmem/cpu/steps.hpp` has the calls that this inserts.
//!
//! Places are counted in tokens from the start of their function, so an inline function reads the
//! same in every file.

use std::collections::HashSet;
use std::ops::Range;

use super::functions::Function;
use super::reach::Reach;
use super::source::Source;
use super::statement::{Kind, Statement};

pub fn instrument<'a>(source: &mut Source<'a>, functions: &[Function<'a>]) {
    let reach = Reach::of(source, functions);
    let bodies = functions.iter().filter_map(|it| Some(it.body.as_ref()?.start - 1)).collect();
    for (index, function) in functions.iter().enumerate() {
        let Some(body) = function.body.clone() else { continue };
        let sync_points =
            body.clone().filter(|&at| reach.converges(source, function, at)).collect();
        let polls = function.is_device && reach.may_poll(source, index, body.clone());
        let (reach, bodies) = (&reach, &bodies);
        Writer { source, reach, bodies, index, body, sync_points, polls, jumps: Vec::new() }
            .function();
    }
}

/// Instruments one function.
struct Writer<'a, 'b> {
    source: &'b mut Source<'a>,
    reach: &'b Reach<'a>,
    /// The opening brace of every function.
    bodies: &'b HashSet<usize>,
    index: usize,
    body: Range<usize>,
    /// The tokens at which lanes may have to converge, in order.
    sync_points: Vec<usize>,
    polls: bool,
    /// Each `goto`, and its label.
    jumps: Vec<(usize, usize)>,
}

impl Writer<'_, '_> {
    fn function(mut self) {
        if self.sync_points.is_empty() && !self.polls {
            return;
        }
        let (source, body) = (&*self.source, self.body.clone());
        let Some(block) = Statement::parse(source, body.start - 1) else { return };
        for jump in body.clone().filter(|&at| source.is(at, "goto")) {
            let is_label =
                |&at: &usize| source.text(at) == source.text(jump + 1) && source.is_colon(at + 1);
            self.jumps.extend(body.clone().find(is_label).map(|label| (jump, label)));
        }
        let loops = self.jumps.iter().filter(|&&(jump, label)| self.converges(&(label..jump)));
        let loops: Vec<_> = loops.map(|it| it.0).collect();
        self.sync_points.extend(loops);
        self.sync_points.sort_unstable();
        if self.converges(&body) {
            // Lanes that call different functions through one pointer differ in this number.
            let call = self.step("call", body.start - 1, body.len());
            self.source.insert_after(body.start - 1, &call);
        }
        self.statement(&block, false);
    }

    fn converges(&self, tokens: &Range<usize>) -> bool {
        let next = self.sync_points.partition_point(|&at| at < tokens.start);
        self.sync_points.get(next).is_some_and(|&at| at < tokens.end)
    }

    fn place(&self, at: usize) -> usize {
        at + 1 - self.body.start
    }

    /// The declaration of a step that lasts to the end of its block.
    fn step(&self, kind: &str, at: usize, id: usize) -> String {
        let name = format!("oxshmem_{kind}_{}_{}", self.index, self.place(at));
        let attribute = "__attribute__((unused, cleanup(oxshmem_leave_step)))";
        format!(" ::oxshmem::cpu::Entered {name} {attribute} ({id}, {});", kind == "call")
    }

    fn mark(&self, at: usize) -> String {
        format!(" ::oxshmem::cpu::come_to({});", self.place(at))
    }

    /// Whether a jump leads into it, which C++ forbids past a step's declaration.
    fn is_entered(&self, statement: &Statement) -> bool {
        let tokens = &statement.tokens;
        self.jumps.iter().any(|(jump, label)| tokens.contains(label) && !tokens.contains(jump))
            || statement.has_outer_case(self.source)
    }

    /// Puts a statement in a block that begins with `first`. Text goes after the token before it,
    /// so that a pragma stays next to its loop.
    fn enclose(&mut self, statement: &Statement, first: &str, within: impl FnOnce(&mut Self)) {
        if first.is_empty() {
            return within(self);
        }
        self.source.insert_after(statement.tokens.start - 1, &format!(" {{{first}"));
        within(self);
        self.source.insert_after(statement.tokens.end - 1, " }");
    }

    /// `in_block` says whether another statement can stand before it.
    fn statement(&mut self, statement: &Statement, in_block: bool) {
        let (Statement { kind, tokens, parts }, converges) =
            (statement, self.converges(&statement.tokens));
        if !converges && !self.polls {
            return;
        }
        if converges && in_block && *kind != Kind::Labelled {
            // Without the semicolon, clang takes this for misleading indentation.
            self.source.insert_after(tokens.start - 1, &format!(";{}", self.mark(tokens.start)));
        }
        let step = |writer: &Self, kind: &str, statement: &Statement| {
            let (start, is_wanted) =
                (statement.tokens.start, converges && !writer.is_entered(statement));
            if is_wanted { writer.step(kind, start, writer.place(start)) } else { String::new() }
        };
        match kind {
            Kind::Block => parts.iter().for_each(|part| self.statement(part, true)),
            Kind::Labelled => self.statement(&parts[0], in_block),
            Kind::If => {
                let condition_end = parts[0].tokens.start;
                self.operands(tokens.start..condition_end);
                for arm in parts {
                    let first = match self.converges(&arm.tokens) {
                        true => self.mark(condition_end - 1) + &step(self, "branch", arm),
                        false => String::new(),
                    };
                    self.enclose(arm, &first, |writer| writer.statement(arm, false));
                }
            }
            Kind::Loop | Kind::Switch => {
                let (body, mut first) = (&parts[0], String::new());
                if *kind == Kind::Loop {
                    first = step(self, "call", body);
                    if self.polls && self.reach.may_poll(self.source, self.index, tokens.clone()) {
                        first += " ::oxshmem::cpu::may_be_polling();";
                    }
                }
                self.enclose(statement, &step(self, "whole", statement), |writer| {
                    writer.operands(tokens.start..body.tokens.start);
                    writer.enclose(body, &first, |writer| writer.statement(body, false));
                    writer.operands(body.tokens.end..tokens.end);
                });
            }
            Kind::Other if !converges => {}
            Kind::Other if self.source.is(tokens.start, "goto") => {
                self.enclose(statement, " ::oxshmem::cpu::lockstep();", |_| ());
            }
            Kind::Other => {
                // An assignment works out its right side first. So all lanes load, and then store.
                let store = self.reach.store_at(tokens.start);
                if let Some(operator) = store {
                    self.source.insert_before(tokens.start, "(::oxshmem::cpu::lockstep(), ");
                    self.operands(tokens.start..operator);
                    self.source.insert_after(operator - 1, ")");
                }
                self.operands(store.unwrap_or(tokens.start)..tokens.end);
                if store.is_some() {
                    self.source.insert_before(tokens.end - 1, ", ::oxshmem::cpu::lockstep()");
                }
            }
        }
    }

    /// Makes a step of each operand of `?:`, `&&` and `||` that only some lanes may evaluate.
    fn operands(&mut self, tokens: Range<usize>) {
        let (mut at, mut questions) = (tokens.start, 0);
        while at < tokens.end {
            let source = &*self.source;
            if self.bodies.contains(&at) {
                at = source.after(at);
                continue;
            }
            let operator = ["&&", "||", "?"].into_iter().find(|it| source.is_operator(at, it));
            let operator = operator.or((questions > 0 && source.is_colon(at)).then_some(":"));
            at += operator.map_or(1, str::len);
            let Some(operator) = operator else { continue };
            questions += i32::from(operator == "?") - i32::from(operator == ":");
            let names_wave_function =
                |&end: &usize| (at..end).any(|at| self.reach.names_wave_function(source, at));
            let is_operand =
                !source.is_any(at, "throw > = .") && !source.is(at.wrapping_sub(3), "auto");
            if let Some(end) =
                operand_end(source, at, operator).filter(|_| is_operand).filter(names_wave_function)
            {
                let step = format!("::oxshmem::cpu::Entered({}, false)", self.place(at));
                self.source
                    .insert_before(at, &format!(" ::oxshmem::cpu::leave_with(((void){step}, ("));
                self.operands(at..end);
                self.source.insert_after(end - 1, "), ::oxshmem::cpu::Keep()))");
                at = end;
            }
        }
    }
}

/// Where the operand ends that begins at `start`, after `operator`; none, if that is in doubt.
fn operand_end(source: &Source, start: usize, operator: &str) -> Option<usize> {
    let (is_logical, mut questions) = (matches!(operator, "&&" | "||"), 0);
    let (mut at, mut has_angle) = (start, false);
    loop {
        let ends = match source.text(at) {
            b"" => return None,
            b")" | b"]" | b"}" | b";" => true,
            b"," if operator == "?" || questions > 0 => false,
            b"," if has_angle && source.level(at).any(|at| source.is(at, ">")) => return None,
            b"," => true,
            b"." => source.is_operator(at, "...") && !source.is(at - 1, "sizeof"),
            b"=" if is_logical && source.assigns(at) => return None,
            b"?" => {
                questions += 1;
                is_logical
            }
            b":" if source.is_colon(at) => {
                questions -= 1;
                questions < 0
            }
            b"|" => is_logical && source.is_operator(at, "||"),
            b"&" => operator == "&&" && source.is_operator(at, "&&"),
            other => {
                has_angle |= other == b"<";
                false
            }
        };
        if ends {
            return Some(at);
        }
        at = if source.is_word(at) { source.past_template_arguments(at) } else { source.after(at) };
    }
}
