//! NVIDIA's side of the table: the driver API, in each GPU's primary context, which the CUDA
//! runtime and all that is built on it use too.

use std::path::PathBuf;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::sys::CUfunction_attribute::*;
use cudarc::driver::sys::*;
use oxshmem_core::settings::DeviceKind;
use oxshmem_core::{Capability, CapabilitySet, Result, bail, error};

use super::api::{Api, Context};
use super::compiler::{Dialect, Toolchain};
use super::ffi::*;
use crate::driver::{MemoryKind, Properties, Residence};
use crate::op::Raw;
use crate::{Grid, MemoryOp, PeerAccess};

/// The version of the oldest driver that has every call in the table.
const OLDEST_DRIVER: i32 = 12030;
const LAZY_PEER_ACCESS: u32 = CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;

// SAFETY: each entry hands its parameters to the call whose contract it has. Device addresses are
// 64-bit integers here, and so are laid out as pointers are.
pub static API: Api = unsafe {
    Api {
        kind: DeviceKind::Cuda,
        describe: |status| {
            let mut text = null();
            // By number, because a newer driver has errors that the bindings lack.
            _ = call_by_name!(culib(), "cuGetErrorString", status => Status, &mut text => *mut *const _);
            owned(text)
        },

        count,
        version: || driver_version().map(|it| format!("CUDA {}.{}", it / 1000, it % 1000 / 10)),
        properties,
        peer_access: |from, to| {
            use CUdevice_P2PAttribute::*;
            let has = |it| {
                let value = API.get("", |out| cuDeviceGetP2PAttribute(out, it, from, to) as _);
                value.is_ok_and(|value| value != 0)
            };
            PeerAccess {
                maps: has(CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED),
                has_atomics: has(CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED),
            }
        },
        has_atomics_to_hidden: super::nvml::has_atomics,
        chosen: || API.get("", |ordinal| cuCtxGetDevice(ordinal) as _).ok(),
        may_hide_choice: false,
        context: |ordinal| {
            let context = API.get("start", |out| cuDevicePrimaryCtxRetain(out, ordinal) as _);
            context.map(|context: CUcontext| context as Context)
        },
        second_context,
        current: || {
            let mut context = null_mut();
            cuCtxGetCurrent(&mut context);
            context as Context
        },
        make_current: |context| cuCtxSetCurrent(context as _) as _,

        alloc: |out, place, bytes| match place {
            MemoryKind::Host => cuMemHostAlloc(out, bytes, PORTABLE_AND_MAPPED) as _,
            MemoryKind::Device | MemoryKind::Shareable => cuMemAlloc_v2(out.cast(), bytes) as _,
        },
        register: |host, len, is_io| {
            let flags = PORTABLE_AND_MAPPED | if is_io { IO_MEMORY } else { 0 };
            cuMemHostRegister_v2(host, len, flags) as _
        },
        sync_memops: |at| {
            let (on, name) = (1u32, CUpointer_attribute::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
            cuPointerSetAttribute((&raw const on).cast(), name, at as _) as _
        },
        export_dmabuf: |file, offset, start, len| {
            let page = rustix::param::page_size();
            let skew = start.addr() % page;
            *offset = skew as u64;
            let (start, len) = ((start.addr() - skew) as _, (skew + len).next_multiple_of(page));
            let kind = CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
            cuMemGetHandleForAddressRange(file.cast(), start, len, kind, 0) as _
        },
        import: |out, handle| {
            let handle = CUipcMemHandle { reserved: handle.map(|byte| byte as _) };
            cuIpcOpenMemHandle_v2(out.cast(), handle, LAZY_PEER_ACCESS) as _
        },
        residence: |at| {
            // Memory that the driver does not know has the type 0.
            let (mut asked, mut kind) = (CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 0);
            let status =
                cuPointerGetAttributes(1, &mut asked, &mut (&raw mut kind).cast(), at as _);
            match (status as Status, kind) {
                (SUCCESS, 0) => Residence::Pageable,
                (SUCCESS, it) if it == CUmemorytype::CU_MEMORYTYPE_HOST as u32 => Residence::Pinned,
                _ => Residence::Device,
            }
        },

        priority_apart: HIGHEST_PRIORITY,
        stream_id: Some(|stream, out| cuStreamGetId(stream.cast(), out) as _),
        launch,
        copy: |stream, dst, src, len| cuMemcpyAsync(dst as _, src as _, len, stream.cast()) as _,
        memory_ops,
        call: |stream, callback, data| cuLaunchHostFunc(stream.cast(), Some(callback), data) as _,

        begin_capture: |stream| {
            let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
            cuStreamBeginCapture_v2(stream.cast(), mode) as _
        },
        capture_info: |stream, out, id, graph| {
            let (nodes, edges, count) = (null_mut(), null_mut(), null_mut());
            let (stream, out, graph) = (stream.cast(), out.cast(), graph.cast());
            cuStreamGetCaptureInfo_v3(stream, out, id, graph, nodes, edges, count) as _
        },
        create_user_object: |out, data, destroy, flags| {
            cuUserObjectCreate(out.cast(), data, Some(destroy), 1, flags) as _
        },
        retain_user_object: |graph, object, flags| {
            cuGraphRetainUserObject(graph.cast(), object.cast(), 1, flags) as _
        },

        create_event: |out| cuEventCreate(out.cast(), 0) as _,
        // The bindings have only the form that came with driver 12.8.
        elapsed_ms: |out, start, end| {
            call_by_name!(culib(), "cuEventElapsedTime", out => *mut f32, start => Raw, end => Raw)
                .unwrap_or_else(|_| cuEventElapsedTime_v2(out, start.cast(), end.cast()) as _)
        },

        toolchain,
        max_threads: |out, function| {
            cuFuncGetAttribute(out, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function.cast()) as _
        },
        allow_shared: |function, bytes| {
            let (what, function) = ("give a kernel shared memory", function.cast());
            let fixed = API.get(what, |out| {
                cuFuncGetAttribute(out, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function) as _
            })?;
            let dynamic = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            API.check(what, cuFuncSetAttribute(function, dynamic, bytes as i32 - fixed) as _)
        },
        parameters: |function| {
            let size = |index| {
                API.get("", |size| cuFuncGetParamInfo(function.cast(), index, &mut 0, size) as _)
                    .ok()
            };
            (driver_version().ok()? >= 12040).then(|| (0..).map_while(size).collect())
        },
        global: |out, len, module, name| {
            cuModuleGetGlobal_v2(out.cast(), len, module.cast(), name.as_ptr()) as _
        },
    }
};

fn driver_version() -> Result<i32> {
    // SAFETY: the library is present.
    API.get("tell its version", |out| unsafe { cuDriverGetVersion(out) } as _)
}

fn count() -> Result<i32> {
    // SAFETY: the driver's library is sound to load.
    static PRESENT: LazyLock<bool> = LazyLock::new(|| unsafe { is_culib_present() });
    if !*PRESENT {
        bail!(
            Unavailable,
            "there is no cuda device: libcuda is not found; install NVIDIA's driver"
        );
    }
    // SAFETY: the library is present.
    let count = unsafe {
        API.check("start", cuInit(0) as _)
            .and_then(|()| API.get("count its GPUs", |out| cuDeviceGetCount(out) as _))
    };
    let cure = "check `nvidia-smi` and CUDA_VISIBLE_DEVICES, and do not fork after using CUDA";
    match (count.map_err(|why| error!(Unavailable, "{why}; {cure}"))?, driver_version()?) {
        (0, _) => bail!(Unavailable, "there is no cuda device: {cure}"),
        (_, ..OLDEST_DRIVER) => {
            bail!(Unavailable, "NVIDIA's driver is older than CUDA 12.3: update it")
        }
        (count, _) => Ok(count),
    }
}

fn second_context(ordinal: i32) -> Result<Context> {
    use CUlimit::*;
    // SAFETY: the driver checks the ordinal, and makes the new context current.
    unsafe {
        // The bindings have only the form that came with driver 12.5.
        let create = |out: *mut CUcontext| {
            call_by_name!(culib(), "cuCtxCreate_v2", out => *mut CUcontext, 0 => u32, ordinal => i32)
                .unwrap_or_else(|_| cuCtxCreate_v4(out, null_mut(), 0, ordinal) as _)
        };
        let context = API.get("make a second context", create)?;
        // Half of its memory is reserved for these, which the library's kernels do not use.
        cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 16);
        cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 4096);
        cuCtxSetLimit(CU_LIMIT_PRINTF_FIFO_SIZE, 4096);
        Ok(context as Context)
    }
}

