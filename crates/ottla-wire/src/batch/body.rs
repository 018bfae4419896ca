//! A batch's body in pieces, so that large values can reach the socket without being copied.

use std::sync::Arc;

use bytes::Bytes;

/// A value that belongs in a body, and was left out of its encoded bytes.
#[derive(Debug, Clone)]
pub struct SharedValue {
    /// The place in the encoded bytes in front of which it belongs.
    pub at: usize,
    /// The value.
    pub value: Bytes,
}

/// The records of a batch, as they go on the wire. Cloning it is cheap.
#[derive(Debug, Clone, Default)]
pub struct Body {
    encoded: Bytes,
    /// In the order of their places.
    values: Option<Arc<[SharedValue]>>,
    len: usize,
}

impl Body {
    /// `values` must be in the order of their places.
    pub fn new(encoded: Bytes, values: Vec<SharedValue>) -> Self {
        let len = encoded.len() + values.iter().map(|shared| shared.value.len()).sum::<usize>();
        Self { encoded, values: (!values.is_empty()).then(|| values.into()), len }
    }

    /// Its length on the wire.
    #[expect(clippy::len_without_is_empty, reason = "a batch that is sent has a record")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Its bytes, in order.
    pub fn pieces(&self) -> impl Iterator<Item = Bytes> {
        let values = self.values.as_deref().unwrap_or_default();
        let rest = self.encoded.slice(values.last().map_or(0, |last| last.at)..);
        let mut from = 0;
        let up_to_each_value = values.iter().flat_map(move |shared| {
            let before = self.encoded.slice(std::mem::replace(&mut from, shared.at)..shared.at);
            [before, shared.value.clone()]
        });
        up_to_each_value.chain([rest])
    }

    /// Its bytes in one piece, which takes a copy only if it has several.
    pub fn joined(&self) -> Bytes {
        match self.values {
            None => self.encoded.clone(),
            Some(_) => Vec::from_iter(self.pieces()).concat().into(),
        }
    }
}

impl From<Bytes> for Body {
    fn from(encoded: Bytes) -> Self {
        Self::new(encoded, Vec::new())
    }
}

impl From<Vec<u8>> for Body {
    fn from(encoded: Vec<u8>) -> Self {
        Bytes::from(encoded).into()
    }
}
