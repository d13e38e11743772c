//! A function's body as a tree of statements.

use std::ops::Range;

use super::source::Source;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Block,
    If,
    Loop,
    Switch,
    /// A statement behind a label or a `case`.
    Labelled,
    Other,
}

pub struct Statement {
    pub kind: Kind,
    pub tokens: Range<usize>,
    pub parts: Vec<Statement>,
}

impl Statement {
    /// The statement that begins at `start`; none, if it is not C++ as far as this knows it.
    pub fn parse(source: &Source, start: usize) -> Option<Self> {
        let mut at = start;
        while source.are(at, &["[", "["]) {
            at = source.after(at);
        }
        let part = |at| Self::parse(source, at);
        let past =
            |at, bracket| Some(source.inside(at).filter(|_| source.is(at, bracket))?.end + 1);
        let ending_with = |kind, parts: Vec<Self>| {
            Some(Self { kind, tokens: start..parts.last()?.tokens.end, parts })
        };
        let (kind, end, parts) = match source.text(at) {
            b"{" => {
                let (Range { start: mut next, end }, mut parts) = (source.inside(at)?, Vec::new());
                while next < end {
                    next = parts.push_mut(part(next)?).tokens.end;
                }
                (Kind::Block, end + 1, parts)
            }
            b"if" => {
                let condition = at + 1 + usize::from(source.is(at + 1, "constexpr"));
                let mut arms = vec![part(past(condition, "(")?)?];
                if source.is(arms[0].tokens.end, "else") {
                    arms.push(part(arms[0].tokens.end + 1)?);
                }
                return ending_with(Kind::If, arms);
            }
            b"for" | b"while" => return ending_with(Kind::Loop, vec![part(past(at + 1, "(")?)?]),
            b"switch" => return ending_with(Kind::Switch, vec![part(past(at + 1, "(")?)?]),
            b"do" => {
                let body = part(at + 1)?;
                let end = past(body.tokens.end + 1, "(").filter(|&end| source.is(end, ";"))?;
                (Kind::Loop, end + 1, vec![body])
            }
            b"try" => {
                let mut end = past(at + 1, "{")?;
                while source.is(end, "catch") {
                    end = past(past(end + 1, "(")?, "{")?;
                }
                (Kind::Other, end, Vec::new())
            }
            word if word == b"case" || source.is_word(at) && source.is_colon(at + 1) => {
                let mut questions = 0;
                let colon = source.level(at).find(|&at| {
                    questions += i32::from(source.is(at, "?")) - i32::from(source.is_colon(at));
                    questions < 0
                })?;
                return ending_with(Kind::Labelled, vec![part(colon + 1)?]);
            }
            _ => (Kind::Other, source.level(at).find(|&at| source.is(at, ";"))? + 1, Vec::new()),
        };
        Some(Self { kind, tokens: start..end, parts })
    }

    /// Whether it holds a `case` of a `switch` around it.
    pub fn has_outer_case(&self, source: &Source) -> bool {
        match self.kind {
            Kind::Switch => false,
            Kind::Labelled if source.is_any(self.tokens.start, "case default") => true,
            _ => self.parts.iter().any(|part| part.has_outer_case(source)),
        }
    }
}
