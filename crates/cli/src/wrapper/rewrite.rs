//! Turns the two parts of HIP that are not C++ into C++: `<<<...>>>` and `extern __shared__`.
//! Every line stays where it is, so messages and debuggers name the program's own.

use std::ops::Range;

use super::Result;
use super::tokens::{Token, place, tokens};

/// What `__shared__` is while a source is preprocessed.
pub const SHARED_MARK: &str = "__oxshmem_shared";
/// The words that can stand just before an expression, and are no part of it.
const KEYWORDS: [&str; 7] = ["else", "do", "return", "if", "while", "for", "constexpr"];

pub struct Rewritten {
    pub text: Vec<u8>,
    /// Whether the source needed more than `__shared__` defined.
    pub was_not_cpp: bool,
}

struct Source<'a> {
    tokens: Vec<Token<'a>>,
    edits: Vec<(Range<usize>, String)>,
}

pub fn rewrite(text: &[u8]) -> Result<Rewritten> {
    let mut source = Source { tokens: tokens(text), edits: Vec::new() };
    let mut was_not_cpp = false;
    for at in 0..source.tokens.len() {
        if source.is(at, SHARED_MARK) {
            source.replace(at, "thread_local");
            was_not_cpp |= source.dynamic_shared(at);
        } else if source.are(at, &["<", "<", "<"]) && !source.is(at.wrapping_sub(1), "operator") {
            source.launch(at).ok_or_else(|| {
                let place = place(text, source.tokens[at].start);
                format!(
                    "{place}: this launch is not of the form kernel<<<grid, block>>>(arguments)"
                )
            })?;
            was_not_cpp = true;
        }
    }

    source.edits.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut rewritten, mut done) = (Vec::with_capacity(text.len()), 0);
    for (range, new) in source.edits {
        rewritten.extend(&text[done..range.start.max(done)]);
        rewritten.extend(new.as_bytes());
        done = range.end.max(done);
    }
    rewritten.extend(&text[done..]);
    Ok(Rewritten { text: rewritten, was_not_cpp })
}

