//! A cursor over bytes that fails instead of panicking.

use crate::WireError;

const CUT_SHORT: WireError = WireError::Malformed("a field runs past the end of its data");

#[derive(Debug, Clone)]
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Result<&'a [u8], WireError> {
        let Some((taken, rest)) = self.0.split_at_checked(len) else { return Err(CUT_SHORT) };
        self.0 = rest;
        Ok(taken)
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], WireError> {
        let Some((taken, rest)) = self.0.split_first_chunk() else { return Err(CUT_SHORT) };
        self.0 = rest;
        Ok(*taken)
    }

    pub(crate) fn i16(&mut self) -> Result<i16, WireError> {
        self.array().map(i16::from_be_bytes)
    }

    pub(crate) fn i32(&mut self) -> Result<i32, WireError> {
        self.array().map(i32::from_be_bytes)
    }

    pub(crate) fn i64(&mut self) -> Result<i64, WireError> {
        self.array().map(i64::from_be_bytes)
    }

    /// Passes over the tagged fields that end a structure.
    pub(crate) fn skip_tags(&mut self) -> Result<(), WireError> {
        for _ in 0..self.unsigned_varint()? {
            self.unsigned_varint()?;
            let len = self.unsigned_varint()?;
            self.take(len as usize)?;
        }
        Ok(())
    }

    /// An unsigned 32-bit varint. Longer encodings are refused, because `kafka-protocol` stops
    /// after five bytes and the guard has to agree with it on where the next field starts.
    pub(crate) fn unsigned_varint(&mut self) -> Result<u32, WireError> {
        let before = self.0.len();
        let value = crate::varint::read(&mut self.0).filter(|_| before - self.0.len() <= 5);
        value
            .and_then(|value| u32::try_from(value).ok())
            .ok_or(WireError::Malformed("a varint is cut short or too long"))
    }
}
