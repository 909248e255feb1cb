//! Keeps links that run at once from computing the same entry.
//!
//! A claim is an empty file beside the entries, which only one link can create. It is a lease, not a lock: a
//! thread of its holder keeps setting its time, and anyone takes over a claim whose time has stood still. So a
//! link that is killed or stopped, or whose machine is gone, holds the others up for a few seconds. Whatever
//! goes wrong with a claim, the worst outcome is that two links do the same work.

use crate::base::files::TEMPORARY_PREFIX;
use blake3::Hash;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::thread;
use std::time::{Duration, SystemTime};

const RENEWED_EVERY: Duration = Duration::from_millis(500);
const EXPIRES_AFTER: Duration = Duration::from_secs(4);

type Held = Mutex<Vec<PathBuf>>;

/// Those of one link.
pub struct Claims {
    held: Arc<Held>,
    renewer: Once,
}

/// Dropping it gives it up.
pub struct Claim<'a>(Option<(&'a Held, PathBuf)>);

impl Default for Claims {
    fn default() -> Self {
        Self { held: Arc::default(), renewer: Once::new() }
    }
}

impl Claims {
    /// `None` if someone else holds it.
    pub fn take(&self, folder: &Path, key: &Hash) -> Option<Claim<'_>> {
        let path = folder.join(format!("{TEMPORARY_PREFIX}claim-{key}"));
        match File::create_new(&path) {
            // A file server's clock may differ from those of the machines that compile.
            Ok(file) => _ = file.set_modified(SystemTime::now()),
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                return match has_expired(&path) {
                    // We can take it at the next try, unless another link is quicker.
                    Some(true) if fs::remove_file(&path).is_ok() => None,
                    Some(false) => None,
                    // It is another user's, or has just been given up.
                    Some(true) | None => Some(Claim::needless()),
                };
            }
            // Storing the entry will fail too, and report it.
            Err(_) => return Some(Claim::needless()),
        }
        lock(&self.held).push(path.clone());
        self.renewer.call_once(|| {
            let held = Arc::downgrade(&self.held);
            let _ = thread::Builder::new().spawn(move || keep_renewing(&held));
        });
        Some(Claim(Some((&self.held, path))))
    }
}

impl Claim<'_> {
    /// Leave to go ahead that tells other links nothing.
    pub fn needless() -> Self {
        Self(None)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if let Some((held, path)) = &self.0 {
            lock(held).retain(|other| other != path);
            let _ = fs::remove_file(path);
        }
    }
}

fn lock(held: &Held) -> MutexGuard<'_, Vec<PathBuf>> {
    held.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `None` if the claim cannot be read.
fn has_expired(path: &Path) -> Option<bool> {
    // NFS can answer a `stat` from what it saw a minute ago, but asks the server when a file is opened.
    let renewed = File::open(path).ok()?.metadata().ok()?.modified().ok()?;
    // A time in the future comes from a wrong clock, and must not make a claim last.
    let distance = renewed.elapsed().unwrap_or_else(|ahead| ahead.duration());
    Some(distance > EXPIRES_AFTER)
}

/// Returns when the link is over.
fn keep_renewing(held: &Weak<Held>) {
    loop {
        thread::sleep(RENEWED_EVERY);
        let Some(held) = held.upgrade() else { return };
        let paths = lock(&held).clone();
        for path in paths {
            let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_has_one_holder_until_it_is_dropped() {
        let folder = tempfile::tempdir().unwrap();
        let (first, second) = (Claims::default(), Claims::default());
        let key = blake3::hash(b"unit");
        let claim = first.take(folder.path(), &key);
        assert!(claim.is_some());
        assert!(second.take(folder.path(), &key).is_none());
        assert!(second.take(folder.path(), &blake3::hash(b"another")).is_some());
        drop(claim);
        assert!(second.take(folder.path(), &key).is_some());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_claim_from_the_past_or_the_future_is_taken_over() {
        let minute = Duration::from_secs(60);
        for time in [SystemTime::now() - minute, SystemTime::now() + minute] {
            let folder = tempfile::tempdir().unwrap();
            let key = blake3::hash(b"unit");
            let left = File::create(folder.path().join(format!("{TEMPORARY_PREFIX}claim-{key}"))).unwrap();
            left.set_modified(time).unwrap();
            let claims = Claims::default();
            let claim = claims.take(folder.path(), &key).or_else(|| claims.take(folder.path(), &key));
            assert!(claim.is_some_and(|claim| claim.0.is_some()));
        }
    }
}
