//! Compiles a program with NVRTC or hiprtc, whose calls differ only in their prefix.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use libloading::Library;
use oxshmem_core::{Result, bail, error};

use super::ffi::{SUCCESS, Status, owned};
use crate::Program;
use crate::cache::Image;
use crate::includes::PATH_VARIABLES;
use crate::op::Raw;

type Code = Vec<u8>;

/// What sets one vendor's compiler apart.
pub struct Dialect {
    /// Begins the name of each call.
    pub prefix: &'static str,
    pub has_hip_headers: bool,
    /// How to get the compiler.
    pub cure: &'static str,
    /// What the calls that fetch a GPU's own code call it.
    pub code: &'static str,
    /// Likewise for the form in which units are linked.
    pub linkable: &'static str,
    /// Asks for code that can be linked.
    pub relocatable: &'static str,
    /// Whether it gives the linkable form only when asked for that.
    pub linkable_is_relocatable: bool,
    pub link: fn(&Toolchain, &mut [Code]) -> Result<Code>,
}

/// What is made of a unit.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Code,
    Relocatable,
    /// The linkable form of a whole program, which the compiler optimises further.
    Whole,
}

/// A unit counts as a file of the current folder, and hiprtc is clang, which reads the variables.
/// The vendor's own headers are left out, since the compiler's identity stands for them.
pub fn include_path() -> Vec<PathBuf> {
    let lists = PATH_VARIABLES.into_iter().filter_map(std::env::var_os);
    let named = lists.flat_map(|list| Vec::from_iter(std::env::split_paths(&list)));
    named.chain([".".into()]).collect()
}

/// A vendor's compiler, set up for one GPU.
pub struct Toolchain {
    dialect: &'static Dialect,
    library: Library,
    /// What the code is fit for.
    target: String,
    options: Vec<String>,
}

/// Calls the compiler's function of this name, whose parameters have the types of the arguments,
/// and checks its status.
macro_rules! call {
    ($toolchain:expr, $name:expr, $($arg:expr => $type:ty),*) => {
        $toolchain.function::<unsafe extern "C" fn($($type),*) -> Status>($name)
            .and_then(|function| $toolchain.check(function($($arg),*)))
    };
}
#[cfg(feature = "hip")]
pub(super) use call;

type Text = *const c_char;

impl Toolchain {
    /// Loads the first of `libraries` that is installed.
    pub fn new(
        dialect: &'static Dialect,
        libraries: &[PathBuf],
        target: String,
        options: Vec<String>,
    ) -> Result<Self> {
        // SAFETY: the vendor's library is sound to load.
        let Some(library) = libraries.iter().find_map(|path| unsafe { Library::new(path) }.ok())
        else {
            bail!(
                Unavailable,
                "kernels are compiled by one of {libraries:?}, and none loads: {}",
                dialect.cure
            );
        };
        let mut toolchain = Self { dialect, library, target, options };
        // The vendor's own headers, such as those of the 16-bit floats, lie beside its library.
        if let Some(root) =
            toolchain.path().as_deref().and_then(Path::parent).and_then(Path::parent)
        {
            let folders = ["include", "include/cccl"].map(|folder| root.join(folder));
            let present = folders.iter().filter(|folder| folder.is_dir());
            toolchain.options.extend(present.map(|folder| format!("-I{}", folder.display())));
        }
        Ok(toolchain)
    }

    pub fn path(&self) -> Option<PathBuf> {
        let mut info = MaybeUninit::uninit();
        // SAFETY: the function is taken only as an address, and `dladdr` fills `info` if it succeeds.
        let path = unsafe {
            let found = libc::dladdr(self.function("Version").ok()?, info.as_mut_ptr()) != 0;
            found.then(|| owned(info.assume_init().dli_fname))?
        };
        std::fs::canonicalize(path).ok()
    }

