//! Turns preprocessed HIP into C++ that behaves on the CPU as it would on a GPU.
//! Every line stays where it is, so messages and debuggers name the program's own.

mod argument_order;
mod control_flow;
mod dynamic_shared;
mod functions;
mod launches;
mod reach;
mod source;
mod statement;
mod tokens;

use std::collections::HashSet;

pub use argument_order::order_nvccs_launches;
use source::Source;
pub use tokens::MARKING_OPTION;
use tokens::{DEVICE_MARK, GLOBAL_MARK, MACRO_MARK, SHARED_MARK};

/// A source that any C++ compiler takes.
pub struct Rewritten {
    /// It is preprocessed already.
    pub text: Vec<u8>,
    /// Whether the source as it was written would not compile, or would behave otherwise.
    pub is_needed: bool,
    /// Whether it uses the kernel language without its header, as a GPU's compilers allow.
    pub lacks_header: bool,
}

/// `has_host_code` says whether kernels may be launched from C++.
pub fn rewrite(text: &[u8], has_host_code: bool) -> Result<Rewritten, String> {
    let mut source = Source::new(text);
    let functions = functions::find(&source);
    let called = match has_host_code {
        true => launches::defer_kernels(&mut source, &functions),
        false => HashSet::new(),
    };
    control_flow::instrument(&mut source, &functions);
    let (mut is_needed, mut in_macro) = (!source.edits.is_empty(), false);
    let (is_reversed, mut declared) = (argument_order::is_reversed(&source), Default::default());
    for at in 0..source.tokens.len() {
        if source.is(at, SHARED_MARK) {
            source.replace(at, "thread_local");
            is_needed |= source.dynamic_shared(at, &mut declared);
        } else if [DEVICE_MARK, GLOBAL_MARK, MACRO_MARK].iter().any(|mark| source.is(at, mark)) {
            source.replace(at, &" ".repeat("__device__".len()));
            in_macro |= source.is(at, MACRO_MARK);
        } else if source.are(at, &["<", "<", "<"]) && !source.is(at.wrapping_sub(1), "operator") {
            let is_special = source.launch(at, &called, is_reversed).ok_or_else(|| {
                let place = tokens::place(text, source.tokens[at].start);
                format!(
                    "{place}: this launch is not of the form kernel<<<grid, block>>>(arguments)"
                )
            })?;
            is_needed |= is_special | !std::mem::take(&mut in_macro);
        }
    }
    let is_unknown = |at| source.is_any(at, "__global__ __device__ __host__ __constant__");
    let lacks_header =
        (0..source.tokens.len()).any(|at| source.text(at).ends_with(b"__") && is_unknown(at));
    Ok(Rewritten { text: source.finish(text), is_needed, lacks_header })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rstest::rstest;

    use super::*;

    fn text(source: &str) -> String {
        String::from_utf8(rewrite(source.as_bytes(), true).unwrap().text).unwrap()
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
            source in r#"(k<<<1>>>\(|<<<|>>>|extern |__oxshmem_shared |a\[\]|R"|::|[-<>()\[\]{};,.k1 "\n]){0,20}"#,
            body in r#"(if \(k\)|else |do |while \(k\)|case |goto |volatile |__any\(k\)|&&|\{k;\}|[?:=*;k\[\]\n]){0,12}"#,
        ) {
            let source = format!("template __oxshmem_global k() {{{body};}} {source}");
            if let Ok(Rewritten { text, .. }) = rewrite(source.as_bytes(), true) {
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
        assert!(rewrite(source.as_bytes(), true).err().unwrap().starts_with("a.hip:11: "));
    }
}
