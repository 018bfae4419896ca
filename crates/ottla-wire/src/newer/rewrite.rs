//! Rewriting a message between a newer version and the one before it, by a layout of its fields.

use std::collections::BTreeMap;

use bytes::Bytes;
use uuid::Uuid;

use crate::reader::Reader;
use crate::{WireError, varint};

/// A field in the flexible encoding (KIP-482), or a run of fixed ones.
pub(super) enum Field {
    Fixed(usize),
    Text,
    /// An array of numbers of this size.
    Items(usize),
    /// An array of structures with these fields.
    Array(&'static [Field]),
    Struct(&'static [Field]),
    /// An id in the newer version, and a name in the one before.
    Topic,
    New(&'static Added),
}

/// A field that only the newer version has.
#[derive(Debug)]
pub struct Added {
    /// Far above any tag of Kafka's. No structure has two added fields with the same one.
    pub(super) tag: u16,
    /// `None` for a string.
    pub(super) len: Option<usize>,
    /// What is sent unless it is set.
    pub(super) default: &'static [u8],
}

type Tags = BTreeMap<i32, Bytes>;

impl Added {
    /// The bytes of a number or a flag, if the message's version had the field.
    pub fn get<const N: usize>(&self, tags: &Tags) -> Option<[u8; N]> {
        tags.get(&self.tag.into())?[..].try_into().ok()
    }

    /// A string, if the message's version had the field and it was not null.
    pub fn text(&self, tags: &Tags) -> Option<String> {
        let mut reader = Reader(tags.get(&self.tag.into())?);
        let is_null = reader.unsigned_varint().ok()? == 0;
        (!is_null).then(|| String::from_utf8_lossy(reader.0).into_owned())
    }

    /// Gives a number or a flag its value, in a message that will be sent in the newer version.
    pub fn set(&self, tags: &mut Tags, value: &[u8]) {
        debug_assert_eq!(self.len, Some(value.len()));
        tags.insert(self.tag.into(), Bytes::copy_from_slice(value));
    }
}

/// Every step takes at least a byte of the input, so no count can make it loop for long.
pub(super) struct Rewrite<'a> {
    pub(super) input: Reader<'a>,
    pub(super) out: &'a mut Vec<u8>,
    pub(super) to_newer: bool,
}

/// An added field, on its way to or from the tagged fields of its structure.
struct Moved<'a> {
    tag: u32,
    /// Its place in the output, if that is the newer version.
    at: usize,
    value: &'a [u8],
}

impl<'a> Rewrite<'a> {
    pub(super) fn structure(&mut self, fields: &[Field]) -> Result<(), WireError> {
        let mut moved = Vec::new();
        for field in fields {
            match field {
                Field::Fixed(len) => self.copy(*len)?,
                Field::Text => self.copy_items(1)?,
                Field::Items(size) => self.copy_items(*size)?,
                Field::Array(fields) => {
                    for _ in 1..self.copy_varint()? {
                        self.structure(fields)?;
                    }
                }
                Field::Struct(fields) => self.structure(fields)?,
                Field::Topic => self.topic()?,
                Field::New(added) => {
                    let value = if self.to_newer { added.default } else { self.take_added(added)? };
                    moved.push(Moved { tag: added.tag.into(), at: self.out.len(), value });
                }
            }
        }
        self.tagged_fields(moved)
    }

    fn tagged_fields(&mut self, mut moved: Vec<Moved<'a>>) -> Result<(), WireError> {
        let mut tagged = Vec::new();
        for _ in 0..self.input.unsigned_varint()? {
            let tag = self.input.unsigned_varint()?;
            let len = self.input.unsigned_varint()?;
            let value = self.input.take(len as usize)?;
            match moved.iter_mut().find(|field| field.tag == tag) {
                Some(field) if self.to_newer => field.value = value,
                // A peer's own field with that tag must not pass for the added one.
                Some(_) => {}
                None => tagged.push((tag, value)),
            }
        }
        if self.to_newer {
            for Moved { at, value, .. } in moved.into_iter().rev() {
                self.out.splice(at..at, value.iter().copied());
            }
        } else {
            tagged.extend(moved.into_iter().map(|field| (field.tag, field.value)));
        }
        varint::write(self.out, tagged.len() as u64);
        for (tag, value) in tagged {
            varint::write(self.out, tag.into());
            varint::write(self.out, value.len() as u64);
            self.out.extend_from_slice(value);
        }
        Ok(())
    }

    fn take_added(&mut self, added: &Added) -> Result<&'a [u8], WireError> {
        if let Some(len) = added.len {
            return self.input.take(len);
        }
        let mut text = self.input.clone();
        let len = text.unsigned_varint()?.saturating_sub(1);
        text.take(len as usize)?;
        self.input.take(self.input.0.len() - text.0.len())
    }

    fn topic(&mut self) -> Result<(), WireError> {
        if self.to_newer {
            let len = self.input.unsigned_varint()?.saturating_sub(1);
            let id = Uuid::try_parse_ascii(self.input.take(len as usize)?)
                .map_err(|_| WireError::Malformed("a topic is not given by its id"))?;
            self.out.extend_from_slice(id.as_bytes());
        } else {
            let text = Uuid::from_bytes(self.input.array()?).to_string();
            varint::write(self.out, text.len() as u64 + 1);
            self.out.extend_from_slice(text.as_bytes());
        }
        Ok(())
    }

    /// A count is written as one more than it is, so that 0 can stand for null.
    fn copy_items(&mut self, size: usize) -> Result<(), WireError> {
        let count = self.copy_varint()?.saturating_sub(1);
        self.copy(count.saturating_mul(size))
    }

    fn copy_varint(&mut self) -> Result<usize, WireError> {
        let value = self.input.unsigned_varint()?;
        varint::write(self.out, value.into());
        Ok(value as usize)
    }

    fn copy(&mut self, len: usize) -> Result<(), WireError> {
        self.out.extend_from_slice(self.input.take(len)?);
        Ok(())
    }
}
