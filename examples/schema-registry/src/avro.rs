//! Orders in Avro, through serde.

use schema_registry_converter::async_impl::avro::{AvroDecoder, AvroEncoder};
use schema_registry_converter::async_impl::schema_registry::SrSettings;
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::{
    SchemaType, SubjectNameStrategy, SuppliedSchema,
};
use serde::{Deserialize, Serialize};

use crate::DecodeError;

pub const SCHEMA: &str = include_str!("../schemas/order.avsc");

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub id: i64,
    pub customer: String,
    pub items: Vec<String>,
    pub note: Option<String>,
}

/// Encodes and decodes the values of one topic. It keeps the schemas that it has seen.
pub struct OrderCodec {
    encoder: AvroEncoder,
    decoder: AvroDecoder,
    subject: SubjectNameStrategy,
}

impl OrderCodec {
    pub fn new(registry: &SrSettings, topic: &str) -> Self {
        let schema = SuppliedSchema::new(None, SchemaType::Avro, SCHEMA.to_owned());
        let is_key = false;
        Self {
            encoder: AvroEncoder::new(registry.clone()),
            decoder: AvroDecoder::new(registry.clone()),
            subject: SubjectNameStrategy::TopicNameStrategyWithSchema(topic.into(), is_key, schema),
        }
    }

    /// The first call registers the schema under the subject `TOPIC-value`.
    pub async fn encode(&self, order: &Order) -> Result<Vec<u8>, SRCError> {
        self.encoder.encode_struct(order, &self.subject).await
    }

    /// Reads with the writer's schema, and then matches its fields to those of `Order` by name.
    pub async fn decode(&self, bytes: &[u8]) -> Result<Order, DecodeError> {
        let decoded = self.decoder.decode(Some(bytes)).await?;
        apache_avro::from_value(&decoded.value).map_err(|error| DecodeError::Record(error.into()))
    }
}
