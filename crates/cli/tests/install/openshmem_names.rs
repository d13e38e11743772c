//! The standard's names and signatures, stated apart from the header's own table.

use std::fmt::Write;

use rstest::rstest;

use crate::openshmem::STRICT;
use crate::site::{Site, site};

const BITWISE: &str = "uint ulong ulonglong int32 int64 uint32 uint64";
const ATOMIC: &str =
    "int long longlong size ptrdiff uint ulong ulonglong int32 int64 uint32 uint64";
const NARROW: &str = "char schar short int8 int16";
const NARROW_BITWISE: &str = "uchar ushort uint8 uint16";
const WIDE: &str = "float double";
const REAL: &[&str] = &[ATOMIC, NARROW, NARROW_BITWISE, WIDE, "longdouble"];
const OLD: &str = "int long longlong";
const COMPLEX: &str = "complexf complexd";

#[derive(PartialEq)]
enum Forms {
    /// `shmem_TYPE_NAME`.
    Typed,
    /// That, and a generic `shmem_NAME`.
    Generic,
    /// Both, each with and without a context.
    WithContext,
}
use Forms::*;

/// Types, forms, and lines of `NAMES: RESULT (PARAMETERS)`.
const TYPED: &[(&[&str], Forms, &str)] = &[
    (
        REAL,
        WithContext,
        "put get put_nbi get_nbi: void (T*, const T*, size_t, int)
        put_signal put_signal_nbi: void (T*, const T*, size_t, uint64_t*, uint64_t, int, int)
        iput iget: void (T*, const T*, ptrdiff_t, ptrdiff_t, size_t, int)
        ibput ibget: void (T*, const T*, ptrdiff_t, ptrdiff_t, size_t, size_t, int)
        p: void (T*, T, int)
        g: T (const T*, int)",
    ),
    (
        &[ATOMIC, WIDE],
        WithContext,
        "atomic_fetch: T (const T*, int)
        atomic_fetch_nbi: void (T*, const T*, int)
        atomic_set: void (T*, T, int)
        atomic_swap: T (T*, T, int)
        atomic_swap_nbi: void (T*, T*, T, int)",
    ),
    (
        &[ATOMIC],
        WithContext,
        "atomic_compare_swap: T (T*, T, T, int)
        atomic_compare_swap_nbi: void (T*, T*, T, T, int)
        atomic_fetch_inc: T (T*, int)
        atomic_fetch_inc_nbi: void (T*, T*, int)
        atomic_inc: void (T*, int)
        atomic_fetch_add: T (T*, T, int)
        atomic_fetch_add_nbi: void (T*, T*, T, int)
        atomic_add: void (T*, T, int)",
    ),
    (
        &[BITWISE],
        WithContext,
        "atomic_and atomic_or atomic_xor: void (T*, T, int)
        atomic_fetch_and atomic_fetch_or atomic_fetch_xor: T (T*, T, int)
        atomic_fetch_and_nbi atomic_fetch_or_nbi atomic_fetch_xor_nbi: void (T*, T*, T, int)",
    ),
    (
        &[OLD, WIDE],
        Generic,
        "fetch: T (const T*, int)
        set: void (T*, T, int)
        swap: T (T*, T, int)",
    ),
    (
        &[OLD],
        Generic,
        "cswap: T (T*, T, T, int)
        finc: T (T*, int)
        inc: void (T*, int)
        fadd: T (T*, T, int)
        add: void (T*, T, int)",
    ),
    (
        &[ATOMIC, "short ushort"],
        Generic,
        "wait_until: void (T*, int, T)
        test: int (T*, int, T)
        wait_until_all: void (T*, size_t, const int*, int, T)
        wait_until_all_vector: void (T*, size_t, const int*, int, const T*)
        test_all: int (T*, size_t, const int*, int, T)
        test_all_vector: int (T*, size_t, const int*, int, const T*)
        wait_until_any test_any: size_t (T*, size_t, const int*, int, T)
        wait_until_any_vector test_any_vector: size_t (T*, size_t, const int*, int, const T*)
        wait_until_some test_some: size_t (T*, size_t, size_t*, const int*, int, T)
        wait_until_some_vector test_some_vector: size_t (T*, size_t, size_t*, const int*, int, const T*)",
    ),
    (&[OLD, "short"], Typed, "wait: void (T*, T)"),
    (
        REAL,
        Generic,
        "broadcast: int (shmem_team_t, T*, const T*, size_t, int)
        alltoalls: int (shmem_team_t, T*, const T*, ptrdiff_t, ptrdiff_t, size_t)
        alltoall collect fcollect max_reduce min_reduce: int (shmem_team_t, T*, const T*, size_t)",
    ),
    (
        &[ATOMIC, NARROW, NARROW_BITWISE, WIDE, "longdouble", COMPLEX],
        Generic,
        "sum_reduce prod_reduce sum_inscan sum_exscan: int (shmem_team_t, T*, const T*, size_t)",
    ),
    (
        &[BITWISE, NARROW_BITWISE, "int8 int16 size"],
        Generic,
        "and_reduce or_reduce xor_reduce: int (shmem_team_t, T*, const T*, size_t)",
    ),
    (
        &[OLD, "short", WIDE, "longdouble", COMPLEX],
        Typed,
        "sum_to_all prod_to_all: void (T*, const T*, int, int, int, int, T*, long*)",
    ),
    (
        &[OLD, "short", WIDE, "longdouble"],
        Typed,
        "max_to_all min_to_all: void (T*, const T*, int, int, int, int, T*, long*)",
    ),
    (
        &[OLD, "short"],
        Typed,
        "and_to_all or_to_all xor_to_all: void (T*, const T*, int, int, int, int, T*, long*)",
    ),
];

