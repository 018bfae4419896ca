//! An offset store in one local file.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::sync::Mutex;

use super::{OffsetStore, StoreContext, StoredOffsets, format};
use crate::error::{Error, ErrorKind, Result, UserFuture};
use crate::runtime::blocking;
use crate::types::{Gather, TopicPartition, check_topic_name};

/// Keeps offsets in a file. Each save writes a new file, syncs it and renames it over the old one,
/// so a crash at any moment leaves one whole version or the other.
///
/// Only one store can have a path open at a time, which it marks by locking `PATH.lock`. Its
/// clones share it, so it suits a group only if all members are in one process.
///
/// ```no_run
/// # fn example(client: ottla::Client) -> ottla::Result<()> {
/// let store = ottla::FileOffsetStore::open("orders.offsets")?;
/// let consumer = client.consumer().offset_store(store).subscribe(["orders"])?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct FileOffsetStore(Arc<Mutex<Opened>>);

#[derive(Debug)]
struct Opened {
    path: PathBuf,
    offsets: StoredOffsets,
    _lock: File,
}

impl FileOffsetStore {
    /// Reads the file, or creates it if there is none. This blocks while it does.
    ///
    /// # Errors
    ///
    /// With [`ErrorKind::OffsetStore`] if the file is damaged, is of a later format, is in use, or
    /// cannot be read or created. A file that is there is left as it is.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let given = path.as_ref();
        let fault = |what: &str| {
            Error::new(
                ErrorKind::OffsetStore,
                format!("the offset file {} {what}", given.display()),
            )
        };
        let failed = |error: io::Error| fault("cannot be opened").caused_by(error);
        // A rename would replace a symbolic link, and not the file behind it.
        let path =
            fs::canonicalize(given).or_else(|_| std::path::absolute(given)).map_err(failed)?;
        if path.is_dir() {
            return Err(fault("is a directory"));
        }
        let lock = File::create(beside(&path, ".lock")).map_err(failed)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => fault("is in use by another store or process"),
            TryLockError::Error(error) => failed(error),
        })?;
        let offsets = match fs::read(&path) {
            Ok(bytes) => format::read(&bytes).map_err(|what| {
                fault(&format!("{what}; restore it, or remove it to start without offsets"))
            })?,
            // A link that leads nowhere may stand for a volume that is not mounted.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => {
                replace(&path, &StoredOffsets::new()).map_err(failed)?;
                StoredOffsets::new()
            }
            Err(error) => return Err(failed(error)),
        };
        Ok(Self(Arc::new(Mutex::new(Opened { path, offsets, _lock: lock }))))
    }
}

impl OffsetStore for FileOffsetStore {
    fn load<'a>(
        &'a self,
        partitions: &'a [TopicPartition],
        _: &'a StoreContext,
    ) -> UserFuture<'a, StoredOffsets> {
        Box::pin(async move {
            let offsets = &self.0.lock().await.offsets;
            let found = partitions.iter().filter_map(|name| offsets.get_key_value(name));
            Ok(found.map(|(name, stored)| (name.clone(), stored.clone())).gather())
        })
    }

    fn peek<'a>(
        &'a self,
        partitions: &'a [TopicPartition],
        context: &'a StoreContext,
    ) -> UserFuture<'a, StoredOffsets> {
        self.load(partitions, context)
    }

    fn save<'a>(&'a self, offsets: &'a StoredOffsets, _: &'a StoreContext) -> UserFuture<'a, ()> {
        Box::pin(async move {
            offsets.keys().try_for_each(|name| check_topic_name(name.topic()))?;
            // The guard goes with the write, so one that is given up on cannot follow a later one.
            let mut opened = self.0.clone().lock_owned().await;
            let mut all = opened.offsets.clone();
            all.extend(offsets.clone());
            let path = opened.path.clone();
            let written =
                blocking(move || replace(&opened.path, &all).map(|()| opened.offsets = all));
            written
                .await
                .map_err(|error| format!("cannot write {}: {error}", path.display()).into())
        })
    }
}

fn replace(path: &Path, offsets: &StoredOffsets) -> io::Result<()> {
    let draft = beside(path, ".tmp");
    let mut file = File::create(&draft)?;
    if let Ok(old) = fs::metadata(path) {
        file.set_permissions(old.permissions())?;
    }
    file.write_all(format::write(offsets).as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    // The rename lasts only once its directory is synced. Windows cannot open one.
    path.parent().filter(|_| cfg!(unix)).map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consumer::StoredOffset;

    fn offsets(entries: &[(i32, i64)]) -> StoredOffsets {
        entries.iter().map(|&(index, at)| (("t", index).into(), StoredOffset::new(at))).collect()
    }

    fn broker_error(path: &Path) -> String {
        FileOffsetStore::open(path).unwrap_err().to_string()
    }

    #[tokio::test]
    async fn saves_add_up_and_outlast_the_store() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("offsets");
        let store = FileOffsetStore::open(&path).unwrap();
        store.save(&offsets(&[(0, 1), (1, 2)]), &StoreContext::default()).await.unwrap();
        store.save(&offsets(&[(1, 5)]), &StoreContext::default()).await.unwrap();
        assert!(broker_error(&path).contains("is in use"));
        drop(store);
        fs::write(beside(&path, ".tmp"), "half a wri").unwrap();
        let store = FileOffsetStore::open(&path).unwrap();
        let asked = [0, 1, 2].map(|index| ("t", index).into());
        assert_eq!(
            store.load(&asked, &StoreContext::default()).await.unwrap(),
            offsets(&[(0, 1), (1, 5)])
        );
    }

    #[test]
    fn a_file_that_cannot_be_used_is_named_and_left_alone() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("offsets");
        for (content, why) in [("", "is empty"), ("ottla-offsets 1\nt 0 5 -1 \n", "checksum")] {
            fs::write(&path, content).unwrap();
            let error = broker_error(&path);
            assert!(error.contains(why) && error.contains(path.to_str().unwrap()), "{error}");
            assert_eq!(fs::read_to_string(&path).unwrap(), content);
        }
        assert!(broker_error(directory.path()).contains("is a directory"));
        assert!(
            broker_error(&directory.path().join("missing/offsets")).contains("cannot be opened")
        );
    }
}
