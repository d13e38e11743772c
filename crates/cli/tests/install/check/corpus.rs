//! The programs of `tests/check`, each with its mistake and without.

use std::collections::BTreeSet;

use rstest::rstest;

use super::lines_of;
use crate::site::{Site, site};

struct Case<'a> {
    name: &'a str,
    pes: &'a str,
    /// The kinds of finding, and their lines.
    marks: BTreeSet<(String, usize)>,
}

fn cases(source: &str) -> Vec<Case<'_>> {
    let mut cases = Vec::new();
    for (line, number) in source.lines().zip(1..) {
        if let Some((name, pes)) = line.strip_prefix("CASE(").and_then(|it| it.split_once(", ")) {
            cases.push(Case { name, pes: pes.trim_end_matches(") {"), marks: BTreeSet::new() });
        } else if let Some((_, kind)) = line.split_once(";  // ") {
            cases.last_mut().unwrap().marks.insert((kind.into(), number));
        }
    }
    cases
}

#[rstest]
#[case::host("oshcc", "host.c")]
#[case::threads("oshcc -fopenmp", "threads.c")]
#[case::kernels("oshc++ -O1", "kernels.hip")]
#[ignore = "slow: make test-check"]
#[case::host_optimised("oshcc -O2", "host.c")]
#[ignore = "needs clang: make test-check"]
#[case::host_by_clang("OXSHMEM_CC=clang-19 oshcc", "host.c")]
#[ignore = "needs clang: make test-check"]
#[case::threads_by_clang("OXSHMEM_CC=clang-19 oshcc -fopenmp", "threads.c")]
#[ignore = "needs clang: make test-check"]
#[case::kernels_by_clang("OXSHMEM_CXX=clang++-19 oshc++", "kernels.hip")]
fn each_mistake_is_found_on_its_lines_and_no_cure_is(
    site: Site,
    #[case] compiler: &str,
    #[case] file: &str,
) {
    site.run(&format!("{compiler} --check {file}"));
    let source = std::fs::read_to_string(site.path(file)).unwrap();
    let (cases, mut wrong) = (cases(&source), Vec::new());
    for Case { name, pes, marks } in &cases {
        let check = |schedules, variant| {
            let flags = format!("-n {pes} --json --schedules {schedules}");
            site.findings(&format!("CASE={name} oxshmem check {flags} ./a.out {variant}"))
        };
        let marked = |findings: &[serde_json::Value]| -> BTreeSet<_> {
            let kind = |it: &serde_json::Value| it["kind"].as_str().unwrap().to_string();
            findings.iter().flat_map(|it| lines_of(it).map(move |line| (kind(it), line))).collect()
        };
        // Few mistakes depend on the schedule.
        let findings = Some(check(1, "")).filter(|it| marked(it) == *marks);
        let findings = findings.unwrap_or_else(|| check(32, ""));
        if marks.is_empty() || marked(&findings) != *marks {
            wrong.push(format!("{name}: wanted {marks:?}, found {findings:#?}"));
        }
        let alarms = check(2, "fixed");
        wrong.extend((!alarms.is_empty()).then(|| format!("{name}, fixed: {alarms:#?}")));
    }
    assert!(cases.len() >= 10 && wrong.is_empty(), "{}", wrong.join("\n"));
}
