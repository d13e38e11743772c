//! AMD's side of the table. Calls that came after ROCm 5.2 are looked up when they are used, so
//! that the library links against any version.

use std::ffi::{CStr, c_char};
use std::path::PathBuf;
use std::ptr::null_mut;

use hip_sys::hiprt::hipDeviceAttribute_t::*;
use hip_sys::hiprt::*;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Result, bail, error};

use super::PORTABLE_AND_MAPPED;
use super::api::{Api, Callback, Context, NO_CONTEXT, SUCCESS, Status, owned};
use super::compiler::{Dialect, Toolchain, call};
use crate::driver::{Card, Place, Raw};
use crate::{Grid, MemoryOp, Rows};

const INVALID_VALUE: Status = hipError_t::hipErrorInvalidValue as _;
const NOT_SUPPORTED: Status = hipError_t::hipErrorNotSupported as _;
/// `hipDeviceMallocUncached`, which the bindings predate.
const UNCACHED: u32 = 3;
/// `HIPRTC_JIT_INPUT_LLVM_BITCODE`.
const BITCODE: u32 = 100;

unsafe extern "C" {
    /// By number, because a newer runtime has errors that the bindings lack.
    #[link_name = "hipGetErrorString"]
    fn error_string(status: Status) -> *const c_char;
}

/// Calls a function that this ROCm may lack, and whose parameters have the types of the arguments.
macro_rules! newer {
    ($name:literal, $($arg:expr => $type:ty),*) => {
        libloading::os::unix::Library::this()
            .get::<unsafe extern "C" fn($($type),*) -> Status>($name)
            .map_or(NOT_SUPPORTED, |function| function($($arg),*))
    };
}

