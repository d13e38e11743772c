//! `oxshmem info`, `oxshmem run`, and the help.

use std::process::Command;

use oxshmem_testing::{oxshmem, paths, succeed};

#[test]
fn info_lists_backends_devices_and_settings() {
    let ran = oxshmem(&[("ROCSHMEM_HEAP_SIZE", "2g")], &["info"]);
    ran.expect(
        0,
        &["ipc   ready", "cpu ", "ROCSHMEM_HEAP_SIZE = \"2g\"", "ROCSHMEM_BACKEND = auto"],
    );
}

#[test]
fn info_names_a_bad_setting() {
    oxshmem(&[("OXSHMEM_DEVICE", "tpu")], &["info"]).expect(2, &["OXSHMEM_DEVICE=\"tpu\"", "cuda"]);
}

#[test]
fn run_passes_the_choice_and_the_programs_own_flags() {
    let args =
        ["run", "-n", "3", "--backend", "IPC", "sh", "-c", "echo $ROCSHMEM_BACKEND $0", "-n"];
    assert_eq!(oxshmem(&[], &args).expect(0, &[]).out, "ipc -n\n".repeat(3));
}

#[test]
fn run_gives_the_first_failures_status() {
    oxshmem(&[], &["run", "-n", "2", "sh", "-c", "exit 7"]).expect(7, &["PE "]);
}

#[test]
fn run_refuses_a_missing_program_and_an_empty_job() {
    oxshmem(&[], &["run", "-n", "2", "./no-such-program"]).expect(2, &["no-such-program"]);
    oxshmem(&[], &["run", "-n", "0", "true"]).expect(2, &["0 PEs"]);
}

#[test]
fn every_command_has_an_example_in_its_help() {
    let help = oxshmem(&[], &["--help"]).expect(0, &["Examples:"]).out;
    let commands = help.lines().skip_while(|&it| it != "Commands:").skip(1);
    let commands = Vec::from_iter(commands.map_while(|it| it.split_whitespace().next()));
    assert!(commands.contains(&"verify"), "{help}");
    for command in commands.into_iter().filter(|&it| it != "help") {
        oxshmem(&[], &[command, "--help"]).expect(0, &["Example", &format!("oxshmem {command}")]);
    }
}

#[test]
fn bash_completes_commands_and_their_values() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(oxshmem "$@") COMP_CWORD=$#
        _oxshmem oxshmem "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[*]}""#;
    for (typed, wanted) in [(&["ver"][..], "verify\n"), (&["run", "--backend", "s"], "sim\n")] {
        let mut bash = Command::new("bash");
        assert_eq!(succeed(bash.args(["-c", script]).arg(paths::oxshmem()).args(typed)), wanted);
    }
}