/// What stands for `#` in the names, whether they have a form with a context, and lines as above.
const UNTYPED: &[(&str, bool, &str)] = &[
    ("8 16 32 64 128 mem", true, "put# get# put#_nbi get#_nbi: void (void*, const void*, size_t, int)
        put#_signal put#_signal_nbi: void (void*, const void*, size_t, uint64_t*, uint64_t, int, int)"),
    ("8 16 32 64 128", true, "iput# iget#: void (void*, const void*, ptrdiff_t, ptrdiff_t, size_t, int)
        ibput# ibget#: void (void*, const void*, ptrdiff_t, ptrdiff_t, size_t, size_t, int)"),
    ("32 64", false, "broadcast#: void (void*, const void*, size_t, int, int, int, int, long*)
        collect# fcollect# alltoall#: void (void*, const void*, size_t, int, int, int, long*)
        alltoalls#: void (void*, const void*, ptrdiff_t, ptrdiff_t, size_t, int, int, int, long*)"),
    ("", true, "fence quiet: void ()
        pe_quiet: void (const int*, size_t)
        signal_set signal_add: void (uint64_t*, uint64_t, int)"),
    ("", false, "init finalize barrier_all sync_all: void ()
        my_pe n_pes: int ()
        init_thread: int (int, int*)
        query_thread query_initialized: void (int*)
        global_exit: void (int)
        pcontrol: void (int, ...)
        pe_accessible: int (int)
        addr_accessible: int (const void*, int)
        ptr: void* (const void*, int)
        info_get_version: void (int*, int*)
        info_get_name: void (char*)
        malloc: void* (size_t)
        calloc align: void* (size_t, size_t)
        malloc_with_hints: void* (size_t, long)
        realloc: void* (void*, size_t)
        free: void (void*)
        team_my_pe team_n_pes team_sync: int (shmem_team_t)
        team_get_config: int (shmem_team_t, long, shmem_team_config_t*)
        team_translate_pe: int (shmem_team_t, int, shmem_team_t)
        team_split_strided: int (shmem_team_t, int, int, int, CONFIG, long, shmem_team_t*)
        team_split_2d: int (shmem_team_t, int, CONFIG, long, shmem_team_t*, CONFIG, long, shmem_team_t*)
        team_destroy: void (shmem_team_t)
        team_ptr: void* (shmem_team_t, const void*, int)
        team_create_ctx: int (shmem_team_t, long, shmem_ctx_t*)
        ctx_create: int (long, shmem_ctx_t*)
        ctx_destroy: void (shmem_ctx_t)
        ctx_get_team: int (shmem_ctx_t, shmem_team_t*)
        signal_fetch: uint64_t (const uint64_t*)
        signal_wait_until: uint64_t (uint64_t*, int, uint64_t)
        wait: void (long*, long)
        wait_until: void (long*, int, long)
        barrier sync: void (int, int, int, long*)
        broadcastmem: int (shmem_team_t, void*, const void*, size_t, int)
        alltoallmem collectmem fcollectmem: int (shmem_team_t, void*, const void*, size_t)
        alltoallsmem: int (shmem_team_t, void*, const void*, ptrdiff_t, ptrdiff_t, size_t)
        set_lock clear_lock: void (long*)
        test_lock: int (long*)"),
];

const UNPREFIXED: &str = "start_pes: void (int)
    _my_pe _num_pes: int ()
    shmalloc: void* (size_t)
    shmemalign: void* (size_t, size_t)
    shrealloc: void* (void*, size_t)
    shfree: void (void*)";

fn c_type(name: &str) -> String {
    match name {
        "schar" => "signed char".into(),
        "longlong" | "longdouble" => format!("long {}", &name[4..]),
        "complexf" | "complexd" => format!("oxshmem_{name}"),
        _ if name == "size" || name == "ptrdiff" || name.ends_with(char::is_numeric) => {
            format!("{name}_t")
        }
        _ => {
            name.strip_prefix('u').map_or(name.into(), |rest| format!("unsigned {}", c_type(rest)))
        }
    }
}

/// Each name of each line, with its result and its parameters.
fn calls(lines: &str) -> impl Iterator<Item = (&str, &str, Vec<&str>)> {
    lines.lines().flat_map(|line| {
        let (names, signature) = line.split_once(": ").unwrap();
        let (result, parameters) = signature.trim_end_matches(')').split_once(" (").unwrap();
        let parameters: Vec<_> = parameters.split_terminator(", ").collect();
        names.split_whitespace().map(move |name| (name, result, parameters.clone()))
    })
}

/// A program that takes the address of each name at its exact type, and calls each generic form.
fn program() -> String {
    let mut text = "#include <pshmem.h>\n#define CONFIG const shmem_team_config_t*\n".to_owned();
    let mut count = 0;
    let mut add =
        |name: &str, result: &str, parameters: &[&str], generic: Option<&str>, t: &str| {
            let list = if parameters.is_empty() { "void".into() } else { parameters.join(", ") };
            count += 1;
            writeln!(text, "#define T {t}").unwrap();
            writeln!(text, "{result} (*both{count}[2])({list}) = {{{name}, p{name}}};").unwrap();
            if let Some(generic) = generic {
                let zeros: Vec<_> = parameters.iter().map(|it| format!("({it})0")).collect();
                let keyword = if result == "void" { "" } else { "return" };
                writeln!(text, "#if defined(__cplusplus) || __STDC_VERSION__ >= 201112L").unwrap();
                let call = format!("shmem_{generic}({})", zeros.join(", "));
                writeln!(text, "{result} call{count}(void) {{ {keyword} {call}; }}\n#endif")
                    .unwrap();
            }
            writeln!(text, "#undef T").unwrap();
        };
    let with_context = |parameters: &[&'static str]| [&["shmem_ctx_t"], parameters].concat();
    for (types, forms, lines) in TYPED {
        for t in types.iter().flat_map(|list| list.split(' ')) {
            for (name, result, parameters) in calls(lines) {
                let generic = (*forms != Typed).then_some(name);
                add(&format!("shmem_{t}_{name}"), result, &parameters, generic, &c_type(t));
                if *forms == WithContext {
                    let name = format!("shmem_ctx_{t}_{name}");
                    add(&name, result, &with_context(&parameters), generic, &c_type(t));
                }
            }
        }
    }
    for &(sizes, has_context, lines) in UNTYPED {
        for (size, (name, result, parameters)) in
            sizes.split(' ').flat_map(|it| calls(lines).map(move |call| (it, call)))
        {
            let name = name.replace('#', size);
            add(&format!("shmem_{name}"), result, &parameters, None, "");
            if has_context {
                add(&format!("shmem_ctx_{name}"), result, &with_context(&parameters), None, "");
            }
        }
    }
    calls(UNPREFIXED)
        .for_each(|(name, result, parameters)| add(name, result, &parameters, None, ""));
    text + "int main(void) { shmem_init(); shmem_finalize(); return 0; }\n"
}

#[rstest]
#[case::c99("oshcc -std=c99")]
#[case::c11("oshcc -std=c11")]
#[case::cpp("oshc++ -O0 -x c++")]
#[ignore = "needs clang: make test-ci"]
#[case::ci_cpp11("OXSHMEM_CXX=clang++-19 oshc++ -O0 -std=c++11 -x c++")]
fn every_name_has_the_standards_signature_and_links(site: Site, #[case] compiler: &str) {
    std::fs::write(site.path("names.c"), program()).unwrap();
    site.run(&format!("{compiler} {STRICT} names.c; ./a.out"));
}
