//! The project's own programs under the check. `make test-check` builds the examples first.

use std::time::Instant;

use oxshmem_testing::paths::checkout;
use rstest::rstest;
use serde_json::Value;

use crate::site::{Site, site};

const JACOBI_2D: &str = "-n 4 $EXAMPLES/jacobi --grid 2 2 --size 12 --iterations 6";
/// With two cores or more, one PE has several workgroups.
const JACOBI_ALONE: &str = "-n 1 $EXAMPLES/jacobi --persistent --size 12 --iterations 6";

fn check(site: &Site, settings: &str, arguments: &str) -> Vec<Value> {
    site.findings(&format!("{settings} oxshmem check --json {arguments}"))
}

#[rstest]
#[case::jacobi("-n 3 $EXAMPLES/jacobi --size 64 --iterations 20")]
#[case::jacobi_in_two_dimensions(JACOBI_2D)]
#[case::jacobi_in_one_kernel(JACOBI_ALONE)]
#[case::overlap("-n 2 $EXAMPLES/overlap --count 4096")]
#[case::matrix_exp("-n 2 $EXAMPLES/matrix_exp --size 24")]
#[ignore = "slow: make test-check"]
fn an_example_raises_no_alarm(site: Site, #[case] arguments: &str) {
    assert_eq!(check(&site, "", &format!("--workgroups {arguments}")), [] as [Value; 0]);
}

#[rstest]
#[ignore = "slow: make test-check"]
fn the_standard_tier_raises_no_alarm(site: Site) {
    let rows = site.run("oxshmem verify --list --tier standard");
    assert_eq!(rows.lines().count(), 114);
    for row in rows.lines().filter_map(|row| row.split_whitespace().next()) {
        let pes = row.rsplit("_n").next().unwrap().split('_').next().unwrap();
        let arguments = format!("-n {pes} --schedules 1 oxshmem verify {row}");
        assert_eq!(check(&site, "", &arguments), [] as [Value; 0], "{arguments}");
    }
}

/// A compiler that first takes a call out of one line of the kernels stands in for the real one.
#[rstest]
#[case::jacobi("jacobi/jacobi.hip", &[JACOBI_2D, JACOBI_ALONE])]
#[ignore = "slow: make test-check"]
fn each_call_that_orders_a_kernel_is_missed(site: Site, #[case] file: &str, #[case] runs: &[&str]) {
    let source = std::fs::read_to_string(checkout().join("examples").join(file)).unwrap();
    let calls = "rocshmem_[a-z0-9_]*wait_until|rocshmem_(fence|quiet|barrier)|__syncthreads|await";
    let orders = ["wait_until(", "fence(", "quiet(", "barrier", "__syncthreads(", " await("];
    let mut unnoticed = Vec::new();
    for (line, number) in source.lines().zip(1..) {
        if line.trim().starts_with("//") || !orders.iter().any(|it| line.contains(it)) {
            continue;
        }
        // The unit has two lines before the source.
        let edit = format!("{}s/({calls})\\(.*\\);/(void)0;/", number + 2);
        let script = format!(
            "#!/bin/sh\n[ $1 = --version ] || sed -E -i '{edit}' oxshmem-unit-0.cpp\nexec c++ \"$@\""
        );
        std::fs::write(site.path(&format!("c++{number}")), script).unwrap();
        let settings =
            format!("chmod +x c++{number}; OXSHMEM_CACHE_DIR=. OXSHMEM_CXX=./c++{number}");
        let run = |it: &&str| check(&site, &settings, &format!("--workgroups --schedules 3 {it}"));
        let finding = runs.iter().flat_map(run).next();
        println!(
            "{file}:{number}: {}: {:?}",
            line.trim(),
            finding.as_ref().map(|it| &it["summary"])
        );
        if finding.is_none_or(|it| it["kind"] != "race") {
            unnoticed.push(number);
        }
    }
    assert_eq!(unnoticed, [] as [usize; 0]);
}

#[rstest]
#[ignore = "measures time: make test-check"]
fn the_cost_grows_with_the_job(site: Site) {
    let measure = |command: &str, arguments: &str| {
        let peak = "python3 -c 'import os, sys; \
            print(os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)'";
        let run =
            |arguments| site.run(&format!("{peak} oxshmem {command} $EXAMPLES/jacobi {arguments}"));
        // This fills the cache of kernels.
        run(if arguments.contains("persistent") {
            "--persistent --iterations 1"
        } else {
            "--iterations 1"
        });
        let (began, printed) = (Instant::now(), run(arguments));
        assert!(command.starts_with("run") || printed.contains("0 findings"), "{printed}");
        let kib: f64 = printed.lines().last().unwrap().parse().unwrap();
        println!("{command} jacobi {arguments}: {:.2?}, {kib} KiB", began.elapsed());
        (began.elapsed().as_secs_f64(), kib)
    };
    let check = "check -n 2 --schedules 1";
    let whole = measure(check, "--iterations 300");
    for without in [&format!("{check} --calls-only"), "run -n 2 --backend sim"] {
        assert!(whole.0 < 20.0 * measure(without, "--iterations 300").0);
    }
    let [short, long] =
        [500, 5000].map(|it| measure(check, &format!("--persistent --size 64 --iterations {it}")));
    assert!(long.0 < 15.0 * short.0 && long.1 < 1.1 * short.1);

    site.run("oshcc --check flag.c");
    let began = Instant::now();
    assert_eq!(site.fail("oxshmem check -n 2 ./a.out").0, 1);
    println!("a small program: {:.2?}", began.elapsed());
    assert!(began.elapsed().as_secs() < 2);
}
