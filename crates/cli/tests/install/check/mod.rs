//! `oxshmem check`, on programs that `oshcc --check` and `oshc++ --check` build.

mod corpus;
mod examples;
mod random;

use oxshmem_testing::{this_program, this_test};
use rstest::rstest;
use serde_json::Value;

use crate::site::{Site, site};

impl Site {
    /// The findings of a script that ends in `oxshmem check --json`, whose status must agree.
    #[track_caller]
    fn findings(&self, script: &str) -> Vec<Value> {
        let ran = self.shell(script);
        let report: Value = serde_json::from_str(&ran.out).expect(&ran.err);
        let findings = report["findings"].as_array().unwrap().clone();
        ran.expect((!findings.is_empty()).into(), &[]);
        findings
    }
}

/// The lines that a finding names.
fn lines_of(finding: &Value) -> impl Iterator<Item = usize> {
    let parties = finding["parties"].as_array().unwrap();
    parties.iter().map(|party| party["line"].as_u64().unwrap_or(0) as usize)
}

#[rstest]
fn a_report_names_the_cure_and_replays_and_says_what_was_not_seen(site: Site) {
    site.run("oshcc --check flag.c -o flag; oshcc -g flag.c -o bare; oshrun -n 2 ./flag");
    let report = site.run("oxshmem check -n 2 --schedules 3 ./flag || echo status $?");
    for words in
        ["race: `data` on PE 1", "a `fence` between lines 9 and 10", "1 finding", "status 1"]
    {
        assert!(report.contains(words), "{report}");
    }
    let replay = report.lines().find_map(|line| line.trim().strip_prefix("replay:")).unwrap();
    assert!(site.run(&format!("{replay} || true")).contains("flag.c:9: PE 0 writes it"));
    assert!(site.run("oxshmem check -n 2 --seed 0 ./bare || true").contains("were not seen"));
}

/// The check runs this same test as its PEs.
#[rstest]
fn a_race_in_rust_is_named_by_its_lines() -> oxshmem::Result<()> {
    let put_line = line!() as usize + 4;
    if oxshmem_boot::launched() {
        let world = oxshmem::World::init()?;
        let word = world.alloc::<u64>(1)?;
        world.put(&word, &[1], world.pe_after(1))?;
        world.team().sync()?;
        word.read(&mut [0])?;
        word.free()?;
        return world.finalize();
    }
    let (this, test) = (this_program(), this_test().join(" "));
    let check = format!("oxshmem check -n 2 --json --seed 0 {this:?} {test}");
    let findings = site().findings(&check);
    let lines: std::collections::BTreeSet<_> = findings.iter().flat_map(lines_of).collect();
    assert_eq!(lines, [put_line, put_line + 2].into(), "{findings:#?}");
    Ok(())
}

#[rstest]
fn what_cannot_be_checked_is_misuse(site: Site) {
    for (arguments, words) in [
        ("-n 2 true", "did not start oxshmem's simulator"),
        ("-n 2 ./missing", "missing"),
        ("-n 0 true", "give 1 to 1024"),
        ("-n 2 --patience soon true", "give seconds"),
    ] {
        let (status, errors) = site.fail(&format!("oxshmem check {arguments}"));
        assert!(status == 2 && errors.contains(words), "{arguments}: {status}: {errors}");
    }
}

#[rstest]
#[case::the_hip_example("oshc++ --check ring.hip")]
#[case::the_moe_example("oshc++ --check moe.hip")]
#[case::the_standards_tests("oshcc --check main.c remote.c collectives.c -pthread")]
#[case::an_old_program("oshcc --check old.c")]
fn a_correct_program_raises_no_alarm(site: Site, #[case] build: &str) {
    let check = "SHMEM_SYMMETRIC_SIZE=4M oxshmem check -n 3 --json --schedules 2 ./a.out";
    assert_eq!(site.findings(&format!("{build}; {check}")), [] as [Value; 0]);
}
