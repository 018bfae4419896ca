//! The enums that rdkafka takes from its C bindings. The bindings' structs and pointers are absent.

mod codes;
mod enums;

pub use codes::{RDKafkaErrorCode, RDKafkaRespErr};
pub use enums::{
    RDKafkaAdminOp, RDKafkaApiKey, RDKafkaConfRes, RDKafkaConfigSource, RDKafkaResourceType,
    RDKafkaType,
};
