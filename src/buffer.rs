//! The local side of a put or get: the program's own memory, or this PE's symmetric memory.

use oxshmem_core::bail;
use oxshmem_engine::Engine;

use crate::{DeviceKind, Pod, Result, Slice, Symmetric};

/// What a put can read for `'a`: a borrowed slice, array, `Vec`, [`Slice`] or [`Symmetric`].
pub trait Source<'a, T>: Readable<'a, T> {}

/// What a get can fill for `'a`: a mutably borrowed slice, array or `Vec`, or a borrowed [`Slice`]
/// or [`Symmetric`].
///
/// No other type can be made one, nor a [`Source`]:
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy)]
/// struct Mine(u8);
/// unsafe impl bytemuck::Zeroable for Mine {}
/// unsafe impl bytemuck::Pod for Mine {}
///
/// impl<'a> oxshmem::Sink<'a, Mine> for &'a [Mine] {}
/// ```
pub trait Sink<'a, T>: Writable<'a, T> {}

/// Seals [`Source`]: the values may be read for `'a`.
pub trait Readable<'a, T>: Borrowed<T> {}

/// Seals [`Sink`]: the values may be written for `'a`.
pub trait Writable<'a, T>: Borrowed<T> {}

pub trait Borrowed<T> {
    /// The first value and how many there are. They stay valid for as long as the borrow did, and
    /// lie where the transport of `user` can address them.
    fn into_raw(self, user: &Engine) -> Result<(*mut u8, usize)>;
}

macro_rules! private {
    ($([$($parameter:tt)*] $type:ty),*) => {$(
        impl<T: Pod, $($parameter)*> Borrowed<T> for &$type {
            #[inline]
            fn into_raw(self, _: &Engine) -> Result<(*mut u8, usize)> {
                Ok((self.as_ptr().cast_mut().cast(), self.len()))
            }
        }
        impl<T: Pod, $($parameter)*> Borrowed<T> for &mut $type {
            #[inline]
            fn into_raw(self, _: &Engine) -> Result<(*mut u8, usize)> {
                Ok((self.as_mut_ptr().cast(), self.len()))
            }
        }
        impl<'a, T: Pod, $($parameter)*> Readable<'a, T> for &'a $type {}
        impl<'a, T: Pod, $($parameter)*> Writable<'a, T> for &'a mut $type {}
        impl<'a, T: Pod, $($parameter)*> Source<'a, T> for &'a $type {}
        impl<'a, T: Pod, $($parameter)*> Sink<'a, T> for &'a mut $type {}
    )*};
}

private!([] [T], [const N: usize] [T; N], [] Vec<T>);

/// A transport takes any buffer outside its own device for host memory.
#[cold]
fn check_reach(owner: &Engine, user: &Engine) -> Result<()> {
    let [has, uses] = [owner, user].map(|it| (it.device().kind(), it.device().uuid()));
    if has.0 != DeviceKind::Cpu && has != uses {
        bail!(
            BadAddress,
            "the local slice is on the GPU of another `World`: copy it with `to_vec`"
        );
    }
    Ok(())
}

macro_rules! symmetric {
    ($($type:ident),*) => {$(
        impl<T: Pod> Borrowed<T> for &$type<'_, T> {
            #[inline]
            fn into_raw(self, user: &Engine) -> Result<(*mut u8, usize)> {
                if !std::ptr::eq(self.engine, user) {
                    check_reach(self.engine, user)?;
                }
                Ok((self.address(), self.len()))
            }
        }
        impl<'a, T: Pod> Readable<'a, T> for &'a $type<'_, T> {}
        impl<'a, T: Pod> Writable<'a, T> for &'a $type<'_, T> {}
        impl<'a, T: Pod> Source<'a, T> for &'a $type<'_, T> {}
        impl<'a, T: Pod> Sink<'a, T> for &'a $type<'_, T> {}
    )*};
}

symmetric!(Slice, Symmetric);
