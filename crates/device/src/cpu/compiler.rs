//! Compiles a program into a shared library with the machine's C++ compiler.

use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::{fs, io};

use oxshmem_core::probe::{self, Tag};
use oxshmem_core::{Error, Result, bail, error};

use super::rewrite::{MARKING_OPTION, rewrite};
use crate::Program;
use crate::cache::Image;
use crate::program::is_plain_path;

/// Kernels pun types freely. A module binds to its own symbols, so that two share no variable.
const OPTIONS: &[&str] = &[
    "-O2",
    "-fPIC",
    "-shared",
    "-I.",
    "-fno-strict-aliasing",
    "-fno-semantic-interposition",
    "-fno-math-errno",
    "-ftls-model=local-dynamic",
    "-Wl,-Bsymbolic,-z,defs",
];
/// GCC alone merges the inline variables of all libraries in a process unless it is told not to.
const GCC_OPTIONS: &[&str] = &["-fno-gnu-unique"];
/// Each call keeps its line and its caller.
const LINE_OPTIONS: &[&str] = &["-g", "-fno-optimize-sibling-calls"];
const LIBRARY: &str = "oxshmem-module.so";
pub const KERNEL_PREFIX: &str = "oxshmem_cpu_kernel_";

/// Under `oxshmem check`, whether kernels tell it of their own loads and stores.
fn instruments() -> Option<bool> {
    probe::is_on().then(|| probe::tell(Tag::Instruments, []) != 0)
}

/// The options with which code tells `oxshmem check` of its loads and stores: for compiling, and for
/// linking. `include` is the folder of oxshmem's headers.
pub fn instrumenting_options(is_clang: bool, include: &Path) -> [Vec<OsString>; 2] {
    let blocks = ["memcpy", "memmove", "memset", "memcmp", "strcpy"];
    let mut compiling: Vec<OsString> = LINE_OPTIONS.iter().map(Into::into).collect();
    compiling.extend(blocks.map(|name| format!("-fno-builtin-{name}").into()));
    compiling.push("-U_FORTIFY_SOURCE".into());
    let mut linking = vec![format!("-Wl,--wrap={}", blocks.join(",--wrap=")).into()];
    if is_clang {
        compiling.push("-fsanitize=thread".into());
        linking.push("-fno-sanitize-link-runtime".into());
    } else {
        // GCC links the sanitizer's own runtime if its driver sees the option. The file also keeps
        // it from moving an access away from its line, or making one that the program does not.
        let specs = include.join("oxshmem/cpu/check.specs");
        compiling.push([OsStr::new("-specs="), specs.as_os_str()].into_iter().collect());
    }
    [compiling, linking]
}

pub struct Compiler {
    pub command: PathBuf,
    pub wave_width: u32,
}

impl Compiler {
    fn run(&self, command: &mut Command, what: &str) -> Result<Output> {
        let command = oxshmem_core::threads::with_programs_mask(command);
        let output = command.stdin(Stdio::null()).output().map_err(|why| {
            let (name, cure) = (self.command.display(), "install g++ or clang, or set OXSHMEM_CXX");
            error!(
                Unavailable,
                "the CPU device's C++ compiler `{name}` does not run: {why}; {cure}"
            )
        })?;
        if !output.status.success() {
            let log = String::from_utf8_lossy(&output.stderr);
            bail!(Compile, "{what} ({}):\n{}", output.status, log.trim_end());
        }
        Ok(output)
    }

