//! hiprtc. The code that it gives is a description of the program, which the CPU device compiles.

use std::ffi::c_char;
use std::slice;

use oxshmem_device::{Module, Program};
use serde::{Deserialize, Serialize};

use crate::api::*;
use crate::machine::{CPU, target};

const COMPILATION: Status = Status(6);

#[derive(Default, Serialize, Deserialize)]
pub struct Code {
    pub target: String,
    sources: Vec<String>,
    /// Those that are not oxshmem's own.
    headers: Vec<(String, String)>,
    options: Vec<String>,
    kernels: Vec<String>,
}

impl Code {
    pub fn compile(&self) -> oxshmem_core::Result<Module> {
        let program = Program::new("stand-in", &self.sources[0]);
        let mut program = self.sources[1..].iter().fold(program, Program::link);
        for option in &self.options {
            program = match option.split_at(2) {
                ("-D", define) => define
                    .split_once('=')
                    .into_iter()
                    .fold(program, |it, (name, value)| it.define(name, value)),
                ("-I", folder) => program.include_dir(folder),
                _ => program,
            };
        }
        let program = self.headers.iter().fold(program, |it, (name, text)| it.header(name, text));
        CPU.compile(&self.kernels.iter().fold(program, Program::kernel))
    }

    /// JSON, as a C string.
    fn bytes(&self) -> Vec<u8> {
        (serde_json::to_string(self).expect("it is all text") + "\0").into_bytes()
    }

    /// # Safety
    /// It is the result of [`bytes`](Self::bytes).
    pub unsafe fn read(bytes: *const c_char) -> Result<Self, Status> {
        // SAFETY: the caller's promise.
        serde_json::from_str(&unsafe { text(bytes) }).map_err(|_| INVALID_VALUE)
    }
}

/// A program or a link, and its output.
#[derive(Default)]
struct Unit {
    code: Code,
    output: Vec<u8>,
    log: String,
}

/// # Safety
/// There are that many C strings.
unsafe fn texts(list: *const *const c_char, count: i32) -> Vec<String> {
    // SAFETY: the caller's promise.
    unsafe { slice::from_raw_parts(list, count as usize).iter().map(|&it| text(it)).collect() }
}

#[unsafe(no_mangle)]
extern "C" fn hiprtcGetErrorString(_: u32) -> *const c_char {
    c"the stand-in's compiler refuses".as_ptr()
}

type Texts = *const *const c_char;

calls! {
    fn hiprtcVersion(major: *mut i32, minor: *mut i32) {
        require(major_version() < 7 || NAME.starts_with("libhiprtc"), INVALID_VALUE)?;
        (*major, *minor) = (9, 0);
    }

    fn hiprtcCreateProgram(out: *mut *mut Unit, source: *const c_char, _: Raw, count: i32, contents: Texts, names: Texts) {
        let mut headers = Vec::from_iter(texts(names, count).into_iter().zip(texts(contents, count)));
        headers.retain(|(name, text)| !oxshmem_device::headers().any(|it| it == (name, text)));
        let code = Code { target: target(), sources: vec![text(source)], headers, ..Code::default() };
        *out = Box::into_raw(Box::new(Unit { code, ..Unit::default() }));
    }

    fn hiprtcDestroyProgram(unit: *mut *mut Unit) {
        drop(Box::from_raw(*unit));
    }

    fn hiprtcAddNameExpression(unit: &mut Unit, name: *const c_char) {
        unit.code.kernels.push(text(name));
    }

    fn hiprtcCompileProgram(unit: &mut Unit, count: i32, options: Texts) {
        unit.code.options = texts(options, count);
        unit.output = unit.code.bytes();
        if !unit.code.options.iter().any(|it| it == "-fgpu-rdc") {
            unit.code.compile().map_err(|why| unit.log = why.to_string()).map_err(|()| COMPILATION)?;
        }
    }

    fn hiprtcGetLoweredName(_: Raw, name: *const c_char, out: *mut *const c_char) {
        *out = name;
    }

    fn hiprtcGetProgramLogSize(unit: &Unit, out: *mut usize) {
        *out = unit.log.len();
    }

    fn hiprtcGetProgramLog(unit: &Unit, out: *mut u8) {
        out.copy_from(unit.log.as_ptr(), unit.log.len());
    }

    fn hiprtcGetCodeSize(unit: &Unit, out: *mut usize) {
        *out = unit.output.len();
    }

    fn hiprtcGetCode(unit: &Unit, out: *mut u8) {
        out.copy_from(unit.output.as_ptr(), unit.output.len());
    }

    fn hiprtcGetBitcodeSize(unit: &Unit, out: *mut usize) {
        hiprtcGetCodeSize(unit, out);
    }

    fn hiprtcGetBitcode(unit: &Unit, out: *mut u8) {
        hiprtcGetCode(unit, out);
    }

    fn hiprtcLinkCreate(_: u32, _: Raw, _: Raw, out: *mut *mut Unit) {
        *out = Box::into_raw(Box::default());
    }

    fn hiprtcLinkAddData(link: &mut Unit, _: u32, code: *const c_char, _: usize, _: Raw, _: u32, _: Raw, _: Raw) {
        match Code::read(code)? {
            first if link.code.sources.is_empty() => link.code = first,
            later => link.code.sources.extend(later.sources),
        }
    }

    fn hiprtcLinkComplete(link: &mut Unit, out: *mut *const u8, len: *mut usize) {
        link.output = link.code.bytes();
        (*out, *len) = (link.output.as_ptr(), link.output.len());
    }

    fn hiprtcLinkDestroy(link: *mut Unit) {
        drop(Box::from_raw(link));
    }
}
