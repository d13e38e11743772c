//! What lets a PE into a job on several machines, where no kernel vouches for its user and anyone
//! can guess the launcher's name for the job.
//!
//! PE 0 draws the job's token. It gives that to whoever asks, sealed with a key that only the user's
//! processes have. So the key never travels, an outsider who asks learns nothing, and one who has
//! taken PE 0's port is told nothing. The token is then shown on a new connection: by then PE 0 is
//! known to hold the port, so nobody who took it earlier can stand between the two.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use oxshmem_core::{Result, Settings, bail, error};

use crate::wire::{Sealed, Token, random_token};

/// The key file's name in the user's home.
const FILE: &str = ".oxshmem-key";
const SHORTEST: usize = 16;
const LONGEST: u64 = 4096;

/// What to do if two PEs' keys differ.
pub const CURE: &str = "all machines need the same ~/.oxshmem-key, so where they share no home, \
                        copy it from one to the rest or name a shared file in OXSHMEM_KEY_FILE";

#[derive(Clone)]
pub struct Key([u8; 32]);

impl Key {
    /// The key of the job called `job`. The launcher's `secret`, if it has one, replaces the file.
    pub fn of(job: &str, secret: Option<String>, settings: &Settings) -> Result<Self> {
        let secret = match (&settings.key_file, secret) {
            (Some(path), _) => read_or_create(path)?,
            (None, Some(secret)) => secret.into(),
            (None, None) => read_or_create(&std::env::home_dir().unwrap_or_default().join(FILE))?,
        };
        Ok(Self::from_secret(job, &secret))
    }

    pub fn from_secret(job: &str, secret: &[u8]) -> Self {
        Self(blake3::derive_key("oxshmem job key 1", &[job.as_bytes(), b"\0", secret].concat()))
    }

    fn hash(&self, purpose: u8, parts: &[Token]) -> blake3::Hash {
        blake3::Hasher::new_keyed(&self.0)
            .update(&[purpose])
            .update(parts.as_flattened())
            .finalize()
    }

    fn mask(&self, token: Token, challenge: Token, salt: Token) -> Token {
        let pad = self.hash(0, &[challenge, salt]);
        std::array::from_fn(|at| token[at] ^ pad.as_bytes()[at])
    }

    /// The answer to a caller's random `challenge`.
    pub fn seal(&self, token: Token, challenge: Token) -> Result<Sealed> {
        let salt = random_token()?;
        let masked = self.mask(token, challenge, salt);
        Ok(Sealed { salt, masked, tag: self.hash(1, &[challenge, salt, masked]).into() })
    }

    /// The token, if this key sealed it in answer to `challenge`.
    pub fn open(&self, Sealed { salt, masked, tag }: Sealed, challenge: Token) -> Option<Token> {
        // Hashes compare in constant time.
        let is_genuine = self.hash(1, &[challenge, salt, masked]) == tag;
        is_genuine.then(|| self.mask(masked, challenge, salt))
    }
}

fn read_or_create(path: &Path) -> Result<Vec<u8>> {
    let fresh = hex::encode([random_token()?, random_token()?].as_flattened());
    let read = || -> io::Result<_> {
        let file = match File::open(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                create(path, &fresh).and_then(|()| File::open(path))?
            }
            opened => opened?,
        };
        let mut bytes = Vec::new();
        (&file).take(LONGEST).read_to_end(&mut bytes)?;
        Ok((file.metadata()?, bytes.trim_ascii().to_vec()))
    };
    let (about, secret) = read().map_err(|cause| {
        error!(
            StartUp,
            "a job on several machines needs the key in {path:?}, which cannot be read or made: \
             {cause}; name a file of this user's in OXSHMEM_KEY_FILE"
        )
    })?;
    if about.uid() != nix::unistd::geteuid().as_raw() || about.mode() & 0o077 != 0 {
        bail!(
            StartUp,
            "the key in {path:?} is open to another user, who could join the job: it must be \
             this user's own, with `chmod 600`"
        );
    }
    if secret.len() < SHORTEST {
        bail!(StartUp, "the key in {path:?} has under {SHORTEST} bytes: remove it for a new one");
    }
    Ok(secret)
}

/// All ranks may try at once. The file appears whole, and the first one wins.
fn create(path: &Path, key: &str) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    writeln!(draft, "{key}")?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != ErrorKind::AlreadyExists => Err(lost.error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_opens_only_with_its_key_its_job_and_its_challenge() {
        let (key, token, challenge) = (Key::from_secret("job", b"secret"), [1; 16], [2; 16]);
        let sealed = || key.seal(token, challenge).unwrap();
        assert_eq!(key.open(sealed(), challenge), Some(token));
        assert!(sealed().masked != token && sealed().masked != sealed().masked);
        assert_eq!(key.open(sealed(), [3; 16]), None);
        assert_eq!(key.open(Sealed { masked: token, ..sealed() }, challenge), None);
        for other in [Key::from_secret("job", b"guess"), Key::from_secret("other", b"secret")] {
            assert_eq!(other.open(sealed(), challenge), None);
        }
    }
}
