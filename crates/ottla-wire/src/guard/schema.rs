//! The terms in which the guard's table describes a message.

/// The layout of a message, or of a structure inside one.
#[derive(Debug)]
pub struct Schema {
    /// The size of the decoded structure.
    pub size: usize,
    /// The first version with compact lengths and tagged fields (KIP-482).
    pub flexible_from: i16,
    /// The fields, in wire order.
    pub fields: &'static [Field],
    /// The tagged fields that the decoder knows, by tag.
    pub tagged: &'static [(u32, Field)],
}

/// One field of a structure.
#[derive(Debug)]
pub struct Field {
    /// The first version that has it.
    pub from: i16,
    /// The last version that has it.
    pub to: i16,
    /// Its encoding.
    pub kind: Kind,
}

impl Field {
    /// Whether `version` has this field.
    pub fn is_in(&self, version: i16) -> bool {
        (self.from..=self.to).contains(&version)
    }
}

/// How a value is encoded.
#[derive(Debug)]
pub enum Kind {
    /// A number, boolean or UUID of so many bytes.
    Fixed(usize),
    /// A string, perhaps null.
    String,
    /// A run of bytes, perhaps null.
    Bytes,
    /// An array, perhaps null.
    Array(&'static Kind),
    /// A nested structure.
    Struct(&'static Schema),
    /// A nested structure, perhaps null.
    Optional(&'static Schema),
}

impl Kind {
    pub(super) fn size_in_memory(&self) -> usize {
        match self {
            Self::Fixed(len) => *len,
            Self::String | Self::Bytes => size_of::<bytes::Bytes>(),
            Self::Array(_) => size_of::<Vec<u8>>(),
            Self::Struct(schema) | Self::Optional(schema) => schema.size,
        }
    }
}
