//! `@FILE`, in which build systems pass long command lines.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;

use crate::program::Result;

/// Of all the files of one command, counting a file each time that it is named.
const MAX_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 2000;

/// Puts the words of each `@FILE` in its place, also where one file names another.
pub fn expand(words: impl Iterator<Item = OsString>) -> Result<Vec<OsString>> {
    let (mut rest, mut done): (Vec<_>, _) = (words.collect(), Vec::new());
    let (mut room, mut files) = (MAX_BYTES, 0);
    rest.reverse();
    while let Some(word) = rest.pop() {
        let mut bytes = Vec::new();
        let read = |file| File::open(file)?.take(room + 1).read_to_end(&mut bytes);
        let Some(Ok(length)) = word.to_str().and_then(|it| it.strip_prefix('@')).map(read) else {
            done.push(word);
            continue;
        };
        let name = word.display();
        room = room.checked_sub(length as u64).ok_or_else(|| {
            format!("with {name}, the options are larger than 16 MiB: give a file of options")
        })?;
        files += 1;
        if files > MAX_FILES {
            Err(format!(
                "{name} follows {MAX_FILES} other files of options: does it name itself?"
            ))?;
        }
        let (text, _, is_not_unicode) = encoding_rs::UTF_8.decode(&bytes);
        if is_not_unicode {
            // The compiler reads it itself.
            done.push(word);
            continue;
        }
        let inner = shlex::split(&text.replace("\r\n", "\n").replace('\r', "\n"));
        let inner = inner.ok_or_else(|| format!("{name} has a quote that is not closed"))?;
        rest.extend(inner.into_iter().rev().map(Into::into));
    }
    Ok(done)
}