// SAFETY: each entry hands its parameters to the call whose contract it has.
pub static API: Api = unsafe {
    Api {
        kind: DeviceKind::Hip,
        describe: |status| owned(error_string(status)),

        count: || match API.get("count its cards", |out| hipGetDeviceCount(out) as _) {
            Ok(count @ 1..) => Ok(count),
            other => {
                let why =
                    other.err().map_or("there is no hip device".into(), |why| why.to_string());
                bail!(Unavailable, "{why}; check `rocminfo` and HIP_VISIBLE_DEVICES")
            }
        },
        card,
        // A thread that has not chosen has card 0, so that one counts only once it is in use.
        chosen: || {
            let ordinal = API.get("", |out| hipGetDevice(out) as _).ok()?;
            let in_use = || API.get("", |out| hipDevicePrimaryCtxGetState(0, &mut 0, out) as _);
            (ordinal != 0 || in_use().is_ok_and(|active: i32| active != 0)).then_some(ordinal)
        },
        context: |ordinal| Ok(ordinal as Context + 1),
        current: || {
            API.get("", |out| hipGetDevice(out) as _)
                .map_or(NO_CONTEXT, |at: i32| at as Context + 1)
        },
        make_current: |context| hipSetDevice(context as i32 - 1) as _,
        exchange_capture_mode: |mode| hipThreadExchangeStreamCaptureMode(mode.cast()) as _,
        synchronize: || hipDeviceSynchronize() as _,

        // A running kernel sees others' writes only in memory that is uncached or fine-grained.
        alloc: |out, place, bytes| match place {
            Place::Device => hipMalloc(out, bytes) as _,
            Place::Host => {
                hipHostMalloc(out, bytes, PORTABLE_AND_MAPPED | hipHostMallocCoherent) as _
            }
            Place::Shareable => either([UNCACHED, hipDeviceMallocFinegrained], |flags| {
                hipExtMallocWithFlags(out, bytes, flags) as _
            }),
        },
        free: |memory| hipFree(memory) as _,
        free_host: |memory| hipHostFree(memory) as _,
        export: |out, memory| hipIpcGetMemHandle(out.cast(), memory) as _,
        // The call is of the runtime below HIP, whose errors have other numbers.
        export_dmabuf: |file, offset, start, len| match newer!("hsa_amd_portable_export_dmabuf", start => Raw, len => usize, file => *mut i32, offset => *mut u64)
        {
            SUCCESS => SUCCESS,
            _ => NOT_SUPPORTED,
        },
        // `hipIpcMemLazyEnablePeerAccess` is 1 in newer versions and 0 in older ones.
        import: |out, handle| {
            let handle = hipIpcMemHandle_t { reserved: handle.map(|byte| byte as _) };
            either([1, 0], |flags| hipIpcOpenMemHandle(out, handle, flags) as _)
        },
        close_import: |memory| hipIpcCloseMemHandle(memory) as _,
        address_range: |base, len, at| hipMemGetAddressRange(base, len, at) as _,
        // HIP's versions number the kinds of memory differently, and asking sets its last error.
        is_on_host: |_| false,
        register: |host, len, flags| hipHostRegister(host, len, flags) as _,
        unregister: |host| hipHostUnregister(host) as _,
        device_address: |out, host| hipHostGetDevicePointer(out, host, 0) as _,

        create_stream: |out, flags, priority| {
            hipStreamCreateWithPriority(out.cast(), flags, priority) as _
        },
        destroy_stream: |stream| hipStreamDestroy(stream.cast()) as _,
        stream_id: |_, _| NOT_SUPPORTED,
        query_stream: |stream| hipStreamQuery(stream.cast()) as _,
        await_stream: |stream| hipStreamSynchronize(stream.cast()) as _,
        launch: |stream, function, Grid { workgroups: g, threads: t, shared_bytes, .. }, args| {
            let (f, stream, shared) = (function.cast(), stream.cast(), shared_bytes as u32);
            hipModuleLaunchKernel(f, g.x, g.y, g.z, t.x, t.y, t.z, shared, stream, args, null_mut())
                as _
        },
        copy: |stream, dst, src, len| {
            hipMemcpyAsync(
                dst.cast(),
                src.cast(),
                len,
                hipMemcpyKind::hipMemcpyDefault,
                stream.cast(),
            ) as _
        },
        copy_rows: |stream, Rows { dst, src, pitch, bytes, count }| {
            let (dst, src, kind) = (dst.cast(), src.cast(), hipMemcpyKind::hipMemcpyDefault);
            hipMemcpy2DAsync(dst, pitch, src, bytes, bytes, count, kind, stream.cast()) as _
        },
        fill: |stream, dst, byte, len| {
            hipMemsetAsync(dst.cast(), byte.into(), len, stream.cast()) as _
        },
        words,
        call: |stream, callback, data| newer!("hipLaunchHostFunc", stream => Raw, callback => Callback, data => Raw),
        record: |stream, event| hipEventRecord(event.cast(), stream.cast()) as _,
        wait: |stream, event| hipStreamWaitEvent(stream.cast(), event.cast(), 0) as _,
        launch_graph: |stream, graph| hipGraphLaunch(graph.cast(), stream.cast()) as _,

        begin_capture: |stream| {
            hipStreamBeginCapture(stream.cast(), hipStreamCaptureMode::hipStreamCaptureModeRelaxed)
                as _
        },
        capture_status: |stream, out, id| {
            hipStreamGetCaptureInfo(stream.cast(), out.cast(), id) as _
        },
        tie_to_capture,
        end_capture: |stream, out| hipStreamEndCapture(stream.cast(), out.cast()) as _,
        instantiate: |out, template| {
            hipGraphInstantiateWithFlags(out.cast(), template.cast(), 0) as _
        },
        destroy_template: |template| hipGraphDestroy(template.cast()) as _,
        destroy_graph: |graph| hipGraphExecDestroy(graph.cast()) as _,

        create_event: |out| hipEventCreate(out.cast()) as _,
        destroy_event: |event| hipEventDestroy(event.cast()) as _,
        query_event: |event| hipEventQuery(event.cast()) as _,
        await_event: |event| hipEventSynchronize(event.cast()) as _,
        milliseconds: |out, start, end| hipEventElapsedTime(out, start.cast(), end.cast()) as _,

        toolchain,
        load: |out, code| hipModuleLoadData(out.cast(), code.as_ptr().cast()) as _,
        function: |out, module, name| {
            hipModuleGetFunction(out.cast(), module.cast(), name.as_ptr()) as _
        },
        max_threads: |out, function| {
            let attribute = hipFunction_attribute::HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
            hipFuncGetAttribute(out, attribute, function.cast()) as _
        },
        allow_shared: |_, _| Ok(()),
        parameters: |_| None,
        global: |out, len, module, name: &CStr| {
            forget(hipModuleGetGlobal(out, len, module.cast(), name.as_ptr()) as _)
        },
    }
};

/// Keeps a failure that is expected from showing in the program's own `hipGetLastError`.
fn forget(status: Status) -> Status {
    if status != SUCCESS {
        // SAFETY: it has no parameters.
        unsafe { hipGetLastError() };
    }
    status
}

/// Calls with the older flags if this ROCm does not know the newer.
fn either([newer, older]: [u32; 2], call: impl Fn(u32) -> Status) -> Status {
    match forget(call(newer)) {
        INVALID_VALUE => call(older),
        status => status,
    }
}

fn card(ordinal: i32) -> Result<Card> {
    let what = "describe a card";
    let attribute = |attribute| {
        // SAFETY: the runtime checks the ordinal.
        let value =
            API.get(what, |out| unsafe { hipDeviceGetAttribute(out, attribute, ordinal) } as _);
        value.map(|value: i32| value as u32)
    };
    Ok(Card {
        kind: DeviceKind::Hip,
        // SAFETY: the buffer has this length.
        name: API.text(what, |out, len| unsafe { hipDeviceGetName(out, len, ordinal) } as _)?,
        // Not every AMD card has a UUID, but each has a place on the bus.
        // SAFETY: the buffer has this length.
        id: API.get(what, |out: *mut [u8; 16]| unsafe {
            hipDeviceGetPCIBusId(out.cast(), 16, ordinal)
        } as _)?,
        // SAFETY: the buffer has this length.
        bus: API
            .text(what, |out, len| unsafe { hipDeviceGetPCIBusId(out, len, ordinal) } as _)
            .ok()
            .map(|it| it.to_lowercase()),
        shares_at_once: false,
        starts_early: false,
        wave_width: attribute(hipDeviceAttributeWarpSize)?,
        compute_units: attribute(hipDeviceAttributeMultiprocessorCount)?,
        max_shared_bytes: attribute(hipDeviceAttributeMaxSharedMemoryPerBlock)?,
    })
}

