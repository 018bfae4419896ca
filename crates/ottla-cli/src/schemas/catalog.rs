//! Schemas by id, and Confluent's framing: a zero byte, the id in four big-endian bytes, and the data.

use std::collections::HashMap;
use std::rc::Rc;

use ottla::Properties;

use super::decoded::{Decoded, Dialect};
use super::error::Error;
use super::registry::{Registry, SchemaType, Source};
use super::{avro, json_schema, protobuf};
use crate::failure::Failure;

const MAGIC: u8 = 0;
/// The cache is emptied when it has this many ids, or the text of its schemas this many bytes.
const MAX_CACHED_IDS: usize = 10_000;
const MAX_CACHED_BYTES: usize = 64 << 20;

pub(super) struct Catalog {
    registry: Registry,
    /// It also remembers ids that are unknown or unusable, which may come with every record.
    cache: HashMap<u32, Result<Rc<Schema>, Error>>,
    cached_bytes: usize,
}

enum Schema {
    Avro(avro::Schema),
    Protobuf(protobuf::Schema),
    Json(json_schema::Schema),
}

impl Catalog {
    pub(super) fn open(url: &str, properties: &Properties) -> Result<Self, Failure> {
        let registry = Registry::new(url, properties).map_err(Failure::Usage)?;
        Ok(Self { registry, cache: HashMap::new(), cached_bytes: 0 })
    }

    pub(super) fn id_of(&mut self, subject: &str, version: Option<u32>) -> Result<u32, Error> {
        self.registry.id_of(subject, version)
    }

    pub(super) fn decode(&mut self, framed: &[u8], dialect: Dialect) -> Result<Decoded, Error> {
        let Some((&[MAGIC, id @ ..], data)) = framed.split_first_chunk::<5>() else {
            return Err(Error::Invalid(
                "it does not start with a zero byte and a schema's id, as Confluent's serializers write them"
                    .to_owned(),
            ));
        };
        let schema_id = u32::from_be_bytes(id);
        let decoded = match &*self.schema(schema_id)? {
            Schema::Avro(schema) => avro::decode(schema, data, dialect).map(|json| (json, None)),
            _ if dialect == Dialect::Kcat => {
                Err("it is not Avro; `ottla consume -r` reads the other types".to_owned())
            }
            Schema::Protobuf(schema) => schema.decode(data).map(|(json, name)| (json, Some(name))),
            Schema::Json(_) => json_schema::decode(data).map(|json| (json, None)),
        };
        let (json, message) = decoded.map_err(|why| mismatch(schema_id, &why))?;
        Ok(Decoded { json, schema_id, message })
    }

    pub(super) fn encode(
        &mut self,
        id: u32,
        message: Option<&str>,
        json: &str,
    ) -> Result<Vec<u8>, Error> {
        super::repeats::refuse_repeated_fields(json).map_err(|why| mismatch(id, &why))?;
        let mut out = vec![MAGIC];
        out.extend(id.to_be_bytes());
        let encoded = match &*self.schema(id)? {
            Schema::Protobuf(schema) => schema.encode(message, json, &mut out),
            _ if message.is_some() => Err("a message is named, but only Protobuf has them".into()),
            Schema::Avro(schema) => avro::encode(schema, json, &mut out),
            Schema::Json(schema) => schema.encode(json, &mut out),
        };
        encoded.map_err(|why| mismatch(id, &why))?;
        Ok(out)
    }

    fn schema(&mut self, id: u32) -> Result<Rc<Schema>, Error> {
        if let Some(known) = self.cache.get(&id) {
            return known.clone();
        }
        if self.cache.len() >= MAX_CACHED_IDS || self.cached_bytes >= MAX_CACHED_BYTES {
            self.cache.clear();
            self.cached_bytes = 0;
        }
        let schema = self.registry.source(id).and_then(|source| {
            self.cached_bytes += source.size();
            compile(source).map_err(|why| Error::Invalid(format!("schema {id} is unusable: {why}")))
        });
        if !matches!(schema, Err(Error::Registry(_))) {
            self.cache.insert(id, schema.clone());
        }
        schema
    }
}

fn compile(source: Source) -> Result<Rc<Schema>, String> {
    Ok(Rc::new(match source.schema_type {
        SchemaType::Avro => Schema::Avro(avro::Schema::parse(&source)?),
        SchemaType::Protobuf => Schema::Protobuf(protobuf::Schema::compile(source)?),
        SchemaType::Json => Schema::Json(json_schema::Schema::new(source)),
    }))
}

fn mismatch(id: u32, why: &str) -> Error {
    Error::Invalid(format!("with schema {id}, {why}"))
}
