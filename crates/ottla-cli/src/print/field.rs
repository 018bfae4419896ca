//! A key or a value on its way to a layout.

use crate::schemas::{Decoded, Error};

pub(super) enum Field<'a> {
    /// As it is in the record.
    Plain(Option<&'a [u8]>),
    Decoded(Decoded),
    /// Only kcat's JSON shows such a field.
    Failed(Error),
}

impl Field<'_> {
    #[inline]
    pub(super) fn text(&self) -> Option<&[u8]> {
        match self {
            Self::Plain(bytes) => *bytes,
            Self::Decoded(decoded) => Some(&decoded.json),
            Self::Failed(_) => None,
        }
    }

    pub(super) fn decoded(&self) -> Option<&Decoded> {
        if let Self::Decoded(decoded) = self { Some(decoded) } else { None }
    }
}
