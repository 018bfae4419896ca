//! Which keys and values are shown as JSON.

use ottla::Properties;

use super::catalog::Catalog;
use super::decoded::{Decoded, Dialect, Part};
use super::error::Error;
use crate::failure::Failure;

pub(crate) struct Decoder {
    catalog: Catalog,
    dialect: Dialect,
    parts: Vec<Part>,
}

impl Decoder {
    /// It decodes only `parts`, and makes no request until it meets a schema's id.
    pub(crate) fn new(
        url: &str,
        properties: &Properties,
        dialect: Dialect,
        parts: Vec<Part>,
    ) -> Result<Self, Failure> {
        Ok(Self { catalog: Catalog::open(url, properties)?, dialect, parts })
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.dialect
    }

    pub(crate) fn decodes(&self, part: Part) -> bool {
        self.parts.contains(&part)
    }

    /// Gives `None` for a key that has no schema. A value must have one, and for kcat so must a key.
    pub(crate) fn decode(&mut self, part: Part, bytes: &[u8]) -> Result<Option<Decoded>, Error> {
        if part == Part::Value || self.dialect == Dialect::Kcat {
            return self.catalog.decode(bytes, self.dialect).map(Some);
        }
        // The registry's ids start at 1.
        if !matches!(bytes, [0, a, b, c, d, ..] if [*a, *b, *c, *d] != [0; 4]) {
            return Ok(None);
        }
        // Binary keys may start with a zero byte by chance, and Java's longs nearly always do.
        match self.catalog.decode(bytes, self.dialect) {
            Err(Error::NotFound(_)) => Ok(None),
            Err(Error::Invalid(_)) if bytes.len() == size_of::<i64>() => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}
