//! Avro and Protobuf through ottla and a Schema Registry, with no C.
//!
//! To ottla a value is bytes. `schema_registry_converter` makes and reads them in Confluent's wire
//! format: a zero, the schema's id in four bytes, and then the payload.

pub mod avro;
mod error;
pub mod protobuf;

use ottla::{BoxError, Consumer};
use schema_registry_converter::async_impl::schema_registry::SrSettings;
use schema_registry_converter::error::SRCError;

pub use error::{BadRecord, DecodeError};

/// The settings for the registry at `url`. `login` is a user and a password, or on Confluent Cloud
/// an API key and its secret. `http` holds any other settings, such as a private CA.
pub fn registry(
    url: &str,
    login: Option<(&str, &str)>,
    http: reqwest::ClientBuilder,
) -> Result<SrSettings, SRCError> {
    // reqwest takes its ciphers from the process's default provider, and panics if there is none.
    // This fails only if there already is one.
    let _ = rustls_graviola::default_provider().install_default();
    let mut settings = SrSettings::new_builder(url.to_owned());
    if let Some((user, password)) = login {
        settings.set_basic_authorization(user, Some(password));
    }
    settings.build_with(http)
}

/// Decodes the next record, passes the outcome to `handle`, and then acknowledges the record.
/// Returns false once the consumer has stopped.
///
/// If the registry fails, so does this, and the record stays unacknowledged. Nothing is known to be
/// wrong with it, and the group reads it again after a restart.
pub async fn handle_next<T>(
    consumer: &mut Consumer,
    decode: impl AsyncFnOnce(&[u8]) -> Result<T, DecodeError>,
    handle: impl FnOnce(Result<Option<T>, BadRecord>),
) -> Result<bool, BoxError> {
    let Some(message) = consumer.recv().await? else {
        return Ok(false);
    };
    let decoded = match message.value() {
        Some(bytes) => decode(bytes).await.map(Some),
        // A tombstone has no schema.
        None => Ok(None),
    };
    match decoded {
        Ok(value) => handle(Ok(value)),
        Err(DecodeError::Record(reason)) => handle(Err(BadRecord {
            topic: message.topic().to_owned(),
            partition: message.partition(),
            offset: message.offset(),
            reason,
        })),
        Err(error @ DecodeError::Registry(_)) => return Err(error.into()),
    }
    message.ack();
    Ok(true)
}
