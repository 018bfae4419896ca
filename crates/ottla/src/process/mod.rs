//! Running many handlers at once over a consumer's records.
//!
//! [`handlers`] takes records from the partitions' streams only while a handler is free. They wait in
//! the [`schedule`], and each goes through its [`attempts`] in a task of its own. The consumer's
//! ledger does the rest: no commit passes a record until its task has acknowledged it.

mod attempts;
mod handlers;
mod options;
mod permanent;
mod schedule;
mod share;

pub use options::{Order, ProcessOptions};
pub use permanent::PermanentFailure;
