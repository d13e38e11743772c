//! Classifies the words of a compiler's command line, as GCC, clang, hipcc and nvcc write it.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::Path;

use oxshmem::DeviceKind;

use super::response_files::expand;
use crate::program::Result;

/// Options whose value may be the next word.
const WITH_VALUE: &str = "-o -x -I -D -U -include -imacros -isystem -iquote -idirafter -isysroot \
    --sysroot -MF -MT -MQ -L -l -T -u -z -e -B -Xlinker -Xpreprocessor -Xassembler -Xclang -mllvm \
    -target --param -Xcompiler -Xptxas -Xarch_host -Xarch_device -arch -code -gencode -ccbin -std \
    -J -rdc -cudart -maxrregcount --default-stream";
/// The extensions that hipcc, too, takes for HIP.
const SOURCES: &str = "hip cu cpp cc cxx c++ C";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A file of HIP or C++.
    Source,
    /// Any other file.
    Input,
    Output,
    /// `-x`, which holds for the files after it.
    Language,
    /// `-c`, `-E` and the like, which stop the build before it links.
    Stop,
    /// Asks for a file of Make's rules beside the output.
    Dependencies,
    Preprocessor,
    Linker,
    /// Means something to hipcc alone.
    Offload,
    /// Names rocSHMEM's library, in whose place ours is linked.
    Replaced,
    General,
}

#[derive(Debug)]
pub struct Argument {
    pub role: Role,
    /// The option, and its value if that is a word of its own.
    pub words: Vec<OsString>,
    /// For a file, the last `-x` before it.
    pub language: Option<String>,
}

impl Argument {
    pub fn name(&self) -> Cow<'_, str> {
        self.words[0].to_string_lossy()
    }

    pub fn path(&self) -> &Path {
        Path::new(&self.words[0])
    }

    /// The value of an option of one letter, whether it is joined to it or not.
    pub fn value(&self) -> String {
        self.words.get(1).map_or_else(|| self.name()[2..].into(), |it| it.to_string_lossy().into())
    }
}

/// What to print in place of building.
#[derive(Clone, Copy)]
pub enum Show {
    Help,
    Command,
    Compile,
    Link,
}

#[derive(Default)]
pub struct Arguments {
    pub device: Option<DeviceKind>,
    pub show: Option<Show>,
    pub is_for_check: bool,
    pub list: Vec<Argument>,
}

fn among(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it == word)
}

/// The name of the library that an option or a path names: `m` for `-lm` and for `/lib/libm.so.6`.
fn library(word: &str) -> Option<&str> {
    let file = match word.strip_prefix("-l") {
        Some(name) if !name.starts_with(':') => return Some(name),
        Some(file) => &file[1..],
        None if word.starts_with('-') => return None,
        None => word.rsplit('/').next()?,
    };
    let (name, extension) = file.strip_prefix("lib")?.split_once('.')?;
    among("a so", extension.split('.').next()?).then_some(name)
}

/// `word` has its value joined to it.
fn role(word: &str, language: Option<&str>) -> Role {
    let starts = |list: &str| list.split(' ').any(|start| word.starts_with(start));
    if library(word) == Some("rocshmem") {
        Role::Replaced
    } else if library(word).is_some_and(|name| among("amdhip64 hsa-runtime64", name))
        || starts("--offload- --amdgpu- --hip- --rocm- -fgpu- -fno-gpu- -munsafe-fp -mllvm-amdgpu-")
        || starts("-D__HIP_PLATFORM_AMD__ -D__HIP_PLATFORM_HCC__ -mcumode -mwavefrontsize64")
    {
        Role::Offload
    } else if word == "-" || !word.starts_with('-') {
        let extension = word.rsplit_once('.').map_or("", |it| it.1);
        let is_source =
            language.map_or(among(SOURCES, extension), |it| among("hip cu cuda c++", it));
        if is_source { Role::Source } else { Role::Input }
    } else if among("-c -S -E -M -MM -fsyntax-only -dc -ptx -cubin -fatbin --genco", word) {
        Role::Stop
    } else if starts("-M") {
        Role::Dependencies
    } else if starts("-I -D -U -include -imacros -isystem -iquote -idirafter -Wp, -Xpreprocessor") {
        Role::Preprocessor
    } else if (starts("-l -L -Wl, -Xlinker -fuse-ld -static") && word != "-lineinfo")
        || among("-shared -rdynamic -pie -no-pie -s -T -u -z -e", word)
    {
        Role::Linker
    } else if starts("-o") {
        Role::Output
    } else if starts("-x") {
        Role::Language
    } else {
        Role::General
    }
}

impl Arguments {
    pub fn parse(words: impl Iterator<Item = OsString>) -> Result<Self> {
        let mut words = expand(words)?.into_iter();
        let (mut parsed, mut language) = (Self::default(), None);
        while let Some(word) = words.next() {
            let name = word.to_string_lossy().into_owned();
            let mut value = || words.next().ok_or_else(|| format!("{name} needs a value after it"));
            match name.as_str() {
                "--help" | "-h" => parsed.show = Some(Show::Help),
                "--showme" | "-showme" | "-show" => parsed.show = Some(Show::Command),
                "--showme:compile" | "-showme:compile" => parsed.show = Some(Show::Compile),
                "--showme:link" | "-showme:link" => parsed.show = Some(Show::Link),
                "--check" => parsed.is_for_check = true,
                "--device" => parsed.device = Some(device(&value()?.to_string_lossy())?),
                name if name.starts_with("--device=") => parsed.device = Some(device(&name[9..])?),
                name => {
                    let value = among(WITH_VALUE, name).then(value).transpose()?;
                    let joined = match (name, &value) {
                        ("-l" | "-D" | "-mllvm", Some(value)) => {
                            format!("{name}{}", value.display())
                        }
                        _ => name.into(),
                    };
                    let argument = Argument {
                        role: role(&joined, language.as_deref()),
                        words: [word].into_iter().chain(value).collect(),
                        language: language.clone(),
                    };
                    if argument.role == Role::Language {
                        language = Some(argument.value()).filter(|it| it != "none");
                    }
                    if argument.role != Role::Replaced {
                        parsed.list.push(argument);
                    }
                }
            }
        }
        Ok(parsed)
    }

    /// The first word of each argument.
    pub fn words(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.list.iter().map(Argument::name)
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Argument> {
        self.list.iter().filter(move |it| it.role == role)
    }

    pub fn has(&self, role: Role) -> bool {
        self.with_role(role).next().is_some()
    }

    /// Whether the build ends in linking. `--version` alone does not.
    pub fn links(&self) -> bool {
        !self.has(Role::Stop) && (self.has(Role::Source) || self.has(Role::Input))
    }

    /// The options that send `source`'s rules where they would go if it were built in one step.
    pub fn dependency_defaults(&self, source: &Path) -> Vec<OsString> {
        let given =
            |start: &str| self.with_role(Role::Dependencies).any(|it| it.name().starts_with(start));
        let object = Path::new(source.file_name().unwrap_or_default()).with_extension("o");
        let output = self.with_role(Role::Output).last().map_or(object, |it| it.value().into());
        let mut options = Vec::new();
        if given("-M") && !given("-MF") {
            options.extend(["-MF".into(), output.with_extension("d").into()]);
        }
        if given("-M") && !given("-MT") && !given("-MQ") {
            options.extend(["-MT".into(), output.into()]);
        }
        options
    }
}

fn device(word: &str) -> Result<DeviceKind> {
    Ok(word.parse().map_err(|_| format!("--device cannot be {word:?}: give hip, cuda or cpu"))?)
}
