//! The shape and the arguments of a launch.

use std::ffi::c_void;
use std::fmt;

use oxshmem_core::{Result, bail};

/// The most lanes in a workgroup, on any device.
pub(crate) const MAX_THREADS: u32 = 1024;
/// The largest grid that every device takes.
const MAX_WORKGROUPS: Dim3 = Dim3 { x: i32::MAX as u32, y: 65535, z: 65535 };

/// A size in up to three dimensions, made from `x`, `(x, y)` or `(x, y, z)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Dim3 {
    /// The dimension that varies fastest.
    pub x: u32,
    /// The second dimension.
    pub y: u32,
    /// The dimension that varies slowest.
    pub z: u32,
}

impl Dim3 {
    pub(crate) fn count(self) -> u64 {
        (u64::from(self.x) * u64::from(self.y)).saturating_mul(self.z.into())
    }
}

impl From<u32> for Dim3 {
    fn from(x: u32) -> Self {
        Self { x, y: 1, z: 1 }
    }
}

impl From<(u32, u32)> for Dim3 {
    fn from((x, y): (u32, u32)) -> Self {
        Self { x, y, z: 1 }
    }
}

impl From<(u32, u32, u32)> for Dim3 {
    fn from((x, y, z): (u32, u32, u32)) -> Self {
        Self { x, y, z }
    }
}

impl fmt::Display for Dim3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", self.x, self.y, self.z)
    }
}

/// How many workgroups (blocks) a launch has, and how many threads each of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    pub(crate) workgroups: Dim3,
    pub(crate) threads: Dim3,
    pub(crate) shared_bytes: usize,
    pub(crate) early: bool,
}

impl Grid {
    /// A grid with no dynamic shared memory.
    pub fn new(workgroups: impl Into<Dim3>, threads: impl Into<Dim3>) -> Self {
        Self {
            workgroups: workgroups.into(),
            threads: threads.into(),
            shared_bytes: 0,
            early: false,
        }
    }

    /// Gives each workgroup this much dynamic shared memory.
    #[must_use]
    pub fn shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }

    pub(crate) fn check(&self, kernel: &str, max_threads: u32, max_shared: u32) -> Result<()> {
        let Self { workgroups, threads, shared_bytes, .. } = *self;
        let most = MAX_WORKGROUPS;
        let too_many = workgroups.x > most.x || workgroups.y > most.y || workgroups.z > most.z;
        if workgroups.count() == 0 || too_many {
            bail!(BadArgument, "{kernel} cannot have {workgroups} workgroups: give 1 to {most}");
        }
        if !(1..=max_threads.into()).contains(&threads.count()) {
            bail!(
                BadArgument,
                "{kernel} cannot have {threads} threads in a workgroup: give 1 to {max_threads}"
            );
        }
        if shared_bytes > max_shared as usize {
            bail!(
                BadArgument,
                "{kernel} cannot have {shared_bytes} bytes of shared memory: give up to {max_shared}"
            );
        }
        Ok(())
    }
}

/// A kernel's arguments: a tuple of up to 16 `Copy` values, each laid out as its parameter is.
pub trait Args: Sealed {}

impl<T: Sealed> Args for T {}

pub trait Sealed {
    const SIZES: &[usize];

    fn addresses(&self) -> impl AsRef<[*mut c_void]>;
}

macro_rules! tuples {
    () => { tuples!(@one); };
    ($first:ident $($rest:ident)*) => { tuples!(@one $first $($rest)*); tuples!($($rest)*); };
    (@one $($name:ident)*) => {
        impl<$($name: Copy),*> Sealed for ($($name,)*) {
            const SIZES: &[usize] = &[$(size_of::<$name>()),*];

            #[allow(non_snake_case)]
            fn addresses(&self) -> impl AsRef<[*mut c_void]> {
                let ($($name,)*) = self;
                [$(std::ptr::from_ref($name).cast_mut().cast::<c_void>()),*]
            }
        }
    };
}

tuples!(A B C D E F G H I J K L M N O P);
