//! The bytes of keys, values and headers, borrowed or owned.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use bytes::Bytes;

/// A key, a value or part of a header. It converts from strings, slices, vectors and [`Bytes`],
/// borrowed or owned, without copying.
#[derive(Clone)]
pub struct Payload<'a>(Repr<'a>);

#[derive(Clone)]
enum Repr<'a> {
    Borrowed(&'a [u8]),
    Vec(Vec<u8>),
    Shared(Bytes),
}

impl Payload<'_> {
    /// Its bytes, if it was given as [`Bytes`].
    #[inline]
    pub(crate) fn as_shared(&self) -> Option<&Bytes> {
        match &self.0 {
            Repr::Shared(bytes) => Some(bytes),
            Repr::Borrowed(_) | Repr::Vec(_) => None,
        }
    }
}

impl Deref for Payload<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Repr::Borrowed(bytes) => bytes,
            Repr::Vec(bytes) => bytes,
            Repr::Shared(bytes) => bytes,
        }
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Payload<'a> {
    #[inline]
    fn from(bytes: &'a T) -> Self {
        Self(Repr::Borrowed(bytes.as_ref()))
    }
}

impl From<Vec<u8>> for Payload<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Repr::Vec(bytes))
    }
}

impl From<String> for Payload<'_> {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl From<Bytes> for Payload<'_> {
    fn from(bytes: Bytes) -> Self {
        Self(Repr::Shared(bytes))
    }
}

impl PartialEq for Payload<'_> {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Payload<'_> {}

impl fmt::Debug for Payload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "b\"{}\"", self.escape_ascii())
    }
}

/// One header of a record. A record's headers keep their order, and names may repeat.
#[derive(Debug, Clone, PartialEq, Eq)]
#[doc(alias = "RecordHeader", alias = "OwnedHeaders")]
pub struct Header<'a> {
    name: Payload<'a>,
    value: Option<Payload<'a>>,
}

impl<'a> Header<'a> {
    /// A header with a value.
    pub fn new(name: impl Into<Payload<'a>>, value: impl Into<Payload<'a>>) -> Self {
        Self { name: name.into(), value: Some(value.into()) }
    }

    /// A header whose value is null, which is not the same as empty.
    pub fn null(name: impl Into<Payload<'a>>) -> Self {
        Self { name: name.into(), value: None }
    }

    /// The name. Kafka means it to be UTF-8; where it is not, bad bytes show as U+FFFD.
    pub fn name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.name)
    }

    /// The name, exactly as it is on the wire.
    pub fn name_bytes(&self) -> &[u8] {
        &self.name
    }

    /// The value, or `None` for null.
    pub fn value(&self) -> Option<&[u8]> {
        self.value.as_deref()
    }
}
