//! Splits preprocessed C++ into tokens, as far as rewriting needs.

/// The option with which a source is preprocessed. The headers then leave these marks in it.
pub const MARKING_OPTION: &str = "-DOXSHMEM_REWRITING";
pub const SHARED_MARK: &str = "__oxshmem_shared";
pub const DEVICE_MARK: &str = "__oxshmem_device";
pub const GLOBAL_MARK: &str = "__oxshmem_global";
/// It stands before a launch that was written as `hipLaunchKernelGGL`.
pub const MACRO_MARK: &str = "__oxshmem_macro";

/// A word, a number, a literal, or one character of punctuation.
#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a [u8],
    pub start: usize,
    /// Whether it is from one of oxshmem's headers.
    pub is_ours: bool,
    /// Whether it is from a system header.
    pub is_system: bool,
}

impl Token<'_> {
    pub fn is(self, text: &str) -> bool {
        self.text == text.as_bytes()
    }

    pub fn is_word(self) -> bool {
        is_letter(self.text[0]) && !self.text[0].is_ascii_digit()
    }

    pub fn end(self) -> usize {
        self.start + self.text.len()
    }
}

/// GCC writes a letter beyond ASCII as its code, after a backslash.
fn is_letter(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'\\' | 0x80..)
}

fn past(text: &[u8], from: usize, end: &[u8]) -> usize {
    let found = text[from..].windows(end.len()).position(|it| it == end);
    found.map_or(text.len(), |at| from + at + end.len())
}

/// The length of the token at the start of `text`.
fn length(text: &[u8]) -> usize {
    match text[0] {
        quote @ (b'"' | b'\'') => {
            let mut at = 1;
            while text.get(at).is_some_and(|&byte| byte != quote && byte != b'\n') {
                at += if text[at] == b'\\' { 2 } else { 1 };
            }
            text.len().min(at + 1)
        }
        b'0'..=b'9' => {
            text.iter().take_while(|&&it| is_letter(it) || it == b'\'' || it == b'.').count()
        }
        first if is_letter(first) => {
            let word = text.iter().take_while(|&&it| is_letter(it)).count();
            let is_raw = matches!(&text[..word], b"R" | b"LR" | b"uR" | b"UR" | b"u8R");
            if !is_raw || text.get(word) != Some(&b'"') {
                return word;
            }
            let body = past(text, word + 1, b"(");
            past(
                text,
                body,
                &[b")", text.get(word + 1..body - 1).unwrap_or_default(), b"\""].concat(),
            )
        }
        _ => 1,
    }
}

/// Leaves out spaces, comments, line markers and pragmas.
pub fn tokens(text: &[u8]) -> Vec<Token<'_>> {
    let (mut tokens, mut start) = (Vec::new(), 0);
    let (mut is_ours, mut is_system) = (false, false);
    let ours: Vec<_> = crate::headers().map(|(name, _)| name).collect();
    while let rest @ [first, ..] = &text[start..] {
        start += match rest {
            [b'#', ..] => {
                let line = &rest[..past(rest, 0, b"\n")];
                if let Some((_, file, flags)) = line_marker(line) {
                    is_ours = ours.iter().any(|name| file.ends_with(name));
                    is_system = flags.contains('3');
                }
                line.len()
            }
            [b'/', b'/', ..] => past(rest, 0, b"\n"),
            [b'/', b'*', ..] => past(rest, 2, b"*/"),
            _ if first.is_ascii_whitespace() => 1,
            _ => {
                let text = &rest[..length(rest)];
                tokens.push(Token { text, start, is_ours, is_system });
                text.len()
            }
        };
    }
    tokens
}

/// The number, file and flags of a line such as `# 10 "a.hpp" 1 3`.
fn line_marker(line: &[u8]) -> Option<(usize, &str, &str)> {
    let (number, rest) = str::from_utf8(line).ok()?.strip_prefix("# ")?.split_once(" \"")?;
    let (file, flags) = rest.rsplit_once('"')?;
    Some((number.parse().ok()?, file, flags))
}

/// The file and line of the byte at `at`, by the preprocessor's last line marker.
pub fn place(text: &[u8], at: usize) -> String {
    let marked = text[..at].rsplit(|&byte| byte == b'\n').enumerate().find_map(|(since, line)| {
        let (number, file, _) = line_marker(line)?;
        Some(format!("{file}:{}", number.saturating_add(since).saturating_sub(1)))
    });
    marked.unwrap_or_else(|| "the source".into())
}
