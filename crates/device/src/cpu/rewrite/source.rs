//! A preprocessed source as tokens, and the edits to it.

use std::ops::Range;

use super::tokens::{Token, tokens};

pub struct Source<'a> {
    pub tokens: Vec<Token<'a>>,
    /// For a bracket that opens, the one that closes it or else the end. For any other token, itself.
    closers: Vec<usize>,
    /// Those at one place apply in the order in which they were made.
    pub edits: Vec<(Range<usize>, String)>,
}

impl<'a> Source<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        let tokens = tokens(text);
        let (mut closers, mut open) = (Vec::from_iter(0..tokens.len()), Vec::new());
        for (at, token) in tokens.iter().enumerate() {
            match token.text {
                b"(" | b"[" | b"{" => open.push(at),
                b")" | b"]" | b"}" => _ = open.pop().map(|opener| closers[opener] = at),
                _ => {}
            }
        }
        open.into_iter().for_each(|opener| closers[opener] = tokens.len());
        Self { tokens, closers, edits: Vec::new() }
    }

    /// The text with its edits.
    pub fn finish(mut self, text: &[u8]) -> Vec<u8> {
        self.edits.sort_by_key(|(range, _)| (range.start, range.end));
        let (mut rewritten, mut done) = (Vec::with_capacity(text.len()), 0);
        for (range, new) in self.edits {
            rewritten.extend(&text[done..range.start.max(done)]);
            rewritten.extend(new.as_bytes());
            done = range.end.max(done);
        }
        rewritten.extend(&text[done..]);
        rewritten
    }

    /// Empty beyond either end.
    pub fn text(&self, at: usize) -> &'a [u8] {
        self.tokens.get(at).map_or(b"", |token| token.text)
    }

    pub fn is_word(&self, at: usize) -> bool {
        self.tokens.get(at).is_some_and(|token| token.is_word())
    }

    /// Whether the token is among these, which spaces separate.
    pub fn is_any(&self, at: usize, texts: &str) -> bool {
        texts.split(' ').any(|text| self.is(at, text))
    }

    /// Whether the characters of `operator` stand at `at`, with no space among them.
    pub fn is_operator(&self, at: usize, operator: &str) -> bool {
        (0..operator.len()).all(|index| {
            self.is(at.wrapping_add(index), &operator[index..=index])
                && self.tokens[at + index].start == self.tokens[at].start + index
        })
    }

    /// Whether this is a `:` that is no part of a `::`.
    pub fn is_colon(&self, at: usize) -> bool {
        self.is(at, ":")
            && !self.is_operator(at, "::")
            && !self.is_operator(at.wrapping_sub(1), "::")
    }

    /// Whether this is the `=` of an assignment, and not of a comparison.
    pub fn assigns(&self, at: usize) -> bool {
        let ends =
            |operator: &str| self.is_operator((at + 1).wrapping_sub(operator.len()), operator);
        let compares = self.is_operator(at, "==") || ["==", "!=", "<=", ">="].into_iter().any(ends);
        self.is(at, "=") && (!compares || ends("<<=") || ends(">>="))
    }

    /// The token after this one, or after the brackets that it opens.
    pub fn after(&self, at: usize) -> usize {
        self.closers.get(at).map_or(at, |&closer| closer) + 1
    }

    /// The tokens from `at` to the bracket that closes around it, with each pair of brackets
    /// among them as its first.
    pub fn level(&self, at: usize) -> impl Iterator<Item = usize> {
        let places = std::iter::successors(Some(at), |&at| Some(self.after(at)));
        places.take_while(|&at| !matches!(self.text(at), b")" | b"]" | b"}" | b""))
    }

    /// What is between the brackets that open at `at`, if they close.
    pub fn inside(&self, at: usize) -> Option<Range<usize>> {
        let closer = *self.closers.get(at)?;
        (at < closer && closer < self.tokens.len()).then_some(at + 1..closer)
    }

    pub fn is(&self, at: usize, text: &str) -> bool {
        self.tokens.get(at).is_some_and(|token| token.is(text))
    }

    pub fn are(&self, at: usize, texts: &[&str]) -> bool {
        texts.iter().enumerate().all(|(index, text)| self.is(at + index, text))
    }

    /// Whether the tokens just before `at` are these.
    pub fn follows(&self, at: usize, texts: &[&str]) -> bool {
        at.checked_sub(texts.len()).is_some_and(|at| self.are(at, texts))
    }

    pub fn replace(&mut self, at: usize, new: &str) {
        self.edits.push((self.tokens[at].start..self.tokens[at].end(), new.into()));
    }

    pub fn insert_before(&mut self, at: usize, new: &str) {
        self.edits.push((self.tokens[at].start..self.tokens[at].start, new.into()));
    }

    pub fn insert_after(&mut self, at: usize, new: &str) {
        self.edits.push((self.tokens[at].end()..self.tokens[at].end(), new.into()));
    }

    /// Of `places`, which run forwards or backwards, those outside any brackets that open among
    /// them. A pair's last bracket counts as outside. They end where the statement does.
    pub fn outside_brackets(
        &self,
        places: impl Iterator<Item = usize>,
    ) -> impl Iterator<Item = usize> {
        let mut depth = 0;
        let with_depth = places.map(move |at| {
            match self.tokens[at].text {
                b"(" | b"[" | b"{" => depth += 1,
                b")" | b"]" | b"}" => depth -= 1,
                _ => {}
            }
            (at, depth)
        });
        with_depth.filter(|it| it.1 == 0).map(|it| it.0).take_while(|&at| !self.is(at, ";"))
    }

    /// The `<` that the `>` at `close` belongs to.
    pub fn opening_angle(&self, close: usize) -> Option<usize> {
        let mut depth = 0;
        self.outside_brackets((0..=close).rev()).find(|&at| {
            depth += i32::from(self.is(at, ">")) - i32::from(self.is(at, "<"));
            depth == 0
        })
    }

    /// The token after the word at `name`, or after its template arguments if a call or a member
    /// follows them. Otherwise they cannot be told from comparisons.
    pub fn past_template_arguments(&self, name: usize) -> usize {
        let is_edge =
            |at| self.is_any(at, "; ?") || ["&&", "||"].iter().any(|it| self.is_operator(at, it));
        let mut depth = 0;
        let close = self.level(name + 1).take_while(|&at| !is_edge(at)).find(|&at| {
            depth += i32::from(self.is(at, "<")) - i32::from(self.is(at, ">"));
            depth <= 0
        });
        let is_used = |&at: &usize| self.is_any(at + 1, "( {") || self.is_operator(at + 1, "::");
        close.filter(|&at| at > name + 1).filter(is_used).unwrap_or(name) + 1
    }

    /// The tokens on one line. Those that touched still do.
    pub fn spelling(&self, range: Range<usize>) -> String {
        let spaced = range.flat_map(|at| {
            let touches = self.tokens[at].end() == self.tokens[at + 1].start;
            [self.tokens[at].text, if touches { b"" } else { b" " }]
        });
        String::from_utf8_lossy(&spaced.collect::<Vec<_>>().concat()).into()
    }
}
