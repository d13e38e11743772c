//! AMD's side of the table. ROCm 5, 6 and 7 give the same numbers to the constants here.

use std::ffi::{CStr, c_char};
use std::ptr::{null, null_mut};

use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{CapabilitySet, Result, bail};

use super::api::{Api, Callback, Context, NO_CONTEXT};
use super::compiler::{Dialect, Toolchain, call};
use super::ffi::*;
use super::rocm::{self, hip};
use crate::driver::{Bar, IpcHandle, MemoryKind, Properties, Residence};
use crate::op::Raw;
use crate::{Grid, MemoryOp, PeerAccess};

const INVALID_VALUE: Status = 1;
const DEVICE_MALLOC_FINEGRAINED: u32 = 1;
const DEVICE_MALLOC_UNCACHED: u32 = 3;
const HOST_MALLOC_COHERENT: u32 = 0x4000_0000;
const HOST_REGISTER_UNCACHED: u32 = 0x8000_0000;
const MEMCPY_DEFAULT: u32 = 4;
const POINTER_SYNC_MEMOPS: u32 = 6;
const STREAM_WAIT_VALUE_GTE: u32 = 0;
const STREAM_WAIT_VALUE_EQ: u32 = 1;
const FUNC_MAX_THREADS_PER_BLOCK: u32 = 0;
const JIT_INPUT_LLVM_BITCODE: u32 = 100;

/// Some of `hipDeviceAttribute_t`.
#[derive(Clone, Copy)]
#[repr(u32)]
enum Attribute {
    MultiprocessorCount = 63,
    MaxSharedMemoryPerBlock = 74,
    WarpSize = 87,
    HdpMemFlushCntl = 10005,
    IsLargeBar = 10011,
}

#[repr(C)]
struct IpcMemHandle(IpcHandle);

