//! The arguments that a collective's members must agree on, as a digest and as text.

use std::borrow::Cow;
use std::ffi::CStr;
use std::fmt;

use super::Block;
use crate::layout::{CollectiveKind, Notice, Signature, TYPE_SHIFT};
use crate::{Error, NumberKind, Offset, Pe, ReduceOp, error};

impl Signature {
    /// The signature of a call whose members do not need their buffers at the same offsets.
    #[inline]
    pub fn new(kind: CollectiveKind, bytes: usize, detail: u64) -> Self {
        Self { kind: kind as u64, bytes: bytes as u64, detail, dest: 0, source: 0 }
    }

    /// The same, for a collective that only moves data. `root` is zero if it has none.
    #[inline]
    pub(super) fn moving(kind: CollectiveKind, (bytes, element): Block, root: u32) -> Self {
        Self::new(kind, bytes, u64::from(element) << TYPE_SHIFT | u64::from(root))
    }

    /// The root of a broadcast.
    pub fn root(self) -> usize {
        self.detail as usize % (1 << TYPE_SHIFT)
    }

    /// The destination must be at the same offset on all members.
    #[inline]
    pub fn with_dest(self, dest: Offset) -> Self {
        Self { dest: self.place(dest), ..self }
    }

    /// The same for the source.
    #[inline]
    pub fn with_source(self, source: Offset) -> Self {
        Self { source: self.place(source), ..self }
    }

    /// An empty range may have any address.
    #[inline]
    fn place(self, at: Offset) -> u64 {
        let has_places = self.bytes != 0 || self.kind == CollectiveKind::Collect as u64;
        if has_places { at.bytes() as u64 + 1 } else { 0 }
    }

    /// Which collective it is.
    #[inline]
    pub fn kind(self) -> CollectiveKind {
        CollectiveKind::from_repr(self.kind as u32).unwrap_or(CollectiveKind::Sync)
    }

    /// A word whose upper bits are equal for calls that match. It is not linear, so that
    /// differences do not cancel in a sum of several.
    #[inline]
    pub fn digest(self) -> u64 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let bytes = if self.kind == CollectiveKind::Collect as u64 { 0 } else { self.bytes };
        let mixed = bytes
            .wrapping_mul(ODD)
            .wrapping_add((self.detail << 4 | self.kind).wrapping_mul(0xc2b2_ae3d_27d4_eb4f))
            .wrapping_add(self.dest.wrapping_mul(0x1656_67b1_9e37_79f9))
            .wrapping_add(self.source.wrapping_mul(0xd6e8_feb8_6659_fd93));
        (mixed ^ mixed >> 32).wrapping_mul(ODD)
    }

    /// The arguments, to follow the call's name: " for 64 bytes from root 1".
    pub fn terms(self) -> String {
        use CollectiveKind::*;
        let Self { bytes, detail, .. } = self;
        let of = |number: Option<u64>| match number.and_then(|it| NumberKind::from_repr(it as u32))
        {
            Some(number) => format!("{bytes} bytes of {number:?}"),
            None => format!("{bytes} bytes"),
        };
        let moved = || of((detail >> TYPE_SHIFT).checked_sub(1));
        match self.kind() {
            Sync | Barrier | Split | Uneven | Allocate | Free | Finalize => String::new(),
            Gather | AllToAll | Collect => format!(" for {}", moved()),
            Broadcast => format!(" for {} from root {}", moved(), self.root()),
            Strided => format!(" for {bytes} bytes whose elements land {detail} bytes apart"),
            Reduce | ReduceScatter | InclusiveScan | ExclusiveScan => {
                let op = ReduceOp::from_repr((detail >> 8) as u32).unwrap_or(ReduceOp::Sum);
                format!(" for the {op:?} of {}", of(Some(detail % 256)))
            }
        }
    }
}

impl Notice {
    /// A long name is cut short.
    pub fn new(signature: Signature, name: &str) -> Self {
        let mut new = Self { signature, call: [0; _] };
        let length = name.len().min(new.call.len() - 1);
        new.call[..length].copy_from_slice(&name.as_bytes()[..length]);
        new
    }

    /// The name of the call.
    pub fn name(&self) -> Cow<'_, str> {
        CStr::from_bytes_until_nul(&self.call).unwrap_or_default().to_string_lossy()
    }

    /// The error of a PE whose call is this, when `other`'s is `theirs`.
    #[cold]
    pub fn mismatch(&self, other: Pe, theirs: &Self) -> Error {
        let without_places = |it: &Self| Signature { dest: 0, source: 0, ..it.signature }.digest();
        let (fault, cure) = match without_places(self) == without_places(theirs) {
            true => (", on other buffers", "pass the same symmetric arrays"),
            false => ("", "make the same collective calls, in one order and with equal arguments"),
        };
        error!(
            Mismatch,
            "this PE calls {self}, but {other} calls {theirs}{fault}: all members of a team must \
             {cure}"
        )
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            name if name.is_empty() => write!(f, "{:?}", self.signature.kind())?,
            name => f.write_str(&name)?,
        }
        f.write_str(&self.signature.terms())
    }
}
