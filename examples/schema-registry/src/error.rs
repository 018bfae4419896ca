//! Tells a bad record, which a consumer can pass over, from a failing registry, which makes every
//! record look bad.

use std::error::Error;

use ottla::BoxError;
use schema_registry_converter::error::SRCError;
use schema_registry_converter::schema_registry_common::RawError;

/// The registry's error code for an id that no schema has.
const SCHEMA_NOT_FOUND: u32 = 40403;

/// Why a value was not decoded.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// The bytes are not what this topic should hold.
    #[error(transparent)]
    Record(BoxError),
    /// The registry cannot be reached, or has refused the request.
    #[error("cannot get a schema from the registry: {0}")]
    Registry(SRCError),
}

impl From<SRCError> for DecodeError {
    fn from(error: SRCError) -> Self {
        // `retriable` does not tell the two apart: it is false for a refused login and for HTTP 500.
        let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
        let registry_failed = causes.any(|cause| match cause.downcast_ref::<RawError>() {
            Some(response) => response.error_code != SCHEMA_NOT_FOUND,
            None => cause.is::<reqwest::Error>(),
        });
        if registry_failed { Self::Registry(error) } else { Self::Record(error.into()) }
    }
}

/// A record that does not decode, and where to find it.
#[derive(Debug, thiserror::Error)]
#[error("cannot decode the record of {topic} at partition {partition}, offset {offset}: {reason}")]
pub struct BadRecord {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub reason: BoxError,
}
