//! `oshc++`, and the HIP programs that it builds.

use std::fs;

use rstest::rstest;

use crate::site::{GREETINGS, Site, site};

const STRICT: &str = "-Wall -Wextra -Werror";

#[rstest]
fn the_example_runs_alone_and_on_four_pes(site: Site) {
    site.run(&format!("oshc++ {STRICT} ring.hip -o ring"));
    assert_eq!(site.run("env -i ./ring"), "PE 0 got 2096128 from PE 0: right\n");
    assert_eq!(site.run("oshrun -n 4 ./ring").matches("right").count(), 4);
}

#[rstest]
fn hips_streams_and_graphs_take_the_calls_on_streams(site: Site) {
    site.run(&format!("oshc++ {STRICT} on_stream.hip"));
    assert_eq!(site.run("oshrun -n 3 ./a.out"), "passed\n".repeat(3));
}

#[rstest]
fn the_moe_example_is_right(site: Site) {
    site.run(&format!("oshc++ {STRICT} moe.hip -o moe"));
    for launch in
        ["oshrun -n 1", "oshrun -n 3", "OXSHMEM_SIM_NODES=0,1,1,0 oxshmem run --backend sim -n 4"]
    {
        let pes: usize = launch.rsplit(' ').next().unwrap().parse().unwrap();
        assert_eq!(site.run(&format!("{launch} ./moe")).matches("right").count(), pes);
    }
}

#[rstest]
fn the_heap_grows_and_takes_in_the_programs_own_memory(site: Site) {
    site.run(&format!("oshc++ {STRICT} heap.hip -o plain; oshc++ --check heap.hip"));
    let fixed = "ROCSHMEM_HEAP_SIZE=1000K oshrun -n 2 ./plain fixed";
    for job in ["oshrun -n 2 ./plain busy", "oshrun -n 2 --backend sim ./plain", fixed] {
        assert_eq!(site.run(&format!("OXSHMEM_HOST_MEMORY=8G {job}")), "passed\npassed\n");
    }
    site.shell("oxshmem check -n 2 ./a.out fixed").expect(0, &["0 findings"]);
    site.shell("OXSHMEM_HOST_MEMORY=8G oshrun -n 2 ./plain stale")
        .expect(1, &["rocshmem_int_p", "not in the symmetric heap"]);
    let limited = site.shell("ulimit -v 8000000; oshrun -n 2 ./plain fixed");
    limited.expect(1, &["has no addresses left", "ulimit -v"]);
}

#[rstest]
fn the_rarer_calls_work_and_raise_no_alarm(site: Site) {
    site.run(&format!("oshc++ --check {STRICT} rarer_calls.hip"));
    for launch in ["oshrun -n 3", "OXSHMEM_SIM_NODES=2 oshrun -n 3 --backend sim"] {
        assert_eq!(site.run(&format!("{launch} ./a.out")), "passed\n".repeat(3));
    }
    site.shell("oxshmem check -n 3 ./a.out").expect(0, &["0 findings"]);
}

#[rstest]
fn a_kernel_needs_no_header_and_gnus_dialect_is_the_default(site: Site) {
    let source = "__global__ void k() { typeof(1) one = 1; printf(\"%d\", one); }\n\
        int main() { k<<<1, 1>>>(); return hipDeviceSynchronize(); }";
    fs::write(site.path("bare.hip"), source).unwrap();
    assert_eq!(site.run("echo bare.hip >inner; echo @inner >outer; oshc++ @outer; ./a.out"), "1");
}

#[rstest]
fn hip_programs_send_and_receive(site: Site) {
    site.run(&format!("oshc++ {STRICT} messages.hip"));
    assert_eq!(site.run("oshrun -n 3 ./a.out"), "passed\n".repeat(3));
}