// SAFETY: each entry hands its parameters to the call whose contract it has.
pub static API: Api = unsafe {
    Api {
        kind: DeviceKind::Hip,
        describe: |it| owned(hip!(hipGetErrorString(it => Status) -> *const c_char, else null())),

        count,
        version: || {
            let (major, minor) = version()?;
            Ok(format!("HIP {major}.{minor}"))
        },
        properties,
        peer_access: |from, to| {
            let has = |it: u32| {
                let get = |out| hip!(hipDeviceGetP2PAttribute(out => *mut i32, it => u32, from => i32, to => i32));
                API.get("", |out| clear_last_error(get(out))).is_ok_and(|value| value != 0)
            };
            PeerAccess { maps: has(1), has_atomics: has(2) }
        },
        has_atomics_to_hidden: |_, _| false,
        // A thread that has not chosen has GPU 0, so that one counts only once it is in use.
        chosen: || {
            let ordinal = current_ordinal()?;
            let state = |out| hip!(hipDevicePrimaryCtxGetState(0 => i32, &mut 0 => *mut u32, out => *mut i32));
            (ordinal != 0 || API.get("", state).is_ok_and(|active| active != 0)).then_some(ordinal)
        },
        may_hide_choice: true,
        context: |ordinal| Ok(ordinal as Context + 1),
        second_context: |_| bail!(Unavailable, "HIP has one context for each GPU"),
        current: || current_ordinal().map_or(NO_CONTEXT, |at| at as Context + 1),
        make_current: |context| hip!(hipSetDevice(context as i32 - 1 => i32)),

        // A running kernel sees others' writes only in memory that is uncached or fine-grained.
        alloc: |out, place, bytes| match place {
            MemoryKind::Device => hip!(hipMalloc(out => *mut Raw, bytes => usize)),
            MemoryKind::Host => {
                let flags = PORTABLE_AND_MAPPED | HOST_MALLOC_COHERENT;
                hip!(hipHostMalloc(out => *mut Raw, bytes => usize, flags => u32))
            }
            MemoryKind::Shareable => first_known(
                &[DEVICE_MALLOC_UNCACHED, DEVICE_MALLOC_FINEGRAINED],
                |flags| hip!(hipExtMallocWithFlags(out => *mut Raw, bytes => usize, flags => u32)),
            ),
        },
        // ROCm 6 refuses the flag for uncached memory, and 7.0 the one for registers.
        register: |host, len, is_io| {
            let for_io = [HOST_REGISTER_UNCACHED | IO_MEMORY, HOST_REGISTER_UNCACHED, IO_MEMORY];
            first_known(
                if is_io { &for_io } else { &[0] },
                |flags| hip!(hipHostRegister(host => Raw, len => usize, PORTABLE_AND_MAPPED | flags => u32)),
            )
        },
        sync_memops: |at| {
            let (on, name) = (&1u32, POINTER_SYNC_MEMOPS);
            clear_last_error(hip!(hipPointerSetAttribute(on => &u32, name => u32, at => Raw)))
        },
        // The call is of the runtime below HIP, whose errors have other numbers.
        export_dmabuf: |file, offset, start, len| {
            let status = hip!(hsa_amd_portable_export_dmabuf(start => Raw, len => usize, file => *mut i32, offset => *mut u64));
            if status == SUCCESS { SUCCESS } else { NOT_SUPPORTED }
        },
        // `hipIpcMemLazyEnablePeerAccess` is 1 in newer versions and 0 in older ones.
        import: |out, &handle| {
            first_known(&[1, 0], |flags| {
                let handle = IpcMemHandle(handle);
                hip!(hipIpcOpenMemHandle(out => *mut Raw, handle => IpcMemHandle, flags => u32))
            })
        },
        // HIP's versions number the kinds of memory differently, so the addresses tell them apart.
        residence: |at| {
            let mut found = [0usize; 4];
            clear_last_error(
                hip!(hipPointerGetAttributes(&mut found => &mut [usize; 4], at => Raw)),
            );
            match found {
                [_, 0, _, _] => Residence::Pageable,
                [_, _, 0, _] => Residence::Device,
                _ => Residence::Pinned,
            }
        },

        // Streams of one priority share four hardware queues, in each of which work waits for all
        // before it. Programs ask for the highest priority or for none.
        priority_apart: -HIGHEST_PRIORITY,
        stream_id: None,
        launch: |stream, function, Grid { workgroups: g, threads: t, shared_bytes, .. }, args| {
            hip!(hipModuleLaunchKernel(function => Raw, g.x => u32, g.y => u32, g.z => u32,
                t.x => u32, t.y => u32, t.z => u32, shared_bytes as u32 => u32, stream => Raw,
                args => *mut Raw, null_mut() => *mut Raw))
        },
        copy: |stream, dst, src, len| {
            hip!(hipMemcpyAsync(dst => *mut u8, src => *const u8, len => usize,
                MEMCPY_DEFAULT => u32, stream => Raw))
        },
        memory_ops,
        call: |stream, callback, data| hip!(hipLaunchHostFunc(stream => Raw, callback => Callback, data => Raw)),

        begin_capture: |stream| hip!(hipStreamBeginCapture(stream => Raw, RELAXED_CAPTURE => u32)),
        capture_info: |stream, out, id, graph| match graph.is_null() {
            true => hip!(hipStreamGetCaptureInfo(stream => Raw, out => *mut u32, id => *mut u64)),
            false => {
                hip!(hipStreamGetCaptureInfo_v2(stream => Raw, out => *mut u32, id => *mut u64,
                graph => *mut Raw, null_mut() => Raw, null_mut() => Raw))
            }
        },
        create_user_object: |out, data, destroy, flags| {
            hip!(hipUserObjectCreate(out => *mut Raw, data => Raw, destroy => Callback, 1 => u32,
                flags => u32))
        },
        retain_user_object: |graph, object, flags| hip!(hipGraphRetainUserObject(graph => Raw, object => Raw, 1 => u32, flags => u32)),

        create_event: |out| hip!(hipEventCreate(out => *mut Raw)),
        elapsed_ms: |out, start, end| hip!(hipEventElapsedTime(out => *mut f32, start => Raw, end => Raw)),

        toolchain,
        max_threads: |out, function| {
            hip!(hipFuncGetAttribute(out => *mut i32, FUNC_MAX_THREADS_PER_BLOCK => u32,
                function => Raw))
        },
        allow_shared: |_, _| Ok(()),
        parameters: |_| None,
        global: |out, len, module, name: &CStr| {
            clear_last_error(hip!(hipModuleGetGlobal(out => *mut Raw, len => *mut usize,
                module => Raw, name.as_ptr() => *const c_char)))
        },
    }
};

