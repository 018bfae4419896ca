//! Bounds on one key or value. A few bytes of Avro can stand for any number of array items, and a
//! recursive schema for any depth.

/// Of JSON's objects and arrays. It is below the 128 that serde_json reads, so that whatever is
/// printed can be read back.
pub(super) const MAX_DEPTH: usize = 100;
/// In bytes, whether as JSON or encoded.
pub(super) const MAX_SIZE: usize = 64 << 20;

pub(super) fn too_deep() -> String {
    format!("it is nested more than {MAX_DEPTH} deep")
}

pub(super) fn too_large() -> String {
    format!("it comes to more than {} MiB", MAX_SIZE >> 20)
}
