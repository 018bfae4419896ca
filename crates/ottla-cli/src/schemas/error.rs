//! Why a key or a value was not converted.

use std::fmt;

#[derive(Debug, Clone)]
pub(crate) enum Error {
    /// The registry cannot be used. That says nothing about the record.
    Registry(String),
    /// The registry has no such id, subject or version.
    NotFound(String),
    /// The data does not fit its schema, or the schema is unusable.
    Invalid(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Registry(why) | Self::NotFound(why) | Self::Invalid(why)) = self;
        f.write_str(why)
    }
}

/// Each text is one line of input, so only its column is worth naming.
pub(crate) fn describe_json(error: serde_json::Error) -> String {
    let text = error.to_string();
    let what = text.rsplit_once(" at line ").map_or(&text[..], |(what, _)| what);
    if error.is_data() {
        what.to_owned()
    } else {
        format!("it is not JSON: {what} at column {}", error.column())
    }
}
