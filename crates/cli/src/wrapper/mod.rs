//! `oshc++` and `oshcc`: run the device's own compiler, or the C compiler, with what a program needs
//! to build against oxshmem.

mod arguments;
mod cpu;
mod cuda;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use arguments::{Arguments, Role, Show};
use oxshmem::{DeviceKind, Settings};
use oxshmem_device::instrumenting_options;

use crate::Outcome;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const HELP: &str = "\
Builds a HIP, rocSHMEM or OpenSHMEM program against oxshmem.

Usage: oshc++ [--device hip|cuda|cpu] [COMPILER OPTIONS] FILES...
       oshcc [COMPILER OPTIONS] FILES...    for C, with the compiler of OXSHMEM_CC or else cc

Options:
      --device <DEVICE>  Build with hipcc, with nvcc, or with the C++ compiler for the CPU device.
                         The default is OXSHMEM_DEVICE, or else this machine's GPU, or else the CPU
      --check            Let `oxshmem check` see the program's own loads and stores. Give it for
                         compiling and for linking. It builds for the CPU device
      --showme           Print the compiler's command and do not run it
      --showme:compile   Print only the options that are added for compiling
      --showme:link      Print only the options that are added for linking

All else goes to the compiler: -c, -o, -E, -O3, -I, -D, -l and so on.

Example:
  oshc++ ring.hip -o ring && oshrun -n 4 ./ring";

/// What liboxshmem.a needs, and its wrapper that gives a forked child variables of its own.
const STATIC_OPTIONS: &[&str] = &["-lm", "-Wl,--wrap=_Fork,-u,_Fork,-u,__wrap__Fork"];

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    /// It has no kernels, so its arguments pass as they are.
    C,
    Hip,
}

/// One run of the wrapper.
struct Build {
    language: Language,
    device: DeviceKind,
    /// The installed folder, wherever it is now.
    prefix: PathBuf,
    compiler: PathBuf,
    arguments: Arguments,
    /// What `--check` adds for compiling, and for linking.
    checking: [Vec<OsString>; 2],
}

/// A compiler's run ended with this status, and it has said why.
#[derive(Debug)]
struct Refused(u8);

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the compiler ended with status {}", self.0)
    }
}

impl std::error::Error for Refused {}

