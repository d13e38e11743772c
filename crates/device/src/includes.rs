//! The files on disk that a program may include, for the key of its entry in the cache.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use xxhash_rust::xxh3::xxh3_128;

/// The environment's lists of folders with headers.
pub const PATH_VARIABLES: [&str; 2] = ["CPATH", "CPLUS_INCLUDE_PATH"];

/// Every file that these texts include or ask about, whatever `#if` says. None, if a macro names
/// one, since that could be any.
pub fn named_in(texts: impl IntoIterator<Item = impl AsRef<str>>) -> Option<Vec<String>> {
    let mut names = Vec::new();
    for text in texts {
        let text = text.as_ref().replace("\r\n", "\n").replace("\\\n", "");
        for (at, word) in
            ["include", "import", "embed"].iter().flat_map(|it| text.match_indices(it))
        {
            let (before, rest) = (&text[..at], &text[at + word.len()..]);
            let rest = skip_comments(rest.strip_prefix("_next").unwrap_or(rest));
            let asks = before.ends_with("__has_") && rest.starts_with('(');
            let operand = if asks { skip_comments(&rest[1..]) } else { rest };
            let line = before.rsplit(['\n', '\r', '\u{feff}']).next().unwrap_or_default();
            let is_directive = skip_comments(line).strip_prefix('#').map(skip_comments) == Some("");
            match operand.strip_prefix(['"', '<']) {
                Some(name) => names.extend(name.split(['"', '>', '\n']).next().map(String::from)),
                None if (asks || is_directive) && is_macro(operand) => return None,
                None => {}
            }
        }
    }
    Some(names)
}

/// Whether a macro stands at the start of `operand`, and not the words of a comment.
fn is_macro(operand: &str) -> bool {
    let rest = operand.trim_start_matches(|it: char| it.is_alphanumeric() || it == '_');
    let next = skip_comments(rest).chars().next();
    rest.len() < operand.len() && matches!(next, None | Some('\n' | '\r' | '(' | ')' | '/'))
}

fn skip_comments(mut text: &str) -> &str {
    loop {
        text = text.trim_start_matches([' ', '\t']);
        match text.strip_prefix("/*").and_then(|comment| comment.split_once("*/")) {
            Some((_, rest)) => text = rest,
            None => return text,
        }
    }
}

/// A hash of each file that `names` could mean in `folders`, and of those that they name in turn.
pub fn files(names: Vec<String>, folders: &[PathBuf]) -> Option<BTreeMap<PathBuf, u128>> {
    let (mut files, mut asked, mut read) = (BTreeMap::new(), HashSet::new(), HashSet::new());
    let mut unread: Vec<_> = names.into_iter().map(|name| (None::<PathBuf>, name)).collect();
    while let Some((beside, name)) = unread.pop() {
        let absolute = Path::new(&name).is_absolute().then(|| PathBuf::from(&name));
        for path in beside.iter().chain(folders).map(|folder| folder.join(&name)).chain(absolute) {
            if !asked.insert(path.clone()) || !path.is_file() {
                continue;
            }
            let Ok(bytes) = std::fs::read(&path) else { continue };
            let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
            if read.insert((folder.clone(), path.file_name()?.to_owned())) {
                let names = named_in([String::from_utf8_lossy(&bytes)])?;
                unread.extend(names.into_iter().map(|name| (folder.clone(), name)));
            }
            files.insert(path, xxh3_128(&bytes));
        }
    }
    Some(files)
}
