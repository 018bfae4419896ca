//! Payments in Protobuf, through prost. A larger program would generate the types with prost-build
//! and protox.

use prost::Message;
use schema_registry_converter::async_impl::proto_raw::{ProtoRawDecoder, ProtoRawEncoder};
use schema_registry_converter::async_impl::schema_registry::SrSettings;
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::{
    SchemaType, SubjectNameStrategy, SuppliedSchema,
};

use crate::DecodeError;

pub const SCHEMA: &str = include_str!("../schemas/payment.proto");
const MESSAGE_NAME: &str = "shop.Payment";

#[derive(PartialEq, Message)]
pub struct Money {
    #[prost(string, tag = "1")]
    pub currency: String,
    #[prost(int64, tag = "2")]
    pub cents: i64,
}

#[derive(PartialEq, Message)]
pub struct Payment {
    #[prost(int64, tag = "1")]
    pub order_id: i64,
    #[prost(message, optional, tag = "2")]
    pub amount: Option<Money>,
}

/// Encodes and decodes the values of one topic. It keeps the schemas that it has seen.
pub struct PaymentCodec {
    encoder: ProtoRawEncoder,
    decoder: ProtoRawDecoder,
    subject: SubjectNameStrategy,
}

impl PaymentCodec {
    pub fn new(registry: &SrSettings, topic: &str) -> Self {
        let schema = SuppliedSchema::new(None, SchemaType::Protobuf, SCHEMA.to_owned());
        let is_key = false;
        Self {
            encoder: ProtoRawEncoder::new(registry.clone()),
            decoder: ProtoRawDecoder::new(registry.clone()),
            subject: SubjectNameStrategy::TopicNameStrategyWithSchema(topic.into(), is_key, schema),
        }
    }

    /// The first call registers the schema under the subject `TOPIC-value`.
    pub async fn encode(&self, payment: &Payment) -> Result<Vec<u8>, SRCError> {
        self.encoder.encode(&payment.encode_to_vec(), MESSAGE_NAME, self.subject.clone()).await
    }

    pub async fn decode(&self, bytes: &[u8]) -> Result<Payment, DecodeError> {
        let Some(raw) = self.decoder.decode(Some(bytes)).await? else {
            return Err(DecodeError::Record("it has no value".into()));
        };
        // A schema is a whole file, and the value says which of its messages it is. Protobuf skips
        // unknown fields, so another message could otherwise pass for a payment.
        if *raw.full_name != MESSAGE_NAME {
            let reason = format!("it is a {}, not a {MESSAGE_NAME}", raw.full_name);
            return Err(DecodeError::Record(reason.into()));
        }
        Payment::decode(raw.bytes.as_slice()).map_err(|error| DecodeError::Record(error.into()))
    }
}