/// Keeps a failure that is expected from showing in the program's own `hipGetLastError`. From ROCm 7
/// on, a later success does not clear it.
fn clear_last_error(status: Status) -> Status {
    if status != SUCCESS {
        // SAFETY: it has no parameters.
        unsafe { hip!(hipGetLastError()) };
    }
    status
}

/// Calls with the first of `flags` that this ROCm does not refuse.
fn first_known(flags: &[u32], call: impl Fn(u32) -> Status) -> Status {
    let mut tried = flags.iter().map(|&it| clear_last_error(call(it)));
    tried.find(|&status| status != INVALID_VALUE).unwrap_or(INVALID_VALUE)
}

fn count() -> Result<i32> {
    rocm::runtime()?;
    // SAFETY: it takes a place for a number.
    match API.get("count its GPUs", |out| unsafe { hip!(hipGetDeviceCount(out => *mut i32)) }) {
        Ok(count @ 1..) => Ok(count),
        other => {
            let why = other.err().map_or("there is no hip device".into(), |why| why.to_string());
            bail!(Unavailable, "{why}; check `rocminfo` and HIP_VISIBLE_DEVICES")
        }
    }
}

fn current_ordinal() -> Option<i32> {
    // SAFETY: it takes a place for a number.
    API.get("", |out| unsafe { hip!(hipGetDevice(out => *mut i32)) }).ok()
}

fn whole_version() -> Result<i32> {
    // SAFETY: it takes a place for a number.
    API.get("tell its version", |out| unsafe { hip!(hipRuntimeGetVersion(out => *mut i32)) })
}

fn version() -> Result<(i32, i32)> {
    whole_version().map(|it| (it / 10_000_000, it / 100_000 % 100))
}

/// An attribute that is an address fills the whole word.
fn attribute(ordinal: i32, it: Attribute) -> Result<u64> {
    // SAFETY: the runtime checks the ordinal.
    API.get("describe a GPU", |out| unsafe {
        hip!(hipDeviceGetAttribute(out => *mut u64, it => Attribute, ordinal => i32))
    })
}

fn properties(ordinal: i32) -> Result<Properties> {
    let ((name, pci_address), attribute) = (API.identify(ordinal)?, |it| attribute(ordinal, it));
    // Not every AMD GPU has a UUID, but each has a PCI address.
    // SAFETY: the buffer has this length.
    let uuid = |out: *mut [u8; 16]| unsafe { API.pci_address(out.cast(), 16, ordinal) };
    let hdp_flush = attribute(Attribute::HdpMemFlushCntl)? as usize;
    Ok(Properties {
        kind: DeviceKind::Hip,
        ordinal,
        name,
        uuid: API.get("describe a GPU", uuid)?,
        pci_address,
        // A graph leaves stream memory operations out, a short copy goes byte by byte, and nothing
        // tells in which order kernels see a NIC's writes.
        capabilities: CapabilitySet::default(),
        flushes_remote_writes: false,
        bar: (attribute(Attribute::IsLargeBar)? != 0).then_some(Bar { hdp_flush }),
        shares_at_once: false,
        has_dependent_launch: false,
        wave_width: attribute(Attribute::WarpSize)? as u32,
        compute_units: attribute(Attribute::MultiprocessorCount)? as u32,
        max_shared_bytes: attribute(Attribute::MaxSharedMemoryPerBlock)? as u32,
    })
}

