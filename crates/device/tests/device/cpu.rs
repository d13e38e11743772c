//! What the CPU device promises beyond a GPU.

use std::ffi::c_void;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use half::{bf16, f16};
use oxshmem_core::ErrorKind;
use oxshmem_device::{Device, Grid, Kernel, MemoryOp, Program, Trampoline, Workgroup};
use oxshmem_testing::{assert_refused, program};
use rstest::{fixture, rstest};

use crate::harness::{Harness, assert_passed, launch, rerun, settings};

#[fixture]
fn cpu() -> Harness {
    Harness::on(Device::cpu(&settings()))
}

fn kernel(cpu: &Harness, name: &str) -> Kernel {
    let all = "give_up diverge recurse reconverge after_ragged_loop broadcast_after_poll \
        convert<__half> convert<__hip_bfloat16>";
    let module = cpu.device.compile(&program("cpu.hip", include_str!("cpu.hip"), all));
    module.unwrap().kernel(name).unwrap()
}

#[rstest]
#[case("give_up", 0, "the reason")]
#[case("diverge", 0, "can never go on")]
#[case("recurse", 300, "OXSHMEM_CPU_STACK_SIZE")]
fn a_failure_is_reported_once_and_the_stream_goes_on(
    cpu: Harness,
    #[case] name: &str,
    #[case] number: u64,
    #[case] phrase: &str,
) {
    let (out, after) = (cpu.zeros(1), cpu.device.create_event().unwrap());
    launch(&cpu.stream, &kernel(&cpu, name), Grid::new(8, 70), &out, number).unwrap();
    // SAFETY: the word outlives the synchronisation.
    unsafe { cpu.stream.memory_ops(&[MemoryOp::WaitEqual { address: out.at(0), value: 1 }]) }
        .unwrap();
    cpu.stream.record(&after).unwrap();
    assert_refused(after.synchronize(), ErrorKind::Device, &[phrase]);
    assert_refused(cpu.stream.synchronize(), ErrorKind::Device, &[phrase]);
    assert_eq!(cpu.run(&kernel(&cpu, "recurse"), Grid::new(1, 70), 1, 100).unwrap(), [100]);
}

#[rstest]
fn divergent_lanes_vote_apart_and_then_together(cpu: Harness) {
    let out = cpu.run(&kernel(&cpu, "reconverge"), Grid::new(1, 6), 6, 0).unwrap();
    assert_eq!(out, [0x73f, 0x73f, 0x73f, 0x183f, 0x183f, 0x3f]);
}

#[rstest]
fn lanes_meet_again_in_a_helper_that_stands_before_their_loop(cpu: Harness) {
    let out = cpu.run(&kernel(&cpu, "after_ragged_loop"), Grid::new(1, 4), 4, 0).unwrap();
    assert_eq!(out, [0x30f, 0x30f, 0x20f, 0x20f]);
}

#[rstest]
fn a_wave_waits_for_its_polling_lane(cpu: Harness) {
    let out = cpu.run(&kernel(&cpu, "broadcast_after_poll"), Grid::new(1, 65), 65, 0).unwrap();
    assert_eq!(out[..32], [8; 32]);
}

#[rstest]
#[case("convert<__half>", |x| f16::from_f32(x).to_f32())]
#[case("convert<__hip_bfloat16>", |x| bf16::from_f32(x).to_f32())]
fn sixteen_bit_floats_round_correctly(
    cpu: Harness,
    #[case] name: &str,
    #[case] round: fn(f32) -> f32,
) {
    // Every value of both types, every tie, and the neighbours of each.
    let near = |top: u32| [0, 1, 0xfff].map(|low| f32::from_bits(top << 12 | low));
    let wide: Vec<f32> = (0..1 << 20).flat_map(near).collect();
    let (mut narrow, mut back) = (vec![0u16; wide.len()], vec![0f32; wide.len()]);
    let args = (wide.as_ptr(), narrow.as_mut_ptr(), back.as_mut_ptr());
    // SAFETY: one lane for each element, and the vectors outlive the synchronisation.
    unsafe { cpu.stream.launch(&kernel(&cpu, name), Grid::new(3 << 10, 1024), args) }.unwrap();
    cpu.stream.synchronize().unwrap();
    for (wide, got) in wide.into_iter().zip(back) {
        let same = got.to_bits() == round(wide).to_bits() || got.is_nan() && wide.is_nan();
        assert!(same, "{wide:e} became {got:e}");
    }
}