#[rstest]
fn a_hip_program_is_traced_and_its_markers_reach_the_vendors_profilers(site: Site) {
    site.run(&format!("oshc++ {STRICT} -DOXSHMEM_TRACE_KERNELS traced.hip"));
    let report = site.run("oshrun -n 2 --trace job.pftrace ./a.out; oxshmem report job.pftrace");
    let rows: Vec<Vec<_>> = report.lines().map(|it| it.split_whitespace().collect()).collect();
    for (count, category, name) in [
        ("2", "marker", "outer"),
        ("2", "marker", "inner"),
        ("20", "api", "rocshmem_long_p"),
        ("2", "kernel", "greet<long>"),
        ("2", "device", "rocshmem_long_put_signal"),
        ("2", "device", "rocshmem_signal_wait_until"),
    ] {
        let is_it = |row: &Vec<_>| row.first() == Some(&count) && row.ends_with(&[category, name]);
        assert!(rows.iter().any(is_it), "{name} is not {count} times in:\n{report}");
    }

    site.run(&format!("cc {STRICT} -shared -fPIC profiler.c -o profiler.so"));
    for (variable, api) in [("LD_PRELOAD", "roctx"), ("NVTX_INJECTION64_PATH", "nvtx")] {
        let heard = ["outer", "inner", "pop", "pop"].map(|it| format!("{api} {it}\n")).concat();
        assert_eq!(site.run(&format!("{variable}=$PWD/profiler.so ./a.out")), heard + "passed\n");
    }
}

#[rstest]
fn a_trace_has_the_calls_at_exit_and_says_that_it_lacks_those_of_kernels(site: Site) {
    let source = "#include <hip/hip_runtime.h>\n#include <rocshmem/rocshmem.hpp>\n\
        using namespace rocshmem;\n__global__ void k() {}\n\
        int main() { rocshmem_init(); k<<<1, 1>>>(); atexit([] { rocshmem_barrier_all(); rocshmem_finalize(); }); }";
    fs::write(site.path("late.hip"), source).unwrap();
    let report = site.run("oshc++ late.hip; oshrun -n 2 --trace t ./a.out; oxshmem report t");
    for phrase in ["dropped 0\n", "rocshmem_barrier_all", "-DOXSHMEM_TRACE_KERNELS"] {
        assert!(report.contains(phrase), "{phrase} is not in:\n{report}");
    }
}

#[rstest]
#[case::system("c++")]
#[ignore = "needs clang: make test-ci"]
#[case::ci_clang("clang++-19")]
fn hip_programs_run_on_the_cpu(
    site: Site,
    #[case] compiler: &str,
    #[values("language", "runtime", "as_under_hipcc")] program: &str,
) {
    site.run(&format!("OXSHMEM_CXX={compiler} oshc++ --device CPU {STRICT} {program}.hip"));
    assert_eq!(site.run("./a.out; OXSHMEM_CPU_WAVE_WIDTH=32 ./a.out"), "passed\npassed\n");
}

#[rstest]
#[case::system("c++", "")]
#[ignore = "needs clang: make test-ci"]
#[case::ci_clang("clang++-19", "-O0 -DINDIRECT")]
fn a_waves_lanes_meet_as_on_a_gpu(site: Site, #[case] compiler: &str, #[case] options: &str) {
    site.run(&format!(
        "OXSHMEM_CXX={compiler} oshc++ {STRICT} {options} waves.hip waves_helper.hip"
    ));
    assert_eq!(site.run("./a.out; OXSHMEM_CPU_WAVE_WIDTH=32 ./a.out"), "passed\npassed\n");
}

#[rstest]
fn a_plain_compiler_refuses_what_only_rewriting_gets_right(site: Site) {
    let plain = "c++ $(oshc++ --showme:compile)";
    let said = site.run(&format!("{plain} plain_waves.cpp $(oshc++ --showme:link); ./a.out 2>&1"));
    assert!(said.contains("line 4 at different times") && said.ends_with("passed\n"), "{said}");

    let source = "#include <hip/hip_runtime.h>\n#include <vector>\n\
        template <class T> __global__ void k(T*, bool) {}\n\
        void f(int* p, std::vector<bool> v) { hipLaunchKernelGGL(k, 1, 1, 0, 0, p, v[0]); }";
    fs::write(site.path("late.cpp"), source).unwrap();
    assert!(site.fail(&format!("{plain} -fsyntax-only late.cpp")).1.contains("convert too late"));
}