pub fn attribute(ordinal: i32, attribute: CUdevice_attribute) -> Result<u32> {
    // SAFETY: the driver checks the ordinal.
    let get = |out: *mut u32| unsafe { cuDeviceGetAttribute(out.cast(), attribute, ordinal) } as _;
    API.get("describe a GPU", get)
}

fn properties(ordinal: i32) -> Result<Properties> {
    let ((name, pci_address), attribute) = (API.identify(ordinal)?, |it| attribute(ordinal, it));
    // SAFETY: a UUID is 16 bytes.
    let uuid = |out: *mut [u8; 16]| unsafe { cuDeviceGetUuid_v2(out.cast(), ordinal) } as _;
    let orders_writes = attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)?
        >= CUGPUDirectRDMAWritesOrdering::CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER as u32;
    // A NIC's data then comes by PCIe, and its completions by the link to the host, as on Grace.
    let has_two_paths = attribute(CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED)? != 0;
    let has_stream_ops = attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS)? != 0;
    // A NIC must reach such memory if it reaches any.
    let has_virtual_memory = attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED)?
        != 0
        && attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED)?
            >= attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED)?;
    let has_window = has_virtual_memory && cfg!(target_arch = "x86_64") && !has_two_paths;
    Ok(Properties {
        kind: DeviceKind::Cuda,
        ordinal,
        name,
        uuid: API.get("describe a GPU", uuid)?,
        pci_address,
        capabilities: CapabilitySet::from_iter([Capability::WordCopies])
            .with(Capability::StreamOps, has_stream_ops)
            .with(Capability::VirtualMemory, has_virtual_memory)
            .with(Capability::HostMapping, has_window)
            .with(Capability::OrderedWrites, orders_writes && !has_two_paths),
        flushes_remote_writes: attribute(CU_DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES)? != 0,
        bar: None,
        shares_at_once: attribute(CU_DEVICE_ATTRIBUTE_MPS_ENABLED)? != 0,
        has_dependent_launch: attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? >= 9,
        wave_width: attribute(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
        compute_units: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        max_shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
    })
}

