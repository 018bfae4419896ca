//! The text files that flags name.

use std::fmt::Display;
use std::path::Path;

use encoding_rs::UTF_8;
use encoding_rs::mem::decode_latin1;

use crate::failure::{Failure, Result};

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|error| unusable(path, error))?;
    Ok(decode(&bytes))
}

pub(crate) fn decode(bytes: &[u8]) -> String {
    // A byte-order mark, as in the UTF-16 that PowerShell saves, overrides UTF-8.
    let text = match UTF_8.decode(bytes) {
        // Java's own encoding for settings is Latin-1, which has no such mark.
        (_, encoding, true) if encoding == UTF_8 => decode_latin1(bytes),
        (text, ..) => text,
    };
    text.into_owned()
}

pub(crate) fn unusable(path: &Path, why: impl Display) -> Failure {
    Failure::Usage(format!("cannot use {}: {why}", path.display()))
}
