//! A key or a value as JSON.

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Key,
    Value,
}

impl Part {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Value => "value",
        }
    }
}

/// Whose JSON is written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    /// What `produce -r` reads.
    Ottla,
    /// What Avro's C library writes for kcat, which knows no other type of schema.
    Kcat,
}

pub(crate) struct Decoded {
    /// It has no line break and no tab.
    pub(crate) json: Vec<u8>,
    pub(crate) schema_id: u32,
    /// The full name of the Protobuf message, since one schema may have several.
    pub(crate) message: Option<String>,
}