unsafe fn memory_ops(stream: Raw, ops: &[MemoryOp], _: bool) -> Result<()> {
    let what = "queue stream memory operations";
    // SAFETY: the table's contract.
    unsafe {
        // HIP would do them at once, and leave them out of the graph.
        if !stream.is_null()
            && API.get(what, |out| (API.capture_info)(stream, out, &mut 0, null_mut()))? != 0
        {
            bail!(
                Unavailable,
                "the hip device cannot capture stream memory operations: use a kernel"
            );
        }
        ops.iter().try_for_each(|op| {
            let (at, value) = op.operands();
            let wait = |flags| {
                hip!(hipStreamWaitValue64(stream => Raw, at => *mut u64, value => u64, flags => u32,
                    u64::MAX => u64))
            };
            let status = match op {
                MemoryOp::Write { .. } => {
                    hip!(hipStreamWriteValue64(stream => Raw, at => *mut u64, value => u64, 0 => u32))
                }
                MemoryOp::WaitEqual { .. } => wait(STREAM_WAIT_VALUE_EQ),
                MemoryOp::WaitAtLeast { .. } => wait(STREAM_WAIT_VALUE_GTE),
            };
            API.check(what, status)
        })
    }
}

static HIPRTC: Dialect = Dialect {
    prefix: "hiprtc",
    has_hip_headers: true,
    cure: "install ROCm 5.4 or later, and set ROCM_PATH or LD_LIBRARY_PATH",
    code: "Code",
    linkable: "Bitcode",
    relocatable: "-fgpu-rdc",
    linkable_is_relocatable: true,
    link,
};

/// A GPU's architecture with its modes, such as `gfx90a:sramecc+:xnack-`. Code loads only in the modes
/// that it was compiled for.
fn target(ordinal: i32) -> Result<String> {
    // Room for `hipDeviceProp_t`, whose layout changed with ROCm 6.
    let mut all = [0u64; 256];
    let (is_new, out) = (version()?.0 >= 6, all.as_mut_ptr());
    // SAFETY: the runtime checks the ordinal, and the field is a C string at that offset.
    unsafe {
        let (status, offset) = match is_new {
            true => (hip!(hipGetDevicePropertiesR0600(out => *mut u64, ordinal => i32)), 1160),
            false => (hip!(hipGetDeviceProperties(out => *mut u64, ordinal => i32)), 396),
        };
        API.check("describe a GPU", status).map(|()| owned(out.byte_add(offset).cast()))
    }
}

/// Given no target, hiprtc compiles for the current GPU.
fn toolchain(&Properties { ordinal, .. }: &Properties) -> Result<Toolchain> {
    hiprtc(&target(ordinal)?, None)
}

/// The compiler for a `target` such as `gfx942`. It needs no GPU.
pub(super) fn toolchain_for(target: &str) -> Result<Toolchain> {
    hiprtc(target, Some(format!("--offload-arch={target}")))
}

fn hiprtc(target: &str, option: Option<String>) -> Result<Toolchain> {
    let options = ["-O3".into()].into_iter().chain(option).collect();
    let target = format!("{target} under HIP {}", whole_version()?);
    Toolchain::new(&HIPRTC, &rocm::runtime()?.compilers(version()?.0), target, options)
}

fn link(rtc: &Toolchain, units: &mut [Vec<u8>]) -> Result<Vec<u8>> {
    let (mut linker, none) = (null_mut(), null_mut());
    // SAFETY: each call has the vendor's parameters, and the code is copied before the linker goes.
    unsafe {
        call!(rtc, "LinkCreate", 0 => u32, none => Raw, none => Raw, &mut linker => &mut Raw)?;
        let mut run = || {
            for unit in &mut *units {
                call!(rtc, "LinkAddData", linker => Raw, JIT_INPUT_LLVM_BITCODE => u32,
                    unit.as_mut_ptr() => *mut u8, unit.len() => usize, none => Raw, 0 => u32,
                    none => Raw, none => Raw)?;
            }
            let (mut code, mut len) = (null_mut(), 0);
            call!(rtc, "LinkComplete", linker => Raw, &mut code => &mut *mut u8, &mut len => &mut usize)?;
            Ok(std::slice::from_raw_parts(code, len).to_vec())
        };
        let code = run();
        _ = call!(rtc, "LinkDestroy", linker => Raw);
        code
    }
}
