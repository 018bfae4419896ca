//! Which schema each key and value is written with. A subject is looked up once, when it is first
//! needed, so all the records of a run have the same version.

use ottla::{Properties, Record};
use serde::de::IgnoredAny;

use super::catalog::Catalog;
use super::decoded::Part;
use super::error::Error;
use super::flags::{Choice, ProduceFlags};
use crate::failure::Failure;

pub(crate) struct Encoder {
    catalog: Catalog,
    key: Target,
    value: Target,
}

/// What the flags say about keys, or about values.
struct Target {
    schema: Choice,
    /// Whether a flag chose `schema`, which then overrides the ids in the input.
    is_explicit: bool,
    message: Option<String>,
}

/// What a line of `consume -r --json` says about the record that it was made from.
#[derive(Default)]
pub(crate) struct Origin {
    pub(crate) schema_id: Option<u32>,
    pub(crate) message: Option<String>,
}

impl Encoder {
    /// Gives `None` without `-r`.
    pub(crate) fn new(
        flags: &ProduceFlags,
        topic: &str,
        properties: &Properties,
    ) -> Result<Option<Self>, Failure> {
        let Some(url) = &flags.schema_registry else { return Ok(None) };
        let target = |part: Part, schema: &Option<Choice>, message: &Option<String>| Target {
            // Confluent's default, the TopicNameStrategy.
            schema: schema
                .clone()
                .unwrap_or(Choice::Subject(format!("{topic}-{}", part.name()), None)),
            is_explicit: schema.is_some(),
            message: message.clone(),
        };
        Ok(Some(Self {
            catalog: Catalog::open(url, properties)?,
            key: target(Part::Key, &flags.key_schema, &flags.key_message),
            value: target(Part::Value, &flags.value_schema, &flags.value_message),
        }))
    }

    /// How much of a line is a JSON object, array or string at its start. A key delimiter in there,
    /// as a colon usually is, does not end the key.
    pub(crate) fn leading_json(line: &[u8]) -> usize {
        let mut values = serde_json::Deserializer::from_slice(line).into_iter::<IgnoredAny>();
        match line.first() {
            Some(b'{' | b'[' | b'"') if matches!(values.next(), Some(Ok(_))) => {
                values.byte_offset()
            }
            _ => 0,
        }
    }

    /// Replaces the key and the value of a record, which are text from a line.
    pub(crate) fn encode_record<'a>(&mut self, record: Record<'a>) -> Result<Record<'a>, String> {
        // An empty key is how `consume -K` prints a null one.
        let key = self.encode_text(Part::Key, record.key_slice().filter(|key| !key.is_empty()))?;
        let value = self.encode_text(Part::Value, record.value_slice())?;
        Ok(record.optional_key(key).optional_value(value))
    }

    fn encode_text(&mut self, part: Part, text: Option<&[u8]>) -> Result<Option<Vec<u8>>, String> {
        let Some(text) = text else { return Ok(None) };
        let origin = Origin::default();
        let Some(id) = self.schema_id(part, &origin)? else { return Ok(Some(text.to_vec())) };
        match str::from_utf8(text.trim_ascii()) {
            // The second is how `consume -Z` prints it.
            Ok("null" | "NULL") => Ok(None),
            Ok(json) => self.encode(part, id, &origin, json).map(Some),
            Err(_) => Err(format!("the {} is not UTF-8, so it is not JSON", part.name())),
        }
    }

    /// Gives `None` if the part is written as plain bytes.
    pub(crate) fn schema_id(&mut self, part: Part, origin: &Origin) -> Result<Option<u32>, String> {
        let target = if part == Part::Key { &mut self.key } else { &mut self.value };
        if origin.schema_id.is_some() && !target.is_explicit {
            return Ok(origin.schema_id);
        }
        if let Choice::Subject(subject, version) = &target.schema {
            let may_be_plain = part == Part::Key && !target.is_explicit && target.message.is_none();
            target.schema = match self.catalog.id_of(subject, *version) {
                Ok(id) => Choice::Id(id),
                Err(Error::NotFound(_)) if may_be_plain => Choice::Plain,
                Err(error) => {
                    let part = part.name();
                    return Err(format!("{error}; --{part}-schema chooses the {part}'s schema"));
                }
            };
        }
        Ok(if let Choice::Id(id) = target.schema { Some(id) } else { None })
    }

    pub(crate) fn encode(
        &mut self,
        part: Part,
        id: u32,
        origin: &Origin,
        json: &str,
    ) -> Result<Vec<u8>, String> {
        let target = if part == Part::Key { &self.key } else { &self.value };
        let message = target.message.as_deref().or(origin.message.as_deref());
        let encoded = self.catalog.encode(id, message, json);
        encoded.map_err(|error| format!("cannot encode the {}: {error}", part.name()))
    }
}