#[rstest]
fn branches_of_a_graph_overlap_also_inside_another_graph(cpu: Harness) {
    let (word, side) = (cpu.zeros(1), cpu.device.create_stream().unwrap());
    let (address, event) = (word.at(0), cpu.device.create_event().unwrap());
    cpu.stream.begin_capture().unwrap();
    cpu.stream.record(&event).unwrap();
    side.wait(&event).unwrap();
    let answer = [MemoryOp::WaitEqual { address, value: 1 }, MemoryOp::Write { address, value: 2 }];
    // SAFETY: the word outlives the synchronisation.
    unsafe {
        cpu.stream.memory_ops(&answer).unwrap();
        side.memory_ops(&[MemoryOp::Write { address, value: 1 }]).unwrap();
    }
    side.record(&event).unwrap();
    cpu.stream.wait(&event).unwrap();
    let inner = cpu.stream.end_capture().unwrap();
    cpu.stream.begin_capture().unwrap();
    // SAFETY: the captured memory is still there.
    unsafe {
        (0..3).for_each(|_| inner.launch(&cpu.stream).unwrap());
        cpu.stream.end_capture().unwrap().launch(&cpu.stream).unwrap();
    }
    cpu.stream.synchronize().unwrap();
    assert_eq!(word.read(), [2]);
}

#[rstest]
fn a_trampoline_runs_and_then_lets_go_of_its_block(cpu: Harness) {
    type Entry = unsafe extern "C" fn(*mut Workgroup, *const c_void);
    let source = r#"
        void count(oxshmem::cpu::Workgroup* group, const void* block) {
          oxshmem::cpu::run_lanes(group, [=] { atomicAdd((uint64_t*)block, 1); });
        }
        extern "C" { oxshmem::cpu::Entry entry = count; }"#;
    let module = cpu.device.compile(&Program::new("foreign.cpp", source)).unwrap();
    let block = Arc::new(AtomicU64::new(0));
    // SAFETY: the variable is an `Entry`, which takes the block as a word.
    unsafe {
        let entry = module.global("entry").unwrap().0.cast::<Entry>().read();
        let trampoline = Trampoline::new(entry, block.as_ptr().cast(), block.clone());
        cpu.stream.launch_trampoline("a kernel", trampoline, Grid::new(3, 50)).unwrap();
    }
    cpu.stream.synchronize().unwrap();
    assert_eq!((block.load(SeqCst), Arc::strong_count(&block)), (150, 1));
}

#[rstest]
fn a_dropped_streams_failure_reaches_the_device(cpu: Harness) {
    cpu.device.create_stream().unwrap().call(|| std::panic::resume_unwind(Box::new(()))).unwrap();
    assert_refused(cpu.device.synchronize(), ErrorKind::Device, &["panicked"]);
}

#[test]
fn the_kernel_tests_pass_with_waves_of_32() {
    let settings = [("OXSHMEM_DEVICE", "cpu"), ("OXSHMEM_CPU_WAVE_WIDTH", "32")];
    assert_passed(rerun("kernels::").envs(settings).spawn().unwrap());
}

#[rstest]
fn a_change_to_a_header_on_the_compilers_own_path_is_noticed(cpu: Harness) {
    let Some(folder) = std::env::var_os("HEADERS_FOR_TEST").map(std::path::PathBuf::from) else {
        let folder = tempfile::tempdir().unwrap();
        let mut command = rerun("a_change_to_a_header_on_the_compilers_own_path");
        let variables = ["HEADERS_FOR_TEST", "CPLUS_INCLUDE_PATH"];
        return assert_passed(
            command.envs(variables.map(|it| (it, folder.path()))).spawn().unwrap(),
        );
    };
    let source = "#if __has_include(<value.h>)\n#/**/ include <value.h>\n#else\n#define VALUE 0\n#endif\n\
        #include <limits.h>\n__global__ void store(uint64_t* out, uint64_t) { *out = VALUE; }";
    let mut settings = settings();
    settings.cache_dir = Some(folder.clone());
    let device = Device::cpu(&settings);
    for value in 0..3 {
        let store = device.compile(&program("store.hip", source, "store")).unwrap().kernel("store");
        assert_eq!(cpu.run(&store.unwrap(), Grid::new(1, 1), 1, 0).unwrap(), [value]);
        std::fs::write(folder.join("value.h"), "#include \"inner.h\"").unwrap();
        std::fs::write(folder.join("inner.h"), format!("#define VALUE {}", value + 1)).unwrap();
    }
    let files = std::fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    assert_eq!(files.filter(|path| path.extension().unwrap() == "bin").count(), 3);
}

#[test]
fn eight_processes_compile_once() {
    let folder = tempfile::tempdir().unwrap();
    let (compiler, log) = (folder.path().join("compiler"), folder.path().join("compiler.log"));
    let script =
        "#!/bin/sh\ncase $1 in --version|-E) ;; *) echo ran >>\"$0.log\"; esac\nexec c++ \"$@\"\n";
    std::fs::write(&compiler, script).unwrap();
    std::fs::set_permissions(&compiler, PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = rerun("a_wave_waits_for_its_polling_lane");
    command.env("OXSHMEM_CXX", compiler).env("OXSHMEM_CACHE_DIR", folder.path());
    [(); 8].map(|()| command.spawn().unwrap()).into_iter().for_each(assert_passed);
    assert_eq!(std::fs::read_to_string(log).unwrap(), "ran\n");
}
