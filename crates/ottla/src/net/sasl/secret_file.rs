//! Reading a token, or other credentials, from a file.

use crate::error::{Error, ErrorKind, Result};
use crate::runtime::blocking;
use crate::types::Secret;

/// The file may be in the middle of being replaced, so any failure is worth a retry.
pub(super) async fn read_file(path: &str) -> Result<Secret> {
    let unreadable =
        |why: &str| Error::new(ErrorKind::Connection, format!("cannot read {path}: {why}"));
    let owned_path = path.to_owned();
    let text = blocking(move || std::fs::read_to_string(owned_path)).await;
    let text = text.map_err(|error| unreadable(&error.to_string()))?;
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(unreadable("it is empty")),
        text => Ok(Secret::new(text)),
    }
}