    /// # Safety
    ///
    /// `F` is the function's type.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Result<F> {
        let Dialect { prefix, cure, .. } = self.dialect;
        // SAFETY: the caller's promise, and the library stays loaded.
        let function = unsafe { self.library.get::<F>(format!("{prefix}{name}")) };
        Ok(*function.map_err(|_| {
            error!(Unavailable, "{prefix} is too old to have {prefix}{name}: {cure}")
        })?)
    }

    pub fn check(&self, status: Status) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: this is the function's type, and it gives a C string.
        let why = unsafe {
            owned(self.function::<unsafe extern "C" fn(Status) -> Text>("GetErrorString")?(status))
        };
        bail!(Compile, "{} fails: {why}", self.dialect.prefix)
    }

    pub fn version(&self) -> Result<String> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: these are the function's parameters.
        unsafe { call!(self, "Version", &mut major => &mut i32, &mut minor => &mut i32) }?;
        Ok(format!("{major}.{minor}"))
    }

    pub fn identity(&self) -> Result<String> {
        Ok(format!("{:?} {} {} {:?}", self.path(), self.version()?, self.target, self.options))
    }

    pub fn compile(&self, program: &Program) -> Result<Image> {
        let mut units = program.units();
        let linked = units.len() > 1;
        let first = units.next().expect("a program has a source");
        let form = if linked { Form::Relocatable } else { Form::Code };
        let mut image = self.compile_unit(program, &first, &program.kernels, form)?;
        if linked {
            let others = units.map(|unit| Ok(self.compile_unit(program, &unit, &[], form)?.code));
            let mut all = [Ok(image.code)].into_iter().chain(others).collect::<Result<Vec<_>>>()?;
            image.code = (self.dialect.link)(self, &mut all)
                .map_err(|why| error!(Compile, "{} does not link: {why}", program.name))?;
        }
        Ok(image)
    }

    /// The program's first unit, in the form in which units are linked.
    pub fn compile_linkable(&self, program: &Program) -> Result<Image> {
        // A hiprtc that cannot give this form is also so old that a new target aborts the process.
        // SAFETY: the function is taken only as an address.
        unsafe { self.function::<Raw>(&format!("Get{}", self.dialect.linkable)) }?;
        let first = program.units().next().expect("a program has a source");
        let form =
            if self.dialect.linkable_is_relocatable { Form::Relocatable } else { Form::Whole };
        self.compile_unit(program, &first, &[], form)
    }

    fn compile_unit(
        &self,
        program: &Program,
        source: &str,
        kernels: &[String],
        form: Form,
    ) -> Result<Image> {
        let (headers, dialect) = (program.all_headers(self.dialect.has_hip_headers), self.dialect);
        let relocatable = (form == Form::Relocatable).then(|| dialect.relocatable.to_owned());
        let options =
            Strings::new(program.options().chain(self.options.clone()).chain(relocatable))?;
        let (names, texts) = (Strings::new(headers.keys())?, Strings::new(headers.values())?);
        let (source, kernels) = (Strings::new([source])?, Strings::new(kernels)?);

        let mut unit = null_mut();
        // SAFETY: each call has the vendor's parameters, and the strings outlive the unit.
        unsafe {
            call!(self, "CreateProgram", &mut unit => &mut Raw, source.list[0] => Text,
                c"oxshmem-unit.cu".as_ptr() => Text, names.list.len() as i32 => i32,
                texts.list.as_ptr() => *const Text, names.list.as_ptr() => *const Text)?;
            let _destroy = scopeguard::guard(unit, |mut unit| {
                _ = call!(self, "DestroyProgram", &mut unit => &mut Raw)
            });
            for &kernel in &kernels.list {
                call!(self, "AddNameExpression", unit => Raw, kernel => Text)?;
            }
            let compiled = call!(self, "CompileProgram", unit => Raw,
                options.list.len() as i32 => i32, options.list.as_ptr() => *const Text);
            if let Err(why) = compiled {
                let log =
                    String::from_utf8_lossy(&self.fetch(unit, "ProgramLog")?).replace('\0', "");
                bail!(
                    Compile,
                    "{} does not compile for {} ({why}):\n{}",
                    program.name,
                    self.target,
                    log.trim_end()
                );
            }
            let symbols = kernels.list.iter().map(|&kernel| {
                let mut symbol = null();
                call!(self, "GetLoweredName", unit => Raw, kernel => Text, &mut symbol => &mut Text)?;
                Ok(owned(symbol))
            });
            let code =
                self.fetch(unit, if form == Form::Code { dialect.code } else { dialect.linkable })?;
            Ok(Image { symbols: symbols.collect::<Result<_>>()?, code })
        }
    }

    unsafe fn fetch(&self, unit: Raw, output: &str) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the caller passes a live unit, and the second call writes what the first says.
        unsafe {
            call!(self, &format!("Get{output}Size"), unit => Raw, &mut len => &mut usize)?;
            let mut bytes = vec![0; len];
            if len > 0 {
                call!(self, &format!("Get{output}"), unit => Raw, bytes.as_mut_ptr() => *mut u8)?;
            }
            Ok(bytes)
        }
    }
}

/// An array of C strings.
struct Strings {
    list: Vec<Text>,
    _owned: Vec<CString>,
}

impl Strings {
    fn new(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let owned: Result<Vec<_>, _> =
            texts.into_iter().map(|text| CString::new(text.as_ref())).collect();
        let owned =
            owned.map_err(|_| error!(Compile, "the source has a zero byte: save it as UTF-8"))?;
        Ok(Self { list: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned })
    }
}
