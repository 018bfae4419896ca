//! What Kafka has added since 4.1, where the `kafka-protocol` crate stops. It can go when that
//! crate has caught up.
//!
//! A newer version of a message is carried by the type of the version before it, and its bytes are
//! rewritten on their way out and in. A field that the type lacks travels among the type's unknown
//! tagged fields, where [`Added`] finds it. A topic's id travels as text in the field of its name.

mod layouts;
pub(crate) mod messages;
pub(crate) mod rewrite;

pub use layouts::{
    ACQUISITION_LOCK_TIMEOUT_MS, ERROR_MESSAGE, IS_CORDONED, IS_RENEW_ACK, LAG,
    first_with_topic_ids,
};
pub(crate) use layouts::{Direction, first_version};
pub(crate) use layouts::{decode, encode};
pub use rewrite::Added;