impl Source<'_> {
    fn is(&self, at: usize, text: &str) -> bool {
        self.tokens.get(at).is_some_and(|token| token.is(text))
    }

    fn are(&self, at: usize, texts: &[&str]) -> bool {
        texts.iter().enumerate().all(|(index, text)| self.is(at + index, text))
    }

    /// Whether the tokens just before `at` are these.
    fn follows(&self, at: usize, texts: &[&str]) -> bool {
        at.checked_sub(texts.len()).is_some_and(|at| self.are(at, texts))
    }

    fn replace(&mut self, at: usize, new: &str) {
        self.edits.push((self.tokens[at].start..self.tokens[at].end(), new.into()));
    }

    fn insert_before(&mut self, at: usize, new: &str) {
        self.edits.push((self.tokens[at].start..self.tokens[at].start, new.into()));
    }

    /// Of `places`, which run forwards or backwards, those outside any brackets that open among
    /// them. A pair's last bracket counts as outside. They end where the statement does.
    fn outside_brackets(&self, places: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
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
    fn opening_angle(&self, close: usize) -> Option<usize> {
        let mut depth = 0;
        self.outside_brackets((0..=close).rev()).find(|&at| {
            depth += i32::from(self.is(at, ">")) - i32::from(self.is(at, "<"));
            depth == 0
        })
    }

    /// The first token of the name, member, element or call that ends just before `end`.
    fn start_of_kernel(&self, mut end: usize) -> Option<usize> {
        let ends_name = |at: usize| {
            let token = self.tokens[at];
            token.is_word() && !KEYWORDS.iter().any(|word| token.is(word)) || token.is(">")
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

    /// The tokens on one line. Those that touched still do.
    fn spelling(&self, range: Range<usize>) -> String {
        let spaced = range.flat_map(|at| {
            let touches = self.tokens[at].end() == self.tokens[at + 1].start;
            [self.tokens[at].text, if touches { b"" } else { b" " }]
        });
        String::from_utf8_lossy(&spaced.collect::<Vec<_>>().concat()).into()
    }

    /// Makes the call that `hipLaunchKernelGGL` makes, of the launch whose `<<<` is at `open`.
    fn launch(&mut self, open: usize) -> Option<()> {
        let start = self.start_of_kernel(open)?;
        let ends = |&at: &usize| self.are(at, &[">", ">", ">", "("]);
        let close = self.outside_brackets(open..self.tokens.len()).find(ends)?;
        let kernel = self.spelling(start..open);
        let probe = format!("oxshmem_probe({kernel})");
        let name = kernel.trim().replace('\\', r"\\").replace('"', r#"\""#);
        let offer = format!("[&](auto oxshmem_probe) -> decltype({probe}) {{ return {probe}; }}");
        self.insert_before(
            start,
            &format!(
                " ::oxshmem::cpu::launcher({offer}, \"{name}\", [&](auto&... oxshmem_args) {{ "
            ),
        );
        for (at, new) in [(open, "(oxshmem_args...); },"), (close, ")")] {
            self.replace(at, new);
            (1..3).for_each(|next| self.replace(at + next, ""));
        }
        Some(())
    }

    /// If the `__shared__` at `mark` is `extern`, makes each array of its declaration a reference.
    fn dynamic_shared(&mut self, mark: usize) -> bool {
        let is_edge = |&at: &usize| [";", "{", "}"].iter().any(|edge| self.is(at, edge));
        let start = (0..mark).rev().find(is_edge).map_or(0, |at| at + 1);
        let Some(end) = (mark..self.tokens.len()).find(is_edge) else { return false };
        let Some(storage) = (start..end).find(|&at| self.is(at, "extern")) else { return false };
        let is_array = |&at: &usize| self.tokens[at].is_word() && self.are(at + 1, &["[", "]"]);
        let arrays: Vec<_> = (mark..end).filter(is_array).collect();
        for &name in &arrays {
            let comma = self.outside_brackets(name..end).find(|&at| self.is(at, ","));
            self.replace(name, &format!("(&{})", self.spelling(name..name + 1)));
            self.insert_before(comma.unwrap_or(end), " = ::oxshmem::cpu::DynamicShared{}");
        }
        if !arrays.is_empty() {
            self.replace(storage, "static");
        }
        !arrays.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rstest::rstest;

    use super::*;

    fn text(source: &str) -> String {
        String::from_utf8(rewrite(source.as_bytes()).unwrap().text).unwrap()
    }

    #[rstest]
    #[case("x = 1; ", "k")]
    #[case("if (a) ", "::a::b<c<d>, (1 > 2)>::template e<f>")]
    #[case("else ", "::k")]
    #[case("if (a < b) ", "(*pointer)")]
    #[case("if constexpr (a) ", "(k<1, 2>)")]
    #[case("case 1: ", "table[i][j].choose(1)->kernel")]
    #[case("return ", "pick<int>(2)")]
    #[case("for (;;) ", "k<>")]
    fn the_whole_kernel_is_found_and_no_more(#[case] before: &str, #[case] kernel: &str) {
        let rewritten = text(&format!("{before}{kernel}<<<(a >> 1), n<1>>>>(x);"));
        let start = format!("{before} ::oxshmem::cpu::launcher([&](auto oxshmem_probe)");
        assert!(rewritten.starts_with(&start), "{rewritten}");
        assert!(rewritten.contains(&format!("decltype(oxshmem_probe({kernel}))")), "{rewritten}");
        assert!(rewritten.ends_with("},(a >> 1), n<1>)(x);"), "{rewritten}");
    }

    #[rstest]
    #[case(r#"puts("k<<<1, 1>>>() \" <<<"); char c = '"'; int n = 1'000;"#)]
    #[case("R\"x(\")\" k<<<1, 1>>>()\n)x\"")]
    #[case("friend A operator<<<T>(A, B); a<b<c<d>>>(e);")]
    #[case("#pragma message <<<\n/* <<< */ extern thread_local int a[];")]
    #[case("\"unclosed \\")]
    #[case("R\"")]
    fn what_is_cpp_already_is_left_alone(#[case] source: &str) {
        assert_eq!(text(source), source);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_source_is_refused_or_keeps_its_lines(
            source in r#"(k<<<1>>>\(|<<<|>>>|extern |__oxshmem_shared |a\[\]|R"|::|[-<>()\[\]{};,.k1 "\n]){0,20}"#
        ) {
            if let Ok(Rewritten { text, .. }) = rewrite(source.as_bytes()) {
                prop_assert_eq!(text.split(|&it| it == b'\n').count(), source.split('\n').count());
            }
        }
    }

    #[test]
    fn lines_stay_where_they_are() {
        let source = "k<1,\n2><<<a,\n# 9 \"b.h\" 3\nb>>\n>(c);\n";
        assert_eq!(text(source).lines().nth(2), source.lines().nth(2));
        assert_eq!(text(source).lines().count(), 5);
    }

    #[rstest]
    #[case("k<<<1, 1>>(a); b<c<d<e>>>(f);")]
    #[case("<<<1, 1>>>();")]
    fn a_broken_launch_is_refused_with_its_line(#[case] launch: &str) {
        let source = format!("# 10 \"a.hip\"\n\n;{launch}");
        assert!(rewrite(source.as_bytes()).err().unwrap().to_string().starts_with("a.hip:11: "));
    }
}
