//! `oshfort`, its module and the example.

use rstest::rstest;

use crate::site::{Site, site};

const BUILD: &str = "oshfort -O2 -std=f2018 -Wall -Werror";

#[rstest]
#[ignore = "needs gfortran: make test-ci"]
fn ci_the_module_passes_each_kind_of_argument(site: Site) {
    let printed = site.run(&format!("{BUILD} -c calls.f90; {BUILD} calls.o; oshrun -n 2 ./a.out"));
    assert_eq!(printed, "passed\npassed\n");
}

#[rstest]
#[ignore = "needs gfortran: make test-ci"]
fn ci_jacobi_has_one_answer_and_its_regions_are_traced_beside_its_calls(site: Site) {
    site.run(&format!("{BUILD} -fopenmp $CHECKOUT/examples/fortran/jacobi.f90"));
    // After one step the row beside the hot edge is 1/4, and the rest is 0.
    let first = site.run("./a.out 6 1");
    assert!(
        first.contains("1.5000000000000000E+00") && first.contains("2.5000000000000000E-01"),
        "{first}"
    );
    let alone = site.run("OMP_NUM_THREADS=1 ./a.out 29 20");
    for pes in 1..=4 {
        let job = format!("OMP_NUM_THREADS=2 oshrun -n {pes} --trace job.pftrace ./a.out 29 20");
        assert_eq!(site.run(&job), alone);
    }
    assert_eq!(site.run("oshrun -n 3 --backend sim ./a.out 29 20"), alone);
    site.shell("OMP_NUM_THREADS=1 oxshmem check -n 3 ./a.out 9 5").expect(0, &["0 findings"]);
    let report = site.run("oxshmem report job.pftrace");
    for (count, name) in [("160 ", "omp sweep"), ("120 ", "shmem_double_put_signal")] {
        let is_it = |row: &str| row.trim().starts_with(count) && row.contains(name);
        assert!(report.lines().any(is_it), "{name} is not {count}times in:\n{report}");
    }
}

#[rstest]
#[ignore = "needs gfortran: make test-ci"]
fn ci_make_can_use_the_dependencies(site: Site, #[values("-MD", "-MMD")] option: &str) {
    site.run(&format!("oshfort -cpp {option} -c calls.f90; make -f calls.d"));
}

#[rstest]
fn a_missing_compiler_is_named(site: Site) {
    let (status, why) = site.fail("OXSHMEM_FC=absent oshfort calls.f90");
    assert!(status == 2 && why.contains("install gfortran"), "{why}");
}
