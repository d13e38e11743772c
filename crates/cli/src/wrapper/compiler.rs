//! Finds the device's compiler, and makes its command line.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use oxshmem::{DeviceKind, Settings};
use oxshmem_device::instrumenting_options;

use super::arguments::{Argument, Arguments, Role};
use super::dialect;
use super::linking::{self, Linkage};
use crate::program::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    /// It has no kernels, so its arguments pass as they are.
    C,
    /// The same.
    Fortran,
    Hip,
}

/// One run of the wrapper.
pub struct Build {
    pub language: Language,
    pub device: DeviceKind,
    /// The installed folder, wherever it is now.
    pub prefix: PathBuf,
    pub compiler: PathBuf,
    pub arguments: Arguments,
    linkage: Linkage,
    /// What `--check` adds for compiling, and for linking.
    pub checking: [Vec<OsString>; 2],
}

/// The compiler has failed with this status, and has printed why.
#[derive(Debug, thiserror::Error)]
#[error("the compiler ended with status {0}")]
pub struct CompilerFailed(pub u8);

fn joined(option: &str, path: &Path) -> OsString {
    [OsStr::new(option), path.as_os_str()].into_iter().collect()
}

/// A vendor's compiler: in the toolkit that `variable` names, on the path, or where it is by default.
fn vendor_compiler(name: &str, variable: &str, default: &str) -> PathBuf {
    let named = std::env::var_os(variable).map(|root| Path::new(&root).join("bin"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = named.into_iter().chain(std::env::split_paths(&path)).chain([default.into()]);
    folders.map(|folder| folder.join(name)).find(|path| path.is_file()).unwrap_or(name.into())
}

fn is_clang(compiler: &Path) -> bool {
    let version = Command::new(compiler).arg("--version").output();
    version.is_ok_and(|it| String::from_utf8_lossy(&it.stdout).contains("clang"))
}

impl Build {
    pub fn new(language: Language, mut arguments: Arguments) -> Result<Self> {
        let program = std::env::current_exe()?;
        let prefix = program.ancestors().nth(2).filter(|it| it.join("lib/liboxshmem.so").is_file());
        let prefix = prefix.ok_or_else(|| {
            let cure = "run the oshc++ that `make install PREFIX=DIR` puts in DIR/bin";
            format!("there is no ../lib/liboxshmem.so beside {}: {cure}", program.display())
        })?;
        let settings = Settings::from_env()?;
        let device = match language {
            Language::C | Language::Fortran => DeviceKind::Cpu,
            _ if arguments.is_for_check => arguments.device.unwrap_or(DeviceKind::Cpu),
            _ => arguments.device.unwrap_or_else(|| oxshmem_device::choose(&settings)),
        };
        let compiler = match device {
            _ if language == Language::C => settings.cc.unwrap_or("cc".into()),
            _ if language == Language::Fortran => settings.fc.unwrap_or("gfortran".into()),
            DeviceKind::Hip => vendor_compiler("hipcc", "ROCM_PATH", "/opt/rocm/bin"),
            DeviceKind::Cuda => vendor_compiler("nvcc", "CUDA_HOME", "/usr/local/cuda/bin"),
            _ => settings.cxx.unwrap_or("c++".into()),
        };
        let mut checking = <[Vec<OsString>; 2]>::default();
        if arguments.is_for_check {
            if device != DeviceKind::Cpu {
                Err(format!("--check builds for the CPU: leave out --device {device}"))?;
            }
            checking = instrumenting_options(is_clang(&compiler), &prefix.join("include"));
            checking[1].push("-loxshmem_check".into());
        }
        let linkage = Linkage::choose(device, &mut arguments);
        Ok(Self { language, device, prefix: prefix.into(), compiler, arguments, linkage, checking })
    }

    /// The program's own options come later, and so override these.
    pub fn compile_options(&self) -> Vec<OsString> {
        let include = self.prefix.join("include");
        let mut options = vec![joined("-I", &include)];
        // After the program's own folders, which may have another MPI's header.
        let mpi = oxshmem_engine::MPI_OPTIONS[0].split_terminator('\n');
        for folder in mpi.filter(|_| self.language != Language::Fortran) {
            options.push(self.for_host(&format!("-idirafter{folder}")));
        }
        options.extend_from_slice(&self.checking[0]);
        if self.language != Language::Hip {
            return options;
        }
        if self.device != DeviceKind::Hip {
            options.push(joined("-I", &include.join("oxshmem/portable")));
        }
        options.extend(self.language_options().map(Into::into));
        options
    }

    /// Optimised, as hipcc's output is by default.
    pub fn language_options(&self) -> impl Iterator<Item = &str> {
        let own = match self.device {
            DeviceKind::Hip => &[],
            DeviceKind::Cuda => dialect::NVCC_OPTIONS,
            _ => dialect::CPU_OPTIONS,
        };
        let given = |start: &str| self.arguments.words().any(|word| word.starts_with(start));
        let arch_options =
            ["-arch", "-gencode", "--gpu-arch", "--generate-code", "--offload-arch=sm"];
        // With inline variables, as our headers have, GCC makes a library that never unloads.
        let is_for_library = self.device == DeviceKind::Cpu && (given("-fPIC") || given("-fpic"));
        let has_dialect =
            given("-std=") || given("--std") || self.arguments.words().any(|it| it == "-std");
        let gnu_dialect = match self.device {
            DeviceKind::Cuda => "-Xcompiler=-std=gnu++17",
            _ => "-std=gnu++17",
        };
        let defaults = [
            ("-fno-gnu-unique", is_for_library && !is_clang(&self.compiler)),
            ("-std=c++17", !has_dialect && self.device == DeviceKind::Cuda),
            (gnu_dialect, !has_dialect),
            ("-O2", self.device != DeviceKind::Hip && !given("-O")),
            (
                "-arch=native",
                self.device == DeviceKind::Cuda && !arch_options.into_iter().any(given),
            ),
        ];
        defaults.into_iter().filter(|it| it.1).map(|it| it.0).chain(own.iter().copied())
    }

    /// An option of the host's compiler, which under nvcc is another one than we run.
    fn for_host(&self, option: &str) -> OsString {
        match self.device {
            DeviceKind::Cuda => dialect::past_nvcc(option),
            _ => option.into(),
        }
    }

    pub fn link_options(&self) -> Result<Vec<OsString>> {
        let lib = self.prefix.join("lib");
        let search = match self.device {
            DeviceKind::Cuda => joined("-Xlinker=-rpath,", &lib),
            _ => joined("-Wl,-rpath,", &lib),
        };
        // The nvcc of PyPI looks in lib64 for a runtime that it keeps in lib.
        let toolkit = self.compiler.ancestors().nth(2).map(|root| root.join("lib"));
        let toolkit = toolkit
            .filter(|it| self.device == DeviceKind::Cuda && it.join("libcudadevrt.a").exists());
        let libraries =
            linking::for_tools(&self.arguments).into_iter().chain(self.linkage.libraries(&lib)?);
        let libraries = libraries.chain(linking::mpi(self.language == Language::Hip));
        let libraries =
            libraries.map(|it| if it.starts_with("-l") { it.into() } else { self.for_host(&it) });
        let folders = [lib].into_iter().chain(toolkit).map(|folder| joined("-L", &folder));
        Ok(folders
            .chain([search])
            .chain(libraries)
            .chain(self.checking[1].iter().cloned())
            .collect())
    }

    /// The compiler, with the options that are added for compiling.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.compiler);
        command.args(self.compile_options());
        command
    }

    /// The program's arguments of these roles, as this device's compiler spells them.
    pub fn translate(&self, wanted: impl Fn(Role) -> bool) -> impl Iterator<Item = OsString> {
        let arguments = self.arguments.list.iter().filter(move |it| wanted(it.role));
        arguments.flat_map(|argument| self.translate_one(argument))
    }

    fn translate_one(&self, argument: &Argument) -> Vec<OsString> {
        match self.device {
            _ if self.language != Language::Hip => argument.words.clone(),
            // hipcc's own -x for a source would hold for the libraries after it.
            DeviceKind::Hip if argument.role == Role::Input && argument.language.is_none() => {
                vec!["-x".into(), "none".into(), argument.words[0].clone()]
            }
            DeviceKind::Hip => argument.words.clone(),
            DeviceKind::Cuda => dialect::for_nvcc(argument),
            _ => dialect::for_cpu(argument),
        }
    }

    /// The build as one command, which is all of it unless a source needs a step of its own.
    pub fn whole_command(&self) -> Result<Command> {
        let mut command = self.command();
        command.args(self.translate(|_| true));
        // With no files, --showme gives what a Makefile can use as its compiler.
        if self.arguments.links() || self.arguments.list.is_empty() {
            command.args(self.link_options()?);
        }
        Ok(command)
    }

    pub fn execute(&self, command: &mut Command) -> Result<()> {
        let status = command.status().map_err(|why| {
            let cure = match self.device {
                DeviceKind::Hip => "install ROCm and set ROCM_PATH, or use --device cpu",
                DeviceKind::Cuda => {
                    "install the CUDA toolkit and set CUDA_HOME, or use --device cpu"
                }
                _ if self.language == Language::C => "install gcc or clang, or set OXSHMEM_CC",
                _ if self.language == Language::Fortran => "install gfortran, or set OXSHMEM_FC",
                _ => "install g++ or clang, or set OXSHMEM_CXX",
            };
            format!("`{}` does not run: {why}; {cure}", self.compiler.display())
        })?;
        match status.code() {
            Some(0) => Ok(()),
            Some(code) => Err(CompilerFailed(code as u8).into()),
            _ => Err(format!("`{}` ended by {status}", self.compiler.display()).into()),
        }
    }
}
