//! Finds the program's kernels, device functions and lambdas.

use std::ops::Range;

use super::source::Source;
use super::tokens::{DEVICE_MARK, GLOBAL_MARK};

/// The words before a parenthesis that holds no parameters.
const SPECIFIERS: &str = "__attribute__ __declspec alignas decltype noexcept requires sizeof";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Kind {
    #[default]
    Named,
    /// A lambda or an `operator()`, whose calls do not name it.
    Callable,
    /// Any other operator, whose calls do not look like calls.
    Operator,
    /// GNU's `({ ... })`, which runs where it stands.
    Expression,
}

#[derive(Default)]
pub struct Function<'a> {
    pub kind: Kind,
    /// Each word of its head that may be its name.
    pub names: Vec<&'a [u8]>,
    pub is_kernel: bool,
    /// Whether it is marked for the device, or lies within a function that is.
    pub is_device: bool,
    pub is_template: bool,
    /// From its head to its end.
    pub extent: Range<usize>,
    pub parameters: Range<usize>,
    /// What is between its braces.
    pub body: Option<Range<usize>>,
}

impl<'a> Function<'a> {
    pub fn name(&self) -> Option<&'a [u8]> {
        self.names.last().copied()
    }

    pub fn has_defaults(&self, source: &Source) -> bool {
        self.parameters.clone().any(|at| source.assigns(at))
    }

    /// Its parameters as they are spelt, without their defaults.
    pub fn signature(&self, source: &Source<'a>) -> Vec<&'a [u8]> {
        let (mut spelt, mut in_default) = (Vec::new(), false);
        for at in source.level(self.parameters.start) {
            in_default = source.assigns(at) || in_default && !source.is(at, ",");
            if !in_default {
                spelt.extend((at..source.after(at)).map(|at| source.text(at)));
            }
        }
        spelt
    }

    fn unnamed(kind: Kind, start: usize, body: Range<usize>) -> Self {
        let (extent, parameters) = (start..body.end, start..start);
        Self { kind, extent, parameters, body: Some(body), ..Self::default() }
    }
}

/// In the order in which they begin.
pub fn find<'a>(source: &Source<'a>) -> Vec<Function<'a>> {
    let (mut functions, mut device_until) = (Vec::<Function>::new(), 0);
    for (at, token) in source.tokens.iter().enumerate().filter(|(_, token)| !token.is_ours) {
        let found = if token.is(DEVICE_MARK) || token.is(GLOBAL_MARK) {
            marked(source, at)
        } else if token.is("[") && (!token.is_system || at < device_until) {
            lambda(source, at)
        } else if at < device_until && source.are(at, &["(", "{"]) {
            let body = source.inside(at + 1).filter(|body| source.is(body.end - 1, ";"));
            body.map(|body| Function::unnamed(Kind::Expression, at, body))
        } else {
            None
        };
        // A head may have two marks.
        let is_new =
            |it: &Function| functions.last().is_none_or(|last| last.extent.end != it.extent.end);
        if let Some(mut function) = found.filter(is_new) {
            function.is_device |= at < device_until;
            if function.is_device {
                device_until = device_until.max(function.extent.end);
            }
            functions.push(function);
        }
    }
    functions
}

/// The function whose head has a mark at `mark`; none, if that is a variable's.
fn marked<'a>(source: &Source<'a>, mark: usize) -> Option<Function<'a>> {
    let (mut kind, mut names, mut parameters) = (Kind::Named, Vec::new(), None);
    let mut in_initializers = false;
    for at in source.level(mark + 1) {
        let before = at - 1;
        match source.text(at) {
            b"operator" if source.are(at + 1, &["(", ")"]) => kind = Kind::Callable,
            b"operator" => kind = Kind::Operator,
            b"(" if !in_initializers && !source.is_any(before, SPECIFIERS) => {
                let is_specialized = source.is(before, ">") && kind == Kind::Named;
                let angle = is_specialized.then(|| source.opening_angle(before)).flatten();
                let name = angle.map_or(before, |angle| angle.wrapping_sub(1));
                if kind == Kind::Named && source.is_word(name) && !source.is(at + 1, "*") {
                    names.push(source.text(name));
                }
                parameters = source.inside(at);
            }
            b":" => in_initializers |= parameters.is_some() && source.is_colon(at),
            b"{" if in_initializers && (source.is_word(before) || source.is(before, ">")) => {}
            b"{" if source.is(before, "=") => return None,
            b";" if source.follows(at, &["=", "default"])
                || source.follows(at, &["=", "delete"]) =>
            {
                return None;
            }
            b"{" | b";" => {
                let (parameters, body) = (parameters?, source.inside(at));
                let mut head = (0..mark).rev().take_while(|&at| !source.is_any(at, "; { }"));
                return Some(Function {
                    kind,
                    names,
                    is_kernel: source.is(mark, GLOBAL_MARK),
                    is_device: true,
                    is_template: head.any(|at| source.is(at, "template"))
                        || parameters.clone().any(|at| source.is(at, "auto")),
                    extent: mark..body.as_ref().map_or(at, |body| body.end),
                    parameters,
                    body,
                });
            }
            _ => {}
        }
    }
    None
}

/// The lambda whose captures begin at `open`, if they do. HIP lets a device call any.
fn lambda<'a>(source: &Source<'a>, open: usize) -> Option<Function<'a>> {
    let (before, next) = (open.wrapping_sub(1), source.after(open));
    let subscripts = source.is_word(before) && !source.is_any(before, "return else do");
    let is_marked = source.is(next, DEVICE_MARK);
    if subscripts
        || source.is_any(before, ") ] [")
        || source.is(open + 1, "[")
        || !is_marked && !source.is_any(next, "( { < - mutable")
    {
        return None;
    }
    let brace = source.level(next).find(|&at| source.is_any(at, "{ ;"))?;
    let body = source.inside(brace).filter(|body| body.clone().any(|at| source.is(at, ";")))?;
    let variable = source.is(before, "=").then(|| source.text(before.wrapping_sub(1)));
    let lambda = Function::unnamed(Kind::Callable, open, body);
    Some(Function { names: variable.into_iter().collect(), is_device: is_marked, ..lambda })
}
