//! Programs that call every name of the interface, through a pointer of its exact type.
//!
//! The names and types are stated here from the interface's description, apart from the header.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use oxshmem_testing::compilers::{STRICT, compiler, link};
use oxshmem_testing::paths::scratch;

use crate::programs;
use crate::vendors::{hipcc, nvcc};

const BITWISE: &str = "uint ulong ulonglong int32 int64 uint32 uint64";
const OTHER_ATOMIC: &str = "int long longlong size ptrdiff";
const NARROW: &str = "char schar short uchar ushort int8 int16 uint8 uint16";

/// Each line is `SIDE TYPES NAME RESULT (PARAMETERS)`.
///
/// The side is `host`, `kernel` or `both`, where a `_wave` or `_wg` form is the kernel's alone. In
/// a name, `[a|b]` stands for nothing, `a` or `b`, and `{a|b}` for one of them. `[ctx_]` also puts
/// a context first. `T` is each type name, and `T` in a signature is its type. A result of `wave`
/// is `int` for the `_wave` form, and else `void`.
const INTERFACE: &str = "
    host - {init|finalize|dump_stats|reset_stats|buffer_unregister_all} void ()
    host - global_exit void (int)
    host - init_thread int (int, int*)
    host - query_backend_type BackendType ()
    host - get_uniqueid int (rocshmem_uniqueid_t*)
    host - set_attr_uniqueid_args int (int, int, rocshmem_uniqueid_t*, rocshmem_init_attr_t*)
    host - init_attr int (unsigned, rocshmem_init_attr_t*)
    host - info_get_version void (int*, int*)
    host - info_get_name void (char*)
    host - vendor_get_version_info void (int*, int*, int*)
    host - hipmodule_init int (Module, Stream)
    host - get_device_ctx void* ()
    host - malloc void* (size_t)
    host - {calloc|align} void* (size_t, size_t)
    host - free void (void*)
    host - buffer_register int (void*, size_t)
    host - buffer_register_symmetric void* (void*, size_t)
    host - buffer_unregister[_symmetric] int (void*)
    host - ctx_create int (int64_t, Ctx*)
    host - team_create_ctx int (Team, long, Ctx*)
    host - ctx_destroy void (Ctx)
    host - team_split_strided int (Team, int, int, int, const Config*, long, Team*)
    host - team_split_2d int (Team, int, const Config*, long, Team*, const Config*, long, Team*)
    host - team_destroy void (Team)
    host - {put|get}mem_on_stream void (void*, const void*, size_t, int, Stream)
    host - putmem_signal_on_stream void (void*, const void*, size_t, uint64_t*, uint64_t, int, int, Stream)
    host - signal_{set|add}_on_stream void (uint64_t*, uint64_t, int, Stream)
    host all ctx_T_broadcast void (Ctx, T*, const T*, int, int, int, int, int, long*)
    host - signal_wait_until_on_stream void (uint64_t*, int, uint64_t, Stream)
    host - {quiet|barrier_all|sync_all}_on_stream void (Stream)
    host - {barrier|team_sync}_on_stream void (Team, Stream)
    host - alltoallmem_on_stream void (Team, void*, const void*, size_t, Stream)
    host - broadcastmem_on_stream void (Team, void*, const void*, size_t, int, Stream)
    host all ctx_T_{sum|prod|min|max}_reduce_on_stream int (Ctx, Team, T*, const T*, int, Stream)
    host integers ctx_T_{and|or|xor}_reduce_on_stream int (Ctx, Team, T*, const T*, int, Stream)
    kernel - wg_ctx_create int (int64_t, Ctx*)
    kernel - wg_team_create_ctx int (Team, long, Ctx*)
    kernel - wg_ctx_destroy void (Ctx*)
    kernel - wg_{init|finalize} void ()
    kernel - [ctx_]threadfence_system void ()
    kernel - [ctx_]tile_{put|get}[_wave|_wg] int (Tensor, Tensor, Tuple, Tuple, int, uint64_t)
    kernel - [ctx_]tile_allgather[_wave|_wg] int (Team, Tensor, Tensor, Tuple, Tuple, uint64_t)
    kernel - [ctx_]tile_{broadcast|sum_reduce|max_reduce|min_reduce}[_wave|_wg] int (Team, Tensor, Tensor, Tuple, Tuple, int, uint64_t)
    kernel - [ctx_]tile_collective_wait int (Team, uint64_t)
    kernel - wg_init_thread void (int, int*)
    kernel - set_{lds_stage|tdm_lds} void (void*, size_t)
    both - query_{lds_stage|tdm_lds}_bytes size_t ()
    both - query_thread void (int*)
    both - ptr void* (const void*, int)
    both - [ctx_]{my_pe|n_pes} int ()
    both - team_{my_pe|n_pes} int (Team)
    both - team_translate_pe int (Team, int, Team)
    both - [ctx_]{fence|quiet} void ()
    both - [ctx_]fence void (int)
    both - [ctx_]pe_quiet void (const int*, size_t)
    both - {barrier_all|sync_all|barrier}[_wave|_wg] void ()
    both - barrier void (Team)
    both - team_sync[_wave|_wg] void (Team)
    both - ctx_{barrier|sync}[_wave|_wg] void (Ctx, Team)
    both - [ctx_]{put|get}mem[_nbi][_wave|_wg] void (void*, const void*, size_t, int)
    both - [ctx_]putmem_signal[_nbi][_wave|_wg] void (void*, const void*, size_t, uint64_t*, uint64_t, int, int)
    both all [ctx_]T_{put|get}[_nbi][_wave|_wg] void (T*, const T*, size_t, int)
    both all [ctx_]T_put_signal[_nbi][_wave|_wg] void (T*, const T*, size_t, uint64_t*, uint64_t, int, int)
    both all [ctx_]T_p void (T*, T, int)
    both all [ctx_]T_g T (const T*, int)
    both moved [ctx_]T_atomic_fetch T (const T*, int)
    both moved [ctx_]T_atomic_set void (T*, T, int)
    both moved [ctx_]T_atomic_swap T (T*, T, int)
    both counted [ctx_]T_atomic_compare_swap T (T*, T, T, int)
    both counted [ctx_]T_atomic_fetch_inc T (T*, int)
    both counted [ctx_]T_atomic_inc void (T*, int)
    both counted [ctx_]T_atomic_fetch_add T (T*, T, int)
    both counted [ctx_]T_atomic_add void (T*, T, int)
    both bitwise [ctx_]T_atomic_fetch_{and|or|xor} T (T*, T, int)
    both bitwise [ctx_]T_atomic_{and|or|xor} void (T*, T, int)
    both - signal_fetch[_wave|_wg] uint64_t (const uint64_t*)
    both - [ctx_]signal_{set|add} void (uint64_t*, uint64_t, int)
    both - signal_wait_until uint64_t (uint64_t*, int, uint64_t)
    both all T_wait_until void (T*, int, T)
    both all T_test int (T*, int, T)
    both all T_wait_until_all void (T*, size_t, const int*, int, T)
    both all T_wait_until_all_vector void (T*, size_t, const int*, int, T*)
    both all T_test_all int (T*, size_t, const int*, int, T)
    both all T_test_all_vector int (T*, size_t, const int*, int, T*)
    both all T_{wait_until|test}_any size_t (T*, size_t, const int*, int, T)
    both all T_{wait_until|test}_any_vector size_t (T*, size_t, const int*, int, T*)
    both all T_{wait_until|test}_some size_t (T*, size_t, size_t*, const int*, int, T)
    both all T_{wait_until|test}_some_vector size_t (T*, size_t, size_t*, const int*, int, T*)
    both - [ctx_]broadcastmem[_wave|_wg] wave (Team, void*, const void*, int, int)
    both - [ctx_]{alltoall|fcollect|collect}mem[_wave|_wg] wave (Team, void*, const void*, int)
    both all [ctx_]T_broadcast[_wave|_wg] wave (Team, T*, const T*, int, int)
    both all [ctx_]T_{alltoall|fcollect|collect}[_wave|_wg] wave (Team, T*, const T*, int)
    both all [ctx_]T_alltoallv[_wave|_wg] wave (Team, T*, const size_t*, const size_t*, T*, const size_t*, const size_t*)
    both all ctx_T_{sum|prod|min|max}_reduce[_scatter][_wave|_wg] int (Ctx, Team, T*, const T*, int)
    both integers ctx_T_{and|or|xor}_reduce[_scatter][_wave|_wg] int (Ctx, Team, T*, const T*, int)
