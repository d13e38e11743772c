//! Turns a place into the program's own file and line, by its debugging information.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;

use crate::channel::{memory_file, path_of};
use crate::model::Variable;
use crate::places::{Image, Place};

/// Prefixes of the shared libraries and the functions that are not the program's.
const LIBRARIES: &str = "liboxshmem libc. libc- libstdc++ libc++ libgcc_s libpthread ld-linux \
    libgomp libomp _rocshmem4py";
const FUNCTIONS: &str = "oxshmem:: oxshmem_ rocshmem:: rocshmem_ shmem_ pshmem_ core:: alloc:: \
    std:: __gnu_cxx:: corosensei:: __rust _start";
/// Parts of the paths of sources that are not the program's.
const FOLDERS: &str = "/rustc/ /usr/include/ /usr/lib/ /.cargo/registry/ /oxshmem/device/ \
    /oxshmem/cpu/ /oxshmem/portable/ /oxshmem/openshmem/ /oxshmem/nic/";

/// A line of the program, as far as it is known.
#[derive(Clone, Default)]
pub struct Line {
    pub file: Option<String>,
    pub number: Option<u32>,
    pub function: Option<String>,
    /// Its image and address.
    pub address: String,
    /// The library's function that it calls.
    pub call: Option<String>,
}

impl Line {
    pub fn label(&self) -> String {
        match (&self.file, self.number, &self.function) {
            (Some(file), Some(number), _) => format!("{file}:{number}"),
            (.., Some(function)) => format!("{function} ({})", self.address),
            _ if self.address.is_empty() => "an unknown place".into(),
            _ => self.address.clone(),
        }
    }

    /// Whether it is in one of the kernels behind a stream's calls.
    fn is_built_in(&self) -> bool {
        let function = self.function.as_deref().unwrap_or_default();
        match self.file.as_deref().map(|it| it.trim_start_matches("./")) {
            Some("kernels.hip") => function.starts_with("stream_"),
            Some("messages.hip") => function == "send_and_receive",
            _ => false,
        }
    }

    /// `own` is the folder of oxshmem's Rust sources.
    fn is_library_code(&self, own: Option<&Path>) -> bool {
        let begins = |text: &str, list: &str| list.split(' ').any(|it| text.starts_with(it));
        let function = self.function.as_deref().unwrap_or_default();
        let Some(file) = &self.file else {
            return begins(function.trim_start_matches('<'), FUNCTIONS);
        };
        let (path, file) = (Path::new(file), format!("/{file}"));
        let folder = path.parent().and_then(Path::file_name).unwrap_or_default();
        let in_own = own.and_then(|own| path.strip_prefix(own).ok());
        FOLDERS.split(' ').any(|it| file.contains(it))
            || file.ends_with(".hpp") && (folder == "oxshmem" || folder == "rocshmem")
            || file.ends_with("/the list of kernels")
            || file.ends_with(".rs") && in_own.is_some_and(is_a_crates_source)
    }
}

fn is_a_crates_source(path: &Path) -> bool {
    path.starts_with("src")
        || path.starts_with("crates") && path.iter().nth(2) == Some("src".as_ref())
}

/// A function's name without its parameters, and then without its namespaces.
fn shorten(function: &str) -> (String, String) {
    let function = function.replace("(anonymous namespace)::", "");
    let mut depth = 0usize;
    let outside = function.chars().take_while(|&it| it != '(').filter(|&it| {
        depth += usize::from(it == '<');
        let is_outside = depth == 0;
        depth = depth.saturating_sub(usize::from(it == '>'));
        is_outside
    });
    let outside: String = outside.collect();
    let last = outside.rsplit([':', ' ']).find(|it| !it.is_empty()).unwrap_or_default().into();
    let whole = outside.rsplit(' ').next().unwrap_or_default();
    (if function.starts_with('<') { function } else { whole.into() }, last)
}

/// What has been read of images, which lasts from one schedule to the next.
#[derive(Default)]
pub struct Symbols {
    loaders: FxHashMap<Image, Option<(Loader, Option<File>)>>,
    variables: FxHashMap<Image, Vec<Variable>>,
}

fn load(image: &Image) -> Option<(Loader, Option<File>)> {
    match image {
        Image::File(path) => Some((Loader::new(&**path).ok()?, None)),
        Image::Bytes(bytes) => {
            let mut file = memory_file("oxshmem-module").ok()?;
            file.write_all(bytes).ok()?;
            Some((Loader::new(path_of(&file)).ok()?, Some(file)))
        }
    }
}

