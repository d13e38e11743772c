use crate::oxshmem;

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
