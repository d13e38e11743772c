//! The instructions that the calls which order memory become, against the vendors' memory models:
//! LLVM's "User Guide for AMDGPU Backend" for gfx90a and gfx942, and the PTX ISA's "Memory
//! Consistency Model". No AMD GPU runs these tests, so this is the evidence for them.

use std::process::Command;

use oxshmem_testing::paths::{checkout, scratch};
use oxshmem_testing::succeed;

use crate::programs::source;
use crate::vendors::{assembly, cuda};

/// The instructions of one system-scope step. Each is the words that a line must hold.
type Step = &'static [&'static str];

struct Model {
    /// Makes earlier stores visible to the system.
    release: Step,
    /// Also keeps later loads behind them.
    full_fence: Step,
    store: Step,
    release_store: Step,
    add: Step,
    acquire_load: Step,
    acquire_add: Step,
    /// Lets one thread of a workgroup release what all have stored.
    barrier: Step,
}

const AMD_BARRIER: Step = &["_store_dword", "s_waitcnt vmcnt(0)", "s_barrier"];

/// Whether `kernel`, from its label to the next one's, has the steps in order.
fn has(code: &str, kernel: &str, steps: &[Step]) -> bool {
    let is_label = |line: &&str| {
        let line = line.trim().trim_start_matches(".visible .entry ");
        line.trim_start_matches("Function : ").starts_with("of_")
    };
    let mut lines = code.lines().skip_while(|line| !(is_label(line) && line.contains(kernel)));
    assert!(lines.next().is_some(), "there is no kernel {kernel}");
    let ends = [".Lfunc_end", ".func", ".........."];
    let mut lines =
        lines.take_while(|line| !is_label(line) && !ends.iter().any(|end| line.contains(end)));
    let mut wanted = steps.iter().copied().flatten();
    wanted.all(|words| lines.any(|line| words.split(' ').all(|word| line.contains(word))))
}

fn check(code: &str, model: &Model) {
    let Model {
        release,
        full_fence,
        store,
        release_store,
        add,
        acquire_load,
        acquire_add,
        barrier,
    } = *model;
    for (kernel, steps) in [
        ("of_p", &[store][..]),
        ("of_fence", &[release, store]),
        ("of_quiet", &[full_fence]),
        ("of_signal_set", &[store, release_store]),
        ("of_signal_add", &[store, release, add]),
        ("of_wait", &[acquire_load]),
        ("of_fetch_add", &[acquire_add]),
        ("of_group", &[barrier]),
    ] {
        assert!(has(code, kernel, steps), "{kernel} lacks {steps:?}:\n{code}");
    }
    assert!(!has(code, "of_p", &[release]), "a lone put pays for a fence:\n{code}");
}

fn code_for(gpu: &str) -> String {
    assembly(gpu, &source("ordering.hip"), &[], &scratch("ordering.cubin"))
}

#[test]
#[ignore = "needs clang: make test-ci"]
fn ci_gfx90a_writes_back_and_invalidates_its_caches() {
    let model = Model {
        release: &["buffer_wbl2", "s_waitcnt vmcnt(0)"],
        full_fence: &["buffer_wbl2", "s_waitcnt vmcnt(0)", "buffer_invl2", "buffer_wbinvl1_vol"],
        store: &["_store_dword"],
        release_store: &["buffer_wbl2", "s_waitcnt vmcnt(0)", "_store_dwordx2"],
        add: &["_atomic_add_x2"],
        acquire_load: &[
            "_load_dwordx2 glc",
            "s_waitcnt vmcnt(0)",
            "buffer_invl2",
            "buffer_wbinvl1_vol",
        ],
        acquire_add: &[
            "_atomic_add glc",
            "s_waitcnt vmcnt(0)",
            "buffer_invl2",
            "buffer_wbinvl1_vol",
        ],
        barrier: AMD_BARRIER,
    };
    check(&code_for("gfx90a"), &model);
}

#[test]
#[ignore = "needs clang: make test-ci"]
fn ci_gfx942_marks_each_step_with_system_scope() {
    let model = Model {
        release: &["buffer_wbl2 sc0 sc1", "s_waitcnt vmcnt(0)"],
        full_fence: &["buffer_wbl2 sc0 sc1", "s_waitcnt vmcnt(0)", "buffer_inv sc0 sc1"],
        store: &["_store_dword sc0 sc1"],
        release_store: &["buffer_wbl2 sc0 sc1", "s_waitcnt vmcnt(0)", "_store_dwordx2 sc0 sc1"],
        add: &["_atomic_add_x2 sc1"],
        acquire_load: &["_load_dwordx2 sc0 sc1", "s_waitcnt vmcnt(0)", "buffer_inv sc0 sc1"],
        acquire_add: &["_atomic_add sc0 sc1", "s_waitcnt vmcnt(0)", "buffer_inv sc0 sc1"],
        barrier: AMD_BARRIER,
    };
    check(&code_for("gfx942"), &model);
}

#[test]
#[ignore = "needs CUDA's compilers: make test-ci"]
fn ci_sm_90_orders_at_system_scope_in_ptx_and_in_machine_code() {
    let ptx = Model {
        release: &["fence.release.sys"],
        full_fence: &["fence.sc.sys"],
        store: &["st.relaxed.sys"],
        release_store: &["st.release.sys 64"],
        add: &[".relaxed.sys .add.u64"],
        acquire_load: &["ld.acquire.sys 64"],
        acquire_add: &["atom.acquire.sys .add"],
        barrier: &["st.global", "bar.sync"],
    };
    check(&code_for("sm_90"), &ptx);

    let machine_code = Model {
        release: &["MEMBAR .SYS"],
        full_fence: &["MEMBAR.SC.SYS", "CCTL.IVALL"],
        store: &["ST .STRONG.SYS"],
        release_store: &["MEMBAR .SYS", "ST .64.STRONG.SYS"],
        add: &[".ADD.64.STRONG.SYS"],
        acquire_load: &["LD .64.STRONG.SYS", "CCTL.IVALL"],
        acquire_add: &["ATOM .ADD.STRONG.SYS", "CCTL.IVALL"],
        barrier: &["STG", "BAR.SYNC"],
    };
    let mut dump = Command::new(cuda("bin/cuobjdump"));
    dump.env("PATH", cuda("bin")).arg("-sass").arg(scratch("ordering.cubin"));
    check(&succeed(&mut dump), &machine_code);
}

/// In a graph, before an early launch and under HIP, a kernel's end shows its stores only to its own GPU.
#[test]
#[ignore = "needs CUDA's compilers: make test-ci"]
fn ci_a_streams_put_ends_with_a_fence_at_system_scope() {
    let source = checkout().join("crates/engine/src/stream/kernels.hip");
    let code = assembly("sm_90", &source, &["-DALL_MAPPED"], &scratch("streams.cubin"));
    let kernel = code.split(".entry ").find(|it| it.starts_with("_Z10stream_put")).unwrap();
    assert!(kernel.contains("fence.sc.sys"), "{kernel}");
}