unsafe fn launch(stream: Raw, function: Raw, grid: Grid, args: *mut Raw) -> Status {
    let Grid { workgroups, threads, shared_bytes, early } = grid;
    let mut overlap = CUlaunchAttribute {
        id: CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
        pad: [0; _],
        value: CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
    };
    let config = CUlaunchConfig {
        gridDimX: workgroups.x,
        gridDimY: workgroups.y,
        gridDimZ: workgroups.z,
        blockDimX: threads.x,
        blockDimY: threads.y,
        blockDimZ: threads.z,
        sharedMemBytes: shared_bytes as u32,
        hStream: stream.cast(),
        attrs: &mut overlap,
        numAttrs: early.into(),
    };
    // SAFETY: the table's contract.
    unsafe { cuLaunchKernelEx(&config, function.cast(), args, null_mut()) as _ }
}

/// Each write has a fence of system scope before it. The driver refuses the flag that would spare it.
unsafe fn memory_ops(stream: Raw, ops: &[MemoryOp], flushes: bool) -> Result<()> {
    use CUstreamBatchMemOpType::*;
    use CUstreamWaitValue_flags::*;
    /// The driver takes up to 255; fewer keep the batch on the stack.
    const BATCH: usize = 64;

    let flush = if flushes { CU_STREAM_WAIT_VALUE_FLUSH as u32 } else { 0 };
    for ops in ops.chunks(BATCH) {
        let mut batch = [CUstreamBatchMemOpParams { pad: [0; _] }; BATCH];
        for (entry, op) in batch.iter_mut().zip(ops) {
            let (operation, flags) = match op {
                MemoryOp::Write { .. } => (CU_STREAM_MEM_OP_WRITE_VALUE_64, 0),
                MemoryOp::WaitEqual { .. } => {
                    (CU_STREAM_MEM_OP_WAIT_VALUE_64, CU_STREAM_WAIT_VALUE_EQ as u32 | flush)
                }
                MemoryOp::WaitAtLeast { .. } => {
                    (CU_STREAM_MEM_OP_WAIT_VALUE_64, CU_STREAM_WAIT_VALUE_GEQ as u32 | flush)
                }
            };
            // A write is laid out as a wait is.
            let (address, value) = op.operands();
            entry.waitValue.operation = operation;
            entry.waitValue.address = address as _;
            entry.waitValue.__bindgen_anon_1.value64 = value;
            entry.waitValue.flags = flags;
        }
        // SAFETY: the table's contract, and this many entries are filled in.
        let status = unsafe {
            cuStreamBatchMemOp_v2(stream.cast(), ops.len() as u32, batch.as_mut_ptr(), 0)
        };
        API.check("queue stream memory operations", status as _)?;
    }
    Ok(())
}

static NVRTC: Dialect = Dialect {
    prefix: "nvrtc",
    has_hip_headers: false,
    cure: "install the CUDA toolkit or PyPI's nvidia-cuda-nvrtc, and set CUDA_HOME or LD_LIBRARY_PATH",
    code: "CUBIN",
    linkable: "PTX",
    relocatable: "--relocatable-device-code=true",
    linkable_is_relocatable: false,
    link,
};