unsafe fn words(stream: Raw, ops: &[MemoryOp]) -> Result<()> {
    let what = "queue operations on words";
    // SAFETY: the table's contract.
    unsafe {
        // HIP would do them at once, and leave them out of the graph.
        if !stream.is_null() && API.get(what, |out| (API.capture_status)(stream, out, &mut 0))? != 0
        {
            bail!(Unavailable, "the hip device cannot capture operations on words: use a kernel");
        }
        ops.iter().try_for_each(|op| {
            let (stream, (address, value)) = (stream.cast(), op.operands());
            let wait = |flags| hipStreamWaitValue64(stream, address.cast(), value, flags, u64::MAX);
            let status = match op {
                MemoryOp::Write { .. } => hipStreamWriteValue64(stream, address.cast(), value, 0),
                MemoryOp::WaitEqual { .. } => wait(hipStreamWaitValueEq),
                MemoryOp::WaitAtLeast { .. } => wait(hipStreamWaitValueGte),
            };
            API.check(what, status as _)
        })
    }
}

unsafe fn tie_to_capture(stream: Raw, callback: Callback, data: Raw) -> Result<()> {
    let what = "capture a host function";
    let unordered = hipUserObjectFlags::hipUserObjectNoDestructorSync as u32;
    let give = hipUserObjectRetainFlags::hipGraphUserObjectMove as u32;
    let mut status = hipStreamCaptureStatus::hipStreamCaptureStatusNone;
    // SAFETY: the table's contract; the null outputs are optional.
    unsafe {
        let graph = API.get(what, |out| {
            hipStreamGetCaptureInfo_v2(
                stream.cast(),
                &mut status,
                null_mut(),
                out,
                null_mut(),
                null_mut(),
            ) as _
        })?;
        let object = API.get(what, |out| {
            newer!("hipUserObjectCreate", out => *mut Raw, data => Raw, callback => Callback, 1 => u32, unordered => u32)
        })?;
        API.check(what, newer!("hipGraphRetainUserObject", graph => hipGraph_t, object => Raw, 1 => u32, give => u32))
    }
}

static HIPRTC: Dialect = Dialect {
    prefix: "hiprtc",
    has_hip_headers: true,
    cure: "install ROCm 5.4 or later, and set ROCM_PATH or LD_LIBRARY_PATH",
    code: "Code",
    linkable: "Bitcode",
    relocatable: "-fgpu-rdc",
    link,
};

/// Given no target, hiprtc compiles for the current card.
fn toolchain(ordinal: i32) -> Result<Toolchain> {
    let root = PathBuf::from(std::env::var_os("ROCM_PATH").unwrap_or("/opt/rocm".into()));
    // Before ROCm 5.3 the compiler is a part of the runtime.
    let libraries =
        ["libhiprtc.so".into(), root.join("lib/libhiprtc.so"), "libamdhip64.so.5".into()];
    // SAFETY: the runtime has started.
    let version: i32 =
        API.get("tell its version", |out| unsafe { hipRuntimeGetVersion(out) } as _)?;
    let Card { name, id, .. } = card(ordinal)?;
    let bus =
        CStr::from_bytes_until_nul(&id).map_err(|_| error!(Device, "{name} has no bus address"))?;
    let target = format!("{name} at {} under HIP {version}", bus.to_string_lossy());
    Toolchain::new(&HIPRTC, &libraries, target, vec!["-O3".into()])
}

fn link(rtc: &Toolchain, units: &mut [Vec<u8>]) -> Result<Vec<u8>> {
    let (mut linker, none) = (null_mut(), null_mut());
    // SAFETY: each call has the vendor's parameters, and the code is copied before the linker goes.
    unsafe {
        rtc.check(
            call!(rtc, "LinkCreate", 0 => u32, none => Raw, none => Raw, &mut linker => &mut Raw)?,
        )?;
        let mut run = || {
            for unit in &mut *units {
                rtc.check(call!(rtc, "LinkAddData", linker => Raw, BITCODE => u32,
                    unit.as_mut_ptr() => *mut u8, unit.len() => usize, none => Raw, 0 => u32,
                    none => Raw, none => Raw)?)?;
            }
            let (mut code, mut len) = (null_mut(), 0);
            rtc.check(call!(rtc, "LinkComplete", linker => Raw, &mut code => &mut *mut u8, &mut len => &mut usize)?)?;
            Ok(std::slice::from_raw_parts(code, len).to_vec())
        };
        let code = run();
        _ = call!(rtc, "LinkDestroy", linker => Raw);
        code
    }
}
