//! Groups of every kind: their members and their offsets.

mod describe;
mod members;
mod offsets;
mod share_offsets;

pub(super) use describe::authorized_operations;
pub use describe::{GroupInfo, GroupKind, GroupListing, MemberInfo};
pub use offsets::Lag;