impl Symbols {
    /// The inlined frames of a return address, innermost first.
    fn frames(&mut self, image: &Image, address: u64) -> Vec<Line> {
        let name = match image {
            Image::File(path) => path.file_name().unwrap_or_default().to_string_lossy(),
            Image::Bytes(_) => "a kernel's module".into(),
        };
        if LIBRARIES.split(' ').any(|it| name.starts_with(it)) {
            return Vec::new();
        }
        let bare = Line { address: format!("{name}+{address:#x}"), ..Line::default() };
        let loader = self.loaders.entry(image.clone()).or_insert_with(|| load(image));
        let Some((loader, _)) = loader else { return vec![bare] };
        let (call, mut lines) = (address.saturating_sub(1), Vec::new());
        let mut frames = loader.find_frames(call).ok();
        while let Some(frame) = frames.as_mut().and_then(|it| it.next().ok()?) {
            let function = frame.function.and_then(|it| Some(it.demangle().ok()?.into_owned()));
            let (file, number) = frame.location.map_or((None, None), |it| (it.file, it.line));
            lines.push(Line { file: file.map(Into::into), number, function, ..bare.clone() });
        }
        if lines.is_empty() {
            let symbol = loader.find_symbol(call);
            let function = symbol.map(|it| addr2line::demangle_auto(it.into(), None).into_owned());
            lines.push(Line { function, ..bare });
        }
        lines
    }

    /// The innermost line that is the program's own, if there is one.
    pub fn line(&mut self, place: &Place) -> Option<Line> {
        if let Some((file, number)) = &place.source {
            let (file, number) = (Some(tidy(file)), Some(*number));
            return Some(Line { file, number, call: place.name.clone(), ..Line::default() });
        }
        let (mut call, mut own, mut found) = (None, None::<PathBuf>, None);
        for (image, address) in &place.stack {
            for mut line in self.frames(image, *address) {
                let file = line.file.as_deref().unwrap_or_default();
                own = own.or(file.strip_suffix("crates/core/src/probe.rs").map(Into::into));
                let (function, last) = line.function.as_deref().map(shorten).unzip();
                line.function = function;
                if line.is_built_in() {
                    return None;
                } else if found.is_none() && line.is_library_code(own.as_deref()) {
                    call = last;
                } else if found.is_none() {
                    found = Some(line);
                }
            }
            // Only a module's outer frames can show that it is built in.
            if found.is_some() && matches!(image, Image::File(_)) {
                break;
            }
        }
        let (line, call) = (found?, place.name.clone().or(call));
        Some(Line { file: line.file.as_deref().map(tidy), call, ..line })
    }

    /// The best that is known of a place with no line of the program's.
    pub fn any_line(&mut self, place: &Place) -> Line {
        let line = place.stack.first().and_then(|it| self.frames(&it.0, it.1).pop());
        Line { call: place.name.clone(), ..line.unwrap_or_default() }
    }

    /// The variables of an image that is loaded at `base`.
    pub fn variables(&mut self, image: &Image, base: u64) -> Vec<Variable> {
        let read = || {
            let Image::File(path) = image else { return None };
            let data = std::fs::read(&**path).ok()?;
            let file = object::File::parse(&*data).ok()?;
            let all = file.symbols().filter(|it| it.kind() == SymbolKind::Data && it.size() > 0);
            let variable = |it: object::Symbol| {
                let name = addr2line::demangle_auto(it.name().ok()?.into(), None);
                // A function's static variable has a number, or the function's name, with its own.
                let name =
                    name.rsplit(':').next()?.rsplit('.').find(|it| it.parse::<u32>().is_err())?;
                Some(Variable { bytes: it.address()..it.address() + it.size(), name: name.into() })
            };
            Some(all.filter_map(variable).collect())
        };
        let all = self.variables.entry(image.clone()).or_insert_with(|| read().unwrap_or_default());
        let moved = |it: &Variable| base + it.bytes.start..base + it.bytes.end;
        all.iter().map(|it| Variable { bytes: moved(it), name: it.name.clone() }).collect()
    }
}

/// A path relative to the current directory, if it lies within that.
fn tidy(file: &str) -> String {
    let (path, here) = (Path::new(file), std::env::current_dir().unwrap_or_default());
    let path = path.strip_prefix(here).unwrap_or(path);
    path.iter().filter(|&part| part != ".").collect::<PathBuf>().to_string_lossy().into()
}