";

/// One function of the interface.
pub struct Function {
    pub name: String,
    signature: String,
    arguments: usize,
    on_host: bool,
    pub in_kernel: bool,
}

fn type_of(name: &str) -> String {
    match name {
        "schar" => "signed char".into(),
        "longlong" => "long long".into(),
        "uchar" | "ushort" | "uint" | "ulong" | "ulonglong" => {
            format!("unsigned {}", type_of(&name[1..]))
        }
        "half" => "__half".into(),
        "bfloat16" => "BFloat16".into(),
        "float" | "double" | "char" | "short" | "int" | "long" => name.into(),
        _ => format!("{name}_t"),
    }
}

fn spellings(pattern: &str) -> Vec<String> {
    let Some((head, rest)) = pattern.split_once(['[', '{']) else { return vec![pattern.into()] };
    let (choices, tail) = rest.split_once([']', '}']).unwrap();
    let choices = choices.split('|').chain(pattern[head.len()..].starts_with('[').then_some(""));
    choices.flat_map(|choice| spellings(&format!("{head}{choice}{tail}"))).collect()
}

/// The interface, with these names of 16-bit floats.
pub fn functions(float16: &str) -> Vec<Function> {
    let mut all = Vec::new();
    for line in INTERFACE.trim().lines() {
        let fields: Vec<_> = line.trim().splitn(5, ' ').collect();
        let [side, types, pattern, result, parameters] = fields[..] else { panic!("{line}") };
        let types = match types {
            "all" => format!("{BITWISE} {OTHER_ATOMIC} {NARROW} float double {float16}"),
            "integers" => format!("{BITWISE} {OTHER_ATOMIC} {NARROW}"),
            "moved" => format!("{BITWISE} {OTHER_ATOMIC} float double"),
            "counted" => format!("{BITWISE} {OTHER_ATOMIC}"),
            "bitwise" => BITWISE.into(),
            none => none.into(),
        };
        for (name, type_name) in spellings(pattern)
            .iter()
            .flat_map(|name| types.split_whitespace().map(move |type_name| (name, type_name)))
        {
            let typed = |word: &str| match word.strip_prefix("const ").unwrap_or(word) {
                "T" | "T*" => word.replace('T', &type_of(type_name)),
                "wave" => if name.ends_with("_wave") { "int" } else { "void" }.into(),
                _ => word.into(),
            };
            let context =
                (pattern.starts_with("[ctx_]") && name.starts_with("ctx_")).then_some("Ctx");
            let listed = parameters.trim_matches(['(', ')']).split_terminator(", ");
            let list: Vec<_> = context.into_iter().chain(listed).map(typed).collect();
            all.push(Function {
                name: format!("rocshmem_{}", name.replace('T', type_name)),
                signature: format!("{} (*)({})", typed(result), list.join(", ")),
                arguments: list.len(),
                on_host: side != "kernel" && !name.ends_with("_wave") && !name.ends_with("_wg"),
                in_kernel: side != "host",
            });
        }
    }
    all
}

