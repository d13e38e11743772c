//! Debugging tools on a user's program: they find its mistakes, and none of ours.

use rstest::rstest;

use crate::site::{Site, site};

#[rstest]
#[case::valgrind("", "valgrind -q --error-exitcode=9", "overrun", "Invalid read")]
#[case::address_sanitizer("-fsanitize=address,undefined", "", "overrun", "heap-buffer-overflow")]
#[case::thread_sanitizer("-fsanitize=thread -Wno-tsan", "", "race", "global 'counter'")]
#[ignore = "needs valgrind and the sanitizers: make test-ci"]
fn ci_a_tool_passes_a_right_program_and_finds_a_mistake(
    site: Site,
    #[case] options: &str,
    #[case] tool: &str,
    #[case] mistake: &str,
    #[case] finding: &str,
) {
    site.run(&format!("oshc++ -g -O1 {options} mistakes_for_tools.hip"));
    assert_eq!(site.run(&format!("oshrun -n 2 {tool} ./a.out 2>&1")), "passed\npassed\n");
    let (status, report) = site.fail(&format!("oshrun -n 2 {tool} ./a.out {mistake}"));
    assert!(
        status != 0 && report.contains(finding) && report.contains("mistakes_for_tools.hip"),
        "{report}"
    );
}

#[rstest]
#[case::valgrind("", "valgrind -q --error-exitcode=9")]
#[case::thread_sanitizer("-fsanitize=thread", "")]
#[ignore = "needs valgrind and the sanitizers: make test-ci"]
fn ci_a_tool_passes_a_program_with_symmetric_variables(
    site: Site,
    #[case] options: &str,
    #[case] tool: &str,
) {
    site.run(&format!("oshcc -g {options} $CHECKOUT/examples/c/ring.c"));
    assert_eq!(site.shell(&format!("oshrun -n 2 {tool} ./a.out")).expect(0, &[]).err, "");
}

#[rstest]
#[ignore = "needs gdb: make test-ci"]
fn ci_gdb_stops_in_a_kernel_of_each_pe(site: Site) {
    site.run("oshc++ -g -O0 mistakes_for_tools.hip");
    let steps = "-ex 'tbreak greet' -ex run -ex 'print *own' -ex continue";
    let pe = format!("sh -c \"gdb -q -batch {steps} ./a.out >gdb\\$OMPI_COMM_WORLD_RANK 2>&1\"");
    let printed = site.run(&format!("oshrun -n 2 {pe}; cat gdb0 gdb1"));
    for phrase in ["$1 = 5", "passed", "exited normally"] {
        assert_eq!(printed.matches(phrase).count(), 2, "{phrase}: {printed}");
    }
}
