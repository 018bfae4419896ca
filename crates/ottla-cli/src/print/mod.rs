//! Records as text, for `consume` and for kcat's mode.

mod envelope;
mod field;
mod format;
mod output;
mod pack;
mod printer;

pub(crate) use format::{Format, Style, unescape};
pub(crate) use output::Output;
pub(crate) use pack::Packs;
pub(crate) use printer::{Layout, Printer};