/// `aliases` gives the device's own types.
fn write_program(name: &str, float16: &str, aliases: &str, with_kernels: bool) -> PathBuf {
    let mut text = format!("#include <rocshmem/rocshmem.hpp>\n{aliases}\n#include <names.hpp>\n");
    let functions = functions(float16);
    let mut section = |head: &str, wanted: &dyn Fn(&Function) -> bool| {
        let wanted: Vec<_> = functions.iter().filter(|function| wanted(function)).collect();
        for (index, chunk) in wanted.chunks(100).enumerate() {
            _ = writeln!(text, "{head}{index}() {{");
            for Function { name, signature, arguments, .. } in chunk {
                let arguments = vec!["{}"; *arguments].join(", ");
                _ = writeln!(text, "  static_cast<{signature}>(&{name})({arguments});");
            }
            text.push_str("}\n");
        }
    };
    section("void on_host", &|function| function.on_host);
    section("__global__ void in_kernel", &|function| with_kernels && function.in_kernel);
    fs::write(scratch(name), text).unwrap();
    scratch(name)
}

fn build(mut command: std::process::Command, source: PathBuf, name: &str) {
    command.arg("-I").arg(programs::source("")).arg("-DOXSHMEM_NO_INLINE");
    link(command.arg(source), name);
}

#[test]
fn every_name_compiles_and_links_for_the_cpu_device() {
    let aliases = "using BFloat16 = __hip_bfloat16; using Stream = struct ihipStream_t*; \
                   using Module = struct ihipModule_t*;";
    let mut cxx = compiler("c++");
    cxx.args(STRICT);
    build(cxx, write_program("names.cpp", "half bfloat16", aliases, true), "names-cpu");
}

#[test]
#[ignore = "needs clang: make test-ci"]
fn ci_every_host_name_compiles_and_links_without_the_kernel_language() {
    let aliases = "using BFloat16 = __hip_bfloat16; using Stream = void*; using Module = void*; \
                   int threadIdx;";
    let mut clang = compiler("clang++-19");
    clang.args(STRICT).arg("-DOXSHMEM_HOST_ONLY");
    build(clang, write_program("names-host.cpp", "half bfloat16", aliases, false), "names-host");
}

#[test]
#[ignore = "needs nvcc: make test-ci"]
fn ci_every_name_compiles_and_links_for_cuda() {
    let aliases = "#include <cuda.h>\nusing BFloat16 = __nv_bfloat16; using Stream = cudaStream_t; \
                   using Module = CUmodule;";
    build(nvcc(), write_program("names.cu", "half bfloat16", aliases, true), "names-cuda");
}

/// Debian's HIP has no `__hip_bfloat16`.
#[test]
#[ignore = "needs hipcc: make test-ci"]
fn ci_every_name_compiles_and_links_for_hip() {
    let aliases = "using Stream = hipStream_t; using Module = hipModule_t;";
    let mut hipcc = hipcc();
    hipcc.arg("-O1");
    build(hipcc, write_program("names-hip.cpp", "half", aliases, true), "names-hip");
}