fn toolchain(&Properties { ordinal, .. }: &Properties) -> Result<Toolchain> {
    let major = attribute(ordinal, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(ordinal, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    nvrtc(format!("sm_{major}{minor}"), driver_version()? / 1000)
}

/// The compiler of PTX for a `target` such as `compute_90`. It needs no driver.
pub(super) fn toolchain_for(target: &str) -> Result<Toolchain> {
    const NEWEST_KNOWN: i32 = 13;
    let driver_major = count().and_then(|_| driver_version()).map_or(0, |it| it / 1000);
    nvrtc(target.into(), driver_major.max(NEWEST_KNOWN))
}

/// A driver loads the machine code of any compiler up to its own major version.
fn nvrtc(target: String, driver_major: i32) -> Result<Toolchain> {
    let home = PathBuf::from(std::env::var_os("CUDA_HOME").unwrap_or("/usr/local/cuda".into()));
    let folders = [PathBuf::new(), home.join("lib64"), home.join("lib")];
    let names =
        (OLDEST_DRIVER / 1000..=driver_major).rev().map(|major| format!("libnvrtc.so.{major}"));
    let libraries: Vec<_> =
        names.flat_map(|name| folders.each_ref().map(|folder| folder.join(&name))).collect();
    // As under HIP, a kernel with no launch bounds keeps to the registers that 1024 threads allow.
    let fixed = ["-default-device", "--ptxas-options=--maxntid=1024,1,1"].map(String::from);
    let options = [format!("--gpu-architecture={target}")].into_iter().chain(fixed).collect();
    let nvrtc = Toolchain::new(&NVRTC, &libraries, target, options)?;
    // NVRTC asks the loader for its other half by name, which finds a library that is loaded.
    let builtins = format!("libnvrtc-builtins.so.{}", nvrtc.version()?);
    // SAFETY: the vendor's library is sound to load.
    let load = |path: PathBuf| unsafe { libloading::Library::new(path.with_file_name(builtins)) };
    std::mem::forget(nvrtc.path().map(load));
    Ok(nvrtc)
}

fn link(_: &Toolchain, units: &mut [Vec<u8>]) -> Result<Vec<u8>> {
    use CUjit_option::*;
    let (what, mut log) = ("link", vec![0u8; 16 << 10]);
    // A unit cannot see its callers' launch bounds, and a kernel links only with functions that keep
    // within them. This many registers suit a workgroup of any size.
    const REGISTERS: usize = 64;
    let mut options =
        [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, CU_JIT_MAX_REGISTERS];
    let mut values: [Raw; 3] = [log.as_mut_ptr().cast(), (log.len() - 1) as _, REGISTERS as _];
    // SAFETY: the GPU is current. The options and the log outlive the linker, and the code is
    // copied out of it first.
    unsafe {
        let linker = API.get(what, |out| {
            cuLinkCreate_v2(3, options.as_mut_ptr(), values.as_mut_ptr(), out) as _
        })?;
        let (mut code, mut len, ptx) = (null_mut(), 0, CUjitInputType::CU_JIT_INPUT_PTX);
        let mut added = units.iter_mut().map(|unit| {
            let (text, len) = (unit.as_mut_ptr().cast(), unit.len());
            cuLinkAddData_v2(linker, ptx, text, len, c"unit".as_ptr(), 0, null_mut(), null_mut())
                as Status
        });
        let failed = added.find(|&status| status != SUCCESS);
        let status = failed.unwrap_or_else(|| cuLinkComplete(linker, &mut code, &mut len) as _);
        let code =
            API.check(what, status).map(|()| std::slice::from_raw_parts(code.cast(), len).to_vec());
        cuLinkDestroy(linker);
        code.map_err(|why| error!(Compile, "{why}:\n{}", owned(log.as_ptr().cast())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Program;

    #[test]
    #[ignore = "needs NVRTC: `make test-vendors` runs it"]
    fn vendor_nvrtc_compiles_the_test_kernels_and_names_a_bad_line() {
        let nvrtc = nvrtc("sm_90".into(), 13).unwrap();
        let program = Program::new("kernels.hip", include_str!("../../tests/device/kernels.hip"));
        let image = nvrtc.compile(&program.kernel("meet<true>").kernel("scale")).unwrap();
        assert_eq!(image.symbols, ["_Z4meetILb1EEvPyy", "scale"]);
        assert!(image.code.starts_with(b"\x7fELF"));

        let bad = Program::new(
            "bad.hip",
            "#include <hip/hip_fp16.h>\n__global__ void k(__half) { oops; }",
        );
        let log = nvrtc.compile(&bad).err().unwrap().to_string();
        assert!(log.contains("bad.hip(2)") && log.contains("1 error"), "{log}");
    }
}
