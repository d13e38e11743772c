//! What `/proc` says of this process's mappings, read without allocating.

use std::io::{self, Write};
use std::ops::Range;

use rustix::fs::{Mode, OFlags, open};
use rustix::mm::MprotectFlags;

pub const READ_WRITE: MprotectFlags = MprotectFlags::READ.union(MprotectFlags::WRITE);

pub struct Mapping {
    pub pages: Range<usize>,
    pub access: MprotectFlags,
    pub is_shared: bool,
    pub inode: u64,
}

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.utf8_chunks().next()?.valid().split_ascii_whitespace();
        let ((start, end), letters) = (fields.next()?.split_once('-')?, fields.next()?);
        let address = |digits| usize::from_str_radix(digits, 16).ok();
        let rights = [MprotectFlags::READ, MprotectFlags::WRITE, MprotectFlags::EXEC];
        Some(Self {
            pages: address(start)?..address(end)?,
            access: letters.bytes().zip(rights).filter(|it| it.0 != b'-').map(|it| it.1).collect(),
            is_shared: letters.ends_with('s'),
            inode: fields.nth(2)?.parse().ok()?,
        })
    }
}

/// Visits the mappings, in order.
pub fn each(mut visit: impl FnMut(Mapping)) -> io::Result<()> {
    let file = open(c"/proc/thread-self/maps", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    // Only a line's path can pass the end of `line`.
    let (mut buffer, mut line) = ([0; 2048], io::Cursor::new([0; 128]));
    while let length @ 1.. = rustix::io::read(&file, &mut buffer)? {
        for piece in buffer[..length].split_inclusive(|&byte| byte == b'\n') {
            _ = line.write(piece);
            if piece.ends_with(b"\n") {
                if let Some(mapping) = Mapping::parse(&line.get_ref()[..line.position() as usize]) {
                    visit(mapping);
                }
                line.set_position(0);
            }
        }
    }
    Ok(())
}