    pub fn version(&self) -> Result<String> {
        let what = format!("`{} --version` fails; check OXSHMEM_CXX", self.command.display());
        let output = self.run(Command::new(&self.command).arg("--version"), &what)?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    /// GCC and clang list it alike, with the folders of `CPATH` and its like.
    pub fn include_path(&self) -> Result<Vec<PathBuf>> {
        let what = format!("`{} -E -v` fails; check OXSHMEM_CXX", self.command.display());
        let mut command = Command::new(&self.command);
        let log =
            self.run(command.args(["-E", "-v", "-xc++", "-"]).env("LC_ALL", "C"), &what)?.stderr;
        let lines = log.split(|&byte| byte == b'\n');
        let listed = lines.skip_while(|line| !line.ends_with(b"search starts here:"));
        let listed = listed.take_while(|line| !line.starts_with(b"End of search list"));
        Ok(listed
            .filter_map(|line| Some(OsStr::from_bytes(line.strip_prefix(b" ")?).into()))
            .collect())
    }

    pub fn identity(&self) -> Result<String> {
        let Self { command, wave_width } = self;
        let (version, machine) = (self.version()?, std::env::consts::ARCH);
        let checked = instruments().map(|it| (it, instrumenting_options(false, Path::new("."))));
        let options = (OPTIONS, GCC_OPTIONS, checked);
        Ok(format!("{command:?} {version} {machine} {wave_width} {options:?}"))
    }

    pub fn compile(&self, program: &Program) -> Result<Image> {
        let folder = tempfile::tempdir().map_err(no_scratch)?;
        let write = |name: &str, text: &str| write_file(&folder.path().join(name), text);
        // The compiler quotes the lines at fault if it finds a file of the source's name.
        if is_plain_path(&program.name) && program.name.contains('.') {
            _ = write(&program.name, program.source());
        }
        for (name, text) in program.all_headers(false) {
            write(name, text).map_err(no_scratch)?;
        }

        let symbols: Vec<_> =
            (0..program.kernels.len()).map(|index| format!("{KERNEL_PREFIX}{index}")).collect();
        let mut units: Vec<_> = program.units().collect();
        units[0].push_str("\n#line 1 \"the list of kernels\"\n");
        for (symbol, name) in symbols.iter().zip(&program.kernels) {
            let info = format!("::oxshmem::cpu::describe<({name})>()");
            _ = writeln!(
                units[0],
                "extern \"C\" const ::oxshmem::cpu::KernelInfo {symbol} = {info};"
            );
        }

        let mut command = Command::new(&self.command);
        command.current_dir(&folder).args(OPTIONS).args(program.options());
        command.arg(format!("-DOXSHMEM_CPU_WAVE_WIDTH={}", self.wave_width));
        let is_clang = self.version()?.contains("clang");
        if !is_clang {
            command.args(GCC_OPTIONS);
        }
        if let Some(instruments) = instruments() {
            let folder = folder.path().canonicalize().map_err(no_scratch)?;
            command.args(LINE_OPTIONS).arg(format!("-fdebug-prefix-map={}=.", folder.display()));
            // The probe has the hooks.
            if instruments {
                command.args(instrumenting_options(is_clang, Path::new(".")).concat());
                command.arg("-Wl,-z,undefs");
            }
        }
        let (what, mut files) =
            (format!("{} does not compile for the CPU", program.name), Vec::new());
        for (index, text) in units.iter().enumerate() {
            let name = format!("oxshmem-unit-{index}.cpp");
            write(&name, text).map_err(no_scratch)?;
            let mut preprocess = Command::new(&self.command);
            preprocess.current_dir(&folder).arg("-E").args(command.get_args());
            let text = self.run(preprocess.args([MARKING_OPTION, &name]), &what)?.stdout;
            let text = rewrite(&text, false).map_err(|why| error!(Compile, "{what}: {why}"))?.text;
            let file = files.push_mut(folder.path().join(name).with_extension("ii"));
            fs::write(file, text).map_err(no_scratch)?;
        }
        self.run(command.args(files).args(["-o", LIBRARY]), &what)?;
        Ok(Image { symbols, code: fs::read(folder.path().join(LIBRARY)).map_err(no_scratch)? })
    }
}

fn write_file(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)
}

fn no_scratch(why: io::Error) -> Error {
    error!(
        Device,
        "the compiler has no room for its files: {why}; set TMPDIR to a folder with room"
    )
}
