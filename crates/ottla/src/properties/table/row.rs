//! A row of the tables, and the macro that writes them.

use crate::properties::draft::Draft;
use crate::properties::values::Parsed;

/// One setting, under each of its names.
#[cfg_attr(not(test), expect(dead_code, reason = "a test writes the manual from the prose"))]
pub(in crate::properties) struct Row {
    /// Java's name first, where the two clients differ.
    pub(in crate::properties) names: &'static [&'static str],
    pub(in crate::properties) default: &'static str,
    pub(in crate::properties) meaning: &'static str,
    pub(in crate::properties) set: fn(&mut Draft, &str) -> Parsed<()>,
}

/// Each entry reads `[names] = default, meaning => what to do with the value;`.
macro_rules! table {
    (|$draft:ident, $value:ident| $([$($name:literal),+] = $default:literal, $meaning:literal => $set:expr;)*) => {
        pub(super) const TABLE: &[Row] = &[$(Row {
            names: &[$($name),+],
            default: $default,
            meaning: $meaning,
            set: |$draft, $value| {
                // Some rows only validate their value.
                let _ = &$draft;
                $set;
                Ok(())
            },
        }),*];
    };
}
pub(super) use table;
