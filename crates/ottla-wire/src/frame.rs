//! Frames: a length, a header and a message.

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::protocol::HeaderVersion;

use crate::WireError;
use crate::api::Request;
use crate::newer::{self, Direction};
use crate::reader::Reader;

/// What precedes the body of a request.
#[derive(Debug, Clone, Copy)]
pub struct RequestHead<'a> {
    /// The version of the API.
    pub version: i16,
    /// The number that the response will repeat.
    pub correlation_id: i32,
    /// The client's name, of at most `i16::MAX` bytes.
    pub client_id: &'a str,
}

impl RequestHead<'_> {
    /// Starts a frame, with its length left blank.
    pub(crate) fn begin<R: Request>(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(256);
        out.put_i32(0);
        out.put_i16(R::KEY as i16);
        out.put_i16(self.version);
        out.put_i32(self.correlation_id);
        // The client id keeps its classic encoding even in flexible versions (KIP-482).
        out.put_i16(self.client_id.len() as i16);
        out.put_slice(self.client_id.as_bytes());
        if R::header_version(self.version) >= 2 {
            out.put_u8(0);
        }
        out
    }
}

/// Fills in the length of a frame that has `elsewhere` more bytes in other buffers.
pub(crate) fn finish(mut out: Vec<u8>, elsewhere: usize) -> Result<Bytes, WireError> {
    let len = i32::try_from(out.len() - 4 + elsewhere).map_err(|_| WireError::TooLarge {
        what: "a frame",
        limit: i32::MAX as usize,
        origin: "the protocol's",
    })?;
    out[..4].copy_from_slice(&len.to_be_bytes());
    Ok(out.into())
}

/// Encodes a whole request frame.
pub fn encode_request<R: Request>(head: RequestHead<'_>, request: &R) -> Result<Bytes, WireError> {
    let mut out = head.begin::<R>();
    newer::encode((R::KEY, Direction::Request, head.version), request, &mut out)?;
    finish(out, 0)
}

/// Checks the four bytes that open a frame, and gives the length of the rest.
pub fn length(prefix: [u8; 4], limit: usize) -> Result<usize, WireError> {
    let len = u32::from_be_bytes(prefix) as usize;
    match prefix {
        _ if len < 4 => Err(WireError::Malformed("a frame is too short to hold a header")),
        _ if len <= limit => Ok(len),
        [0x15 | 0x16, 3, 0..=4, _] => Err(WireError::ForeignProtocol(
            "the peer answered in TLS, but this client connects in plain text; set security.protocol to SSL or SASL_SSL",
        )),
        [b'H', b'T', b'T', b'P'] => Err(WireError::ForeignProtocol(
            "the peer answered in HTTP, so it is not a Kafka broker; check the port",
        )),
        [b' '..=b'~', b' '..=b'~', b' '..=b'~', b' '..=b'~'] => Err(WireError::ForeignProtocol(
            "the peer answered in text, so it is not a Kafka broker; check the port",
        )),
        _ => Err(WireError::TooLarge {
            what: "a response",
            limit,
            origin: "receive.message.max.bytes",
        }),
    }
}

/// The correlation id of a response frame (less its length).
pub fn correlation_id(frame: &[u8]) -> Result<i32, WireError> {
    Reader(frame).i32()
}

/// Strips the header from a response frame (less its length).
pub fn response_body<R: Request>(mut frame: Bytes, version: i16) -> Result<Bytes, WireError> {
    let mut reader = Reader(&frame);
    reader.i32()?;
    if R::Response::header_version(version) >= 1 {
        reader.skip_tags()?;
    }
    frame.advance(frame.len() - reader.0.len());
    Ok(frame)
}

/// Decodes what [`response_body`] gave, if that takes no more heap than `cap`.
pub fn decode_response<R: Request>(
    body: Bytes,
    version: i16,
    cap: usize,
) -> Result<R::Response, WireError> {
    newer::decode((R::KEY, Direction::Response, version), body, cap)
}

#[cfg(feature = "broker")]
pub use broker::{Incoming, encode_response};

#[cfg(feature = "broker")]
mod broker {
    pub(super) use kafka_protocol::protocol::Encodable;

    use super::*;
    use crate::api::ApiKey;
    use crate::guard::{self, Guarded};

    /// A request as a broker receives it.
    #[derive(Debug, Clone)]
    pub struct Incoming {
        /// The API asked for.
        pub key: ApiKey,
        /// Its version.
        pub version: i16,
        /// The number to repeat in the response.
        pub correlation_id: i32,
        /// The client's name.
        pub client_id: String,
        /// The message, not yet decoded.
        pub body: Bytes,
    }

    impl Incoming {
        /// Splits a request frame (less its length) into header and body.
        pub fn parse(frame: &Bytes) -> Result<Self, WireError> {
            let mut reader = Reader(frame);
            let key = ApiKey::try_from(reader.i16()?)?;
            let (version, correlation_id) = (reader.i16()?, reader.i32()?);
            let len = reader.i16()?.max(0);
            let client_id = String::from_utf8_lossy(reader.take(len as usize)?).into_owned();
            if key.request_header_version(version) >= 2 {
                reader.skip_tags()?;
            }
            Ok(Self { key, version, correlation_id, client_id, body: frame.slice_ref(reader.0) })
        }

        /// Decodes its message.
        pub fn decode<T: Guarded>(&self) -> Result<T, WireError> {
            let kind = (self.key, Direction::Request, self.version);
            newer::decode(kind, self.body.clone(), guard::HEAP_CAP)
        }

        /// Encodes the whole frame that answers it.
        pub fn respond<T: Encodable + HeaderVersion>(
            &self,
            response: &T,
        ) -> Result<Bytes, WireError> {
            let mut out = begin_response::<T>(self.correlation_id, self.version);
            newer::encode((self.key, Direction::Response, self.version), response, &mut out)?;
            finish(out, 0)
        }
    }

    /// Encodes a whole response frame, of a version that the message types have.
    pub fn encode_response<T: Encodable + HeaderVersion>(
        correlation_id: i32,
        version: i16,
        response: &T,
    ) -> Result<Bytes, WireError> {
        let mut out = begin_response::<T>(correlation_id, version);
        response.encode(&mut out, version).map_err(WireError::message)?;
        finish(out, 0)
    }

    fn begin_response<T: HeaderVersion>(correlation_id: i32, version: i16) -> Vec<u8> {
        let mut out = vec![0; 4];
        out.put_i32(correlation_id);
        if T::header_version(version) >= 1 {
            out.put_u8(0);
        }
        out
    }
}