#[rstest]
fn a_library_of_kernels_can_be_unloaded(site: Site) {
    site.run("oshc++ -DPLUGIN -shared -fPIC unloading.hip -o plugin.so");
    assert_eq!(site.run("c++ -x c++ unloading.hip; ./a.out ./plugin.so"), "passed\n");
}

#[rstest]
fn a_forked_child_is_refused_the_device_and_never_waits_for_it(site: Site) {
    site.run("oshc++ forks.hip");
    for backend in ["ipc", "sim"] {
        let printed = site.run(&format!("timeout 60 oshrun -n 1 --backend {backend} ./a.out 2>&1"));
        assert!(printed.ends_with("passed\n") && printed.contains("forked child"), "{printed}");
    }
}

#[rstest]
fn a_program_launches_the_kernels_of_a_library_that_hides_all_else(site: Site) {
    let head = "#include <hip/hip_runtime.h>\n#pragma GCC visibility push(default)\n\
        __global__ void plain(int*);\ntemplate <class T> __global__ void generic(T*);\n";
    let library = "__global__ void plain(int* out) { atomicAdd(out, threadIdx.x); }\n\
        template <class T> __global__ void generic(T* out) { atomicAdd(out, 10 * threadIdx.x); }\n\
        template __global__ void generic(int*);";
    let program = "int sum;\nint main() { plain<<<1, 4>>>(&sum); generic<<<1, 4>>>(&sum);\n\
        hipDeviceSynchronize(); printf(\"%d\", sum); }";
    fs::write(site.path("library.hip"), [head, library].concat()).unwrap();
    fs::write(site.path("program.hip"), [head, program].concat()).unwrap();
    site.run("oshc++ -shared -fPIC -fvisibility=hidden library.hip -o library.so");
    assert_eq!(site.run("oshc++ program.hip ./library.so; ./a.out"), "66");
}

#[rstest]
#[case::cuda("--device cuda --offload-arch=sm_90")]
#[case::hip("--device=hip --offload-arch=gfx90a")]
#[ignore = "needs nvcc and hipcc: make test-vendors"]
fn vendor_compilers_build_the_same_programs(site: Site, #[case] device: &str) {
    let build = format!("oshc++ {device} {STRICT} -std=gnu++17");
    site.run(&format!("{build} -c runtime.hip; {build} runtime.o -Wl,-z,now -o runtime"));
    site.run(&format!("ar q empty.a; {build} language.hip empty.a -o language"));
    site.run(&format!("{build} ring.hip -o ring; {build} messages.hip -o messages"));
    site.run(&format!(
        "{build} -DOXSHMEM_NO_INLINE -c as_under_hipcc.hip rarer_calls.hip heap.hip"
    ));
    site.run(&format!("{build} -DOXSHMEM_TRACE_KERNELS traced.hip -o traced"));
    assert_eq!(site.run("objdump -h runtime language ring").matches("_fatbin").count(), 3);
}

/// With no GPU a launch fails, but its arguments are evaluated.
#[rstest]
#[ignore = "needs nvcc: make test-vendors"]
fn vendor_nvcc_evaluates_a_launchs_arguments_from_the_left(site: Site) {
    let source = "#include <hip/hip_runtime.h>\n\
        template <class T, int> __global__ void k(T, T, int*) {}\n__global__ void plain(int, int) {}\n\
        int main() { k<int, 1><<<1, 1>>>(putchar('a'), putchar('b'), 0);\n\
        hipLaunchKernelGGL(plain, 1, 1, 0, 0, putchar('c'), putchar('d')); }";
    fs::write(site.path("order.hip"), source).unwrap();
    let build = "oshc++ --device cuda --offload-arch=sm_90 order.hip";
    assert_eq!(
        site.run(&format!("{build}; ./a.out; {build} -static -lrocshmem; ./a.out")),
        "abcdabcd"
    );
}