pub fn run(language: Language, words: impl Iterator<Item = OsString>) -> Outcome {
    let arguments = Arguments::parse(words)?;
    let Some(show) = arguments.show else {
        return match Build::new(language, arguments)?.run() {
            Ok(()) => Ok(ExitCode::SUCCESS),
            Err(error) => Ok(ExitCode::from(error.downcast::<Refused>()?.0)),
        };
    };
    let words = match show {
        Show::Help => {
            println!("{HELP}");
            return Ok(ExitCode::SUCCESS);
        }
        Show::Compile => Build::new(language, arguments)?.compile_options(),
        Show::Link => Build::new(language, arguments)?.link_options(),
        Show::Command => {
            let command = Build::new(language, arguments)?.whole_command();
            [command.get_program()].into_iter().chain(command.get_args()).map(Into::into).collect()
        }
    };
    println!("{}", words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "));
    Ok(ExitCode::SUCCESS)
}

/// Quotes only where a shell needs it, because `$(oshc++ --showme:link)` takes quotes literally.
fn quoted(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    let plain = |it: char| it.is_alphanumeric() || "-_+=,./:@%".contains(it);
    if !word.is_empty() && word.chars().all(plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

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
    fn new(language: Language, arguments: Arguments) -> Result<Self> {
        let program = std::env::current_exe()?;
        let prefix = program.ancestors().nth(2).filter(|it| it.join("lib/liboxshmem.so").is_file());
        let prefix = prefix.ok_or_else(|| {
            let cure = "run the oshc++ that `make install PREFIX=DIR` puts in DIR/bin";
            format!("there is no ../lib/liboxshmem.so beside {}: {cure}", program.display())
        })?;
        let settings = Settings::from_env()?;
        let device = match language {
            Language::C => DeviceKind::Cpu,
            _ if arguments.is_for_check => arguments.device.unwrap_or(DeviceKind::Cpu),
            _ => arguments.device.unwrap_or_else(|| oxshmem_device::choose(&settings)),
        };
        let compiler = match device {
            _ if language == Language::C => settings.cc.unwrap_or("cc".into()),
            DeviceKind::Hip => vendor_compiler("hipcc", "ROCM_PATH", "/opt/rocm/bin"),
            DeviceKind::Cuda => vendor_compiler("nvcc", "CUDA_HOME", "/usr/local/cuda/bin"),
            _ => settings.cxx.unwrap_or("c++".into()),
        };
        let mut checking = <[Vec<OsString>; 2]>::default();
        if arguments.is_for_check {
            if device != DeviceKind::Cpu {
                return Err(
                    format!("--check builds for the CPU: leave out --device {device}").into()
                );
            }
            checking = instrumenting_options(is_clang(&compiler), &prefix.join("include"));
            checking[1].push("-loxshmem_check".into());
        }
        Ok(Self { language, device, prefix: prefix.into(), compiler, arguments, checking })
    }

    fn run(&self) -> Result<()> {
        if self.arguments.is_empty() {
            return Err("no files are given: try `oshc++ program.hip -o program`, or --help".into());
        }
        if cfg!(any(feature = "ro", feature = "hip")) && self.is_static() && self.arguments.links()
        {
            let cure = "leave out -static, or install a build without the features ro and hip";
            return Err(
                format!("this oxshmem needs the shared library of MPI or HIP: {cure}").into()
            );
        }
        match self.device {
            _ if self.language == Language::C => self.execute(&mut self.whole_command()),
            DeviceKind::Hip => self.execute(&mut self.whole_command()),
            DeviceKind::Cuda => cuda::build(self),
            _ => cpu::build(self),
        }
    }

    /// The program's own options come later, and so override these.
    fn compile_options(&self) -> Vec<OsString> {
        let include = self.prefix.join("include");
        let mut options = vec![joined("-I", &include)];
        options.extend_from_slice(&self.checking[0]);
        if self.language == Language::C {
            return options;
        }
        if self.device != DeviceKind::Hip {
            options.push(joined("-I", &include.join("oxshmem/portable")));
        }
        options.extend(self.language_options().map(Into::into));
        options
    }

    /// Optimised, as hipcc's output is by default.
    fn language_options(&self) -> impl Iterator<Item = &str> {
        let own = match self.device {
            DeviceKind::Hip => &[],
            DeviceKind::Cuda => cuda::OPTIONS,
            _ => cpu::OPTIONS,
        };
        let given = |start: &str| self.arguments.words().any(|word| word.starts_with(start));
        let has_card = ["-arch", "-gencode", "--gpu-arch", "--generate-code", "--offload-arch=sm"];
        // With inline variables, as our headers have, GCC makes a library that never unloads.
        let is_for_library = self.device == DeviceKind::Cpu && (given("-fPIC") || given("-fpic"));
        let defaults = [
            ("-fno-gnu-unique", is_for_library && !is_clang(&self.compiler)),
            ("-std=c++17", !given("-std") && !given("--std")),
            ("-O2", self.device != DeviceKind::Hip && !given("-O")),
            ("-arch=native", self.device == DeviceKind::Cuda && !has_card.into_iter().any(given)),
        ];
        defaults.into_iter().filter(|it| it.1).map(|it| it.0).chain(own.iter().copied())
    }

    fn is_static(&self) -> bool {
        self.arguments.words().any(|it| matches!(&*it, "-static" | "--static" | "-static-pie"))
    }

    fn link_options(&self) -> Vec<OsString> {
        let lib = self.prefix.join("lib");
        let search = match self.device {
            DeviceKind::Cuda => joined("-Xlinker=-rpath,", &lib),
            _ => joined("-Wl,-rpath,", &lib),
        };
        // The nvcc of PyPI looks in lib64 for a runtime that it keeps in lib.
        let toolkit = self.compiler.ancestors().nth(2).map(|root| root.join("lib"));
        let toolkit = toolkit
            .filter(|it| self.device == DeviceKind::Cuda && it.join("libcudadevrt.a").exists());
        let folders = [lib].into_iter().chain(toolkit).map(|folder| joined("-L", &folder));
        let own = [search, "-loxshmem_openshmem".into(), "-loxshmem".into()];
        let statically = STATIC_OPTIONS.iter().filter(|_| self.is_static()).map(Into::into);
        folders.chain(own).chain(statically).chain(self.checking[1].iter().cloned()).collect()
    }

    /// The compiler, with the options that are added for compiling.
    fn command(&self) -> Command {
        let mut command = Command::new(&self.compiler);
        command.args(self.compile_options());
        command
    }

    /// The program's arguments of these roles, as this device's compiler spells them.
    fn spell(&self, wanted: impl Fn(Role) -> bool) -> impl Iterator<Item = OsString> {
        let arguments = self.arguments.list.iter().filter(move |it| wanted(it.role));
        arguments.flat_map(|argument| self.spell_one(argument))
    }

    fn spell_one(&self, argument: &arguments::Argument) -> Vec<OsString> {
        match self.device {
            _ if self.language == Language::C => argument.words.clone(),
            // hipcc's own -x for a source would hold for the libraries after it.
            DeviceKind::Hip if argument.role == Role::Input && argument.language.is_none() => {
                vec!["-x".into(), "none".into(), argument.words[0].clone()]
            }
            DeviceKind::Hip => argument.words.clone(),
            DeviceKind::Cuda => cuda::spell(argument),
            _ => cpu::spell(argument),
        }
    }

    /// The build as one command, which is all of it unless a source needs a step of its own.
    fn whole_command(&self) -> Command {
        let mut command = self.command();
        command.args(self.spell(|_| true));
        // With no files, --showme gives what a Makefile can use as its compiler.
        if self.arguments.links() || self.arguments.is_empty() {
            command.args(self.link_options());
        }
        command
    }

    fn execute(&self, command: &mut Command) -> Result<()> {
        let status = command.status().map_err(|why| {
            let cure = match self.device {
                DeviceKind::Hip => "install ROCm and set ROCM_PATH, or use --device cpu",
                DeviceKind::Cuda => {
                    "install the CUDA toolkit and set CUDA_HOME, or use --device cpu"
                }
                _ if self.language == Language::C => "install gcc or clang, or set OXSHMEM_CC",
                _ => "install g++ or clang, or set OXSHMEM_CXX",
            };
            format!("`{}` does not run: {why}; {cure}", self.compiler.display())
        })?;
        match status.code() {
            Some(0) => Ok(()),
            Some(code) => Err(Refused(code as u8).into()),
            _ => Err(format!("`{}` ended by {status}", self.compiler.display()).into()),
        }
    }
}

/// A folder for what one step of a build hands to the next.
struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("oshc++").tempdir();
        Ok(Self(folder.map_err(|why| format!("{why}; set TMPDIR to a folder that you can write"))?))
    }

    /// It keeps the source's stem, from which compilers name their output.
    fn file(&self, index: usize, source: &Path, extension: &str) -> Result<PathBuf> {
        let folder = self.0.path().join(index.to_string());
        std::fs::create_dir(&folder)?;
        Ok(folder.join(source.file_name().unwrap_or_default()).with_extension(extension))
    }
}
