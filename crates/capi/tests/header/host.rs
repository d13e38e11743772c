//! The host's calls: the cases of `programs/host.cpp`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use oxshmem_testing::compilers::{STRICT, compiler, link};
use oxshmem_testing::succeed;
use rstest::rstest;

use crate::programs::{job, source};

pub static HOST: LazyLock<PathBuf> =
    LazyLock::new(|| link(compiler("c++").args(STRICT).arg(source("host.cpp")), "host"));

/// Gives what the job printed.
fn passes(n_pes: usize, args: &[&str], env: &[(&str, &str)]) -> String {
    let (status, log) = job(n_pes, &HOST, args, env);
    assert_eq!(status, 0, "{args:?} on {n_pes} PEs:\n{log}");
    log
}

/// A name, the numbers of PEs that it runs on, and its settings.
pub type Case = (&'static str, &'static [usize], &'static [(&'static str, &'static str)]);

macro_rules! cases {
    ($($name:ident on $sizes:tt $(with $($setting:ident = $value:literal),*)?;)*) => {
        pub const CASES: &[Case] =
            &[$((stringify!($name), &$sizes, &[$($((stringify!($setting), $value)),*)?])),*];
        $(#[test]
        fn $name() {
            for n_pes in $sizes {
                passes(n_pes, &[stringify!($name)], &[$($((stringify!($setting), $value)),*)?]);
            }
        })*
    };
}

cases! {
    puts_gets_and_signals_reach_the_named_pe on [1, 3];
    each_atomic_does_what_its_name_says on [1, 2];
    threads_share_a_word_through_contexts_of_their_own on [2];
    ptr_is_usable_or_null on [1, 3];
    allocation_aligns_clears_and_gives_null_when_it_cannot on [2];
    pools_run_out_cleanly_and_fill_again on [2]
        with ROCSHMEM_MAX_NUM_TEAMS = "3", ROCSHMEM_MAX_NUM_HOST_CONTEXTS = "3";
    teams_nest_translate_and_may_differ_by_pe on [5];
    bad_team_arguments_give_a_status on [3];
    collectives_work_at_every_count on [1, 3, 9];
    sixteen_bit_floats_are_numbers on [3];
    status_arrays_leave_out_all_none_or_some on [2];
    offsets_pass_4_gib on [2] with ROCSHMEM_HEAP_SIZE = "6GiB", OXSHMEM_HOST_MEMORY = "12GiB";
    buffers_register_once_and_apart on [2];
    stream_calls_run_in_order on [3];
    ready_contexts_work_on_the_host on [2];
    a_second_init_has_ranks_of_its_own on [3] with ROCSHMEM_BOOTSTRAP_SOCKET_IFNAME = "lo";
    inits_nest on [2];
    the_first_calls_wait_for_a_slow_pe on [4];
}

#[rstest]
fn on_the_simulator_a_seed_repeats_a_run(
    #[values("puts_gets_and_signals_reach_the_named_pe", "stream_calls_run_in_order")] case: &str,
) {
    let log = |seed| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let env = [
            ("ROCSHMEM_BACKEND", "sim"),
            ("OXSHMEM_SIM_SEED", seed),
            ("OXSHMEM_SIM_PATIENCE", "60s"),
            ("OXSHMEM_SIM_LOG", file.path().to_str().unwrap()),
        ];
        passes(3, &[case], &env);
        std::fs::read_to_string(&file).unwrap().split_once('\n').unwrap().1.to_owned()
    };
    let first = log("1");
    assert!((0..3).all(|_| log("1") == first) && log("2") != first);
}

#[test]
fn a_library_that_is_loaded_later_knows_the_job() {
    let mut build = compiler("c++");
    let late = link(build.args(STRICT).args(["-shared", "-fPIC"]).arg(source("late.cpp")), "late");
    passes(2, &["a_library_that_is_loaded_later_knows_the_job", late.to_str().unwrap()], &[]);
}

#[test]
fn alone_a_program_is_one_pe_of_this_version() {
    let version = env!("CARGO_PKG_VERSION");
    let said = succeed(Command::new(&*HOST).arg("describe"));
    assert_eq!(said, format!("PE 0 of 1: oxshmem {version}, {version}\n"));
}

#[test]
fn a_program_starts_its_own_pes_if_it_has_no_launcher() {
    let said = succeed(Command::new(&*HOST).arg("describe").env("ROCSHMEM_SLR_NP", "3"));
    let mut pes: Vec<_> = said.lines().map(|line| &line[..9]).collect();
    pes.sort_unstable();
    assert_eq!(pes, ["PE 0 of 3", "PE 1 of 3", "PE 2 of 3"]);
    assert!(passes(2, &["describe"], &[("ROCSHMEM_SLR_NP", "3")]).contains("PE 1 of 2"));
}

#[test]
fn statistics_count_since_the_reset_or_say_how_to_turn_them_on() {
    let said = passes(1, &["count_calls"], &[("OXSHMEM_STATS", "1")]);
    assert_eq!(said, "PE 0 host put: 2 calls, 16 bytes\nPE 0 host quiet: 1 calls, 0 bytes\n");
    assert!(passes(1, &["count_calls"], &[]).contains("set OXSHMEM_STATS=1"));
}

#[test]
fn global_exit_ends_every_pe_quietly_with_its_status() {
    assert_eq!(job(3, &HOST, &["exit_while_others_wait"], &[]), (42, String::new()));
}

#[test]
#[cfg(not(feature = "ro"))]
fn init_by_communicator_points_to_the_unique_id() {
    assert!(passes(1, &["init_with_mpi"], &[]).contains("broadcast a unique id"));
    assert_eq!(passes(1, &["init_with_mpi"], &[("ROCSHMEM_DEBUG_LEVEL", "none")]), "");
}

#[rstest]
#[case("call_before_init", "", "rocshmem_barrier_all: this process is in no job")]
#[case("describe", "lots", "rocshmem_init: ROCSHMEM_HEAP_SIZE=\"lots\" cannot be used")]
fn a_mistake_outside_a_job_is_named(#[case] case: &str, #[case] heap: &str, #[case] line: &str) {
    let (status, log) = job(1, &HOST, &[case], &[("ROCSHMEM_HEAP_SIZE", heap)]);
    assert!(status == 1 && log.contains(line), "{status}: {log}");
}

#[rstest]
#[case("pe", "uint64_p", "there is no PE 3")]
#[case("address", "uint64_atomic_inc", "not in the symmetric heap")]
#[case("length", "putmem", "4294967304 bytes")]
#[case("count", "uint64_get", "pass the end")]
#[case("negative", "ctx_uint64_sum_reduce", "pass the end")]
#[case("operator", "putmem_signal", "no signal operator 9")]
#[case("stream_operator", "putmem_signal_on_stream", "no signal operator 10")]
#[case("comparison", "uint64_wait_until", "no comparison 6")]
#[case("stream_comparison", "signal_wait_until_on_stream", "no comparison -1")]
#[case("context", "ctx_quiet", "the context is invalid")]
#[case("team", "barrier", "no live team")]
#[case("root", "uint64_broadcast", "there is no PE 3")]
fn a_mistake_ends_the_job_with_a_line_that_names_the_call(
    #[case] mistake: &str,
    #[case] call: &str,
    #[case] reason: &str,
) {
    let (status, log) = job(3, &HOST, &["mistake", mistake], &[]);
    let head = format!("oxshmem: rocshmem_{call} on PE 1: ");
    let named = log.lines().any(|line| line.starts_with(&head) && line.contains(reason));
    assert!(status == 1 && named, "{status}: {log}");
}