#[rstest]
fn files_are_built_apart_and_together(site: Site) {
    fs::write(site.path("options"), "-DCHEVRONS\r\n'--offload-arch=gfx942'\r-fgpu-rdc\r\n")
        .unwrap();
    let build = "mkdir 'my objects'
        oshc++ @options -MMD -c project/greet.hip -o 'my objects/greet.o'
        oshc++ project/main.cpp 'my objects/greet.o' -lamdhip64 -o greetings
        oshrun -np 3 --device cpu ./greetings -np";
    assert_eq!(site.run(build), GREETINGS);
    assert!(
        fs::read_to_string(site.path("my objects/greet.d")).unwrap().contains("project/greet.hpp")
    );
}

#[rstest]
fn a_source_may_come_from_standard_input_or_have_any_name(site: Site) {
    let source = "#include <hip/hip_runtime.h>\n__global__ void k() { puts(WORD); }\n\
        int main() { k<<<1, 2>>>(); return hipDeviceSynchronize(); }";
    fs::write(site.path("text"), source).unwrap();
    let build = r#"oshc++ -D 'WORD="a"' -x hip text -o a; oshc++ '-DWORD="b"' -xc++ - <text -o b"#;
    assert_eq!(site.run(&format!("{build}; ./a; ./b")), "a\na\nb\nb\n");
    assert!(site.run("oshc++ -E -DWORD=c -x hip text").contains("puts(c);"));
}

#[rstest]
fn showme_prints_and_builds_nothing(site: Site) {
    let prefix = site.prefix.canonicalize().unwrap();
    let own =
        format!("-L{0}/lib -Wl,-rpath,{0}/lib -loxshmem_openshmem -loxshmem", prefix.display());
    let link = site.run("oshc++ --showme:link");
    assert!(link.starts_with(&own), "{link}");
    assert!(
        site.run("oshc++ --showme:compile")
            .starts_with(&format!("-I{}/include ", prefix.display()))
    );
    let command = site.run("oshc++ --showme 'a b.hip' -o out");
    assert!(command.starts_with("c++ ") && command.ends_with(&format!("'a b.hip' -o out {link}")));
    let command = site.run("oshc++ --showme --device cuda -c a.hip");
    assert!(command.contains("nvcc ") && command.ends_with("-c -x cu a.hip\n"), "{command}");
    assert!(site.run("oshc++ --version").contains("Free Software") && !site.path("out").exists());
}

#[rstest]
#[case("oshc++", 2, "no files")]
#[case("oshc++ --device tpu ring.hip", 2, "give hip, cuda or cpu")]
#[case("oshc++ ring.hip -o", 2, "-o needs a value")]
#[case("echo @loop >loop; oshc++ @loop", 2, "does it name itself")]
#[case("oshc++ absent.hip", 1, "absent.hip")]
#[case("OXSHMEM_CXX=absent oshc++ ring.hip", 2, "set OXSHMEM_CXX")]
#[case("rm -r $PREFIX/lib; oshc++ ring.hip", 2, "make install")]
#[case(r"printf '\n\nvoid f() { k<<<1, 1>>(); }' >a.hip; oshc++ a.hip", 2, "a.hip:3: this launch")]
#[case(
    r"echo 'void g() { oops; }' >>language.hip; oshc++ -c language.hip",
    1,
    "void g() { oops; }"
)]
fn a_mistake_is_named(site: Site, #[case] script: &str, #[case] status: i32, #[case] phrase: &str) {
    let (got, why) = site.fail(script);
    assert!(got == status && why.contains(phrase), "status {got}: {why}");
}
