//! Every decision of a share consumer.
//!
//! [`ShareCore`] takes events through its `on_*` methods, and gives back [`Action`]s and a deadline.
//! It reads no clock and touches no socket.
//!
//! | To learn | Read |
//! |---|---|
//! | how the member stays in its group | [`member`] |
//! | which broker each partition is read from | [`routing`] |
//! | whether a broker gets a fetch or acknowledgements next | [`broker`] |
//! | what a ShareFetch response does, and how long locks are trusted | [`fetch`] |
//! | when acknowledgements are retried, and when they are lost | [`acknowledge`] |
//! | the order of closing | [`closing`] |

mod acknowledge;
mod action;
mod broker;
mod closing;
mod context;
mod fetch;
mod member;
mod renew;
mod routing;
mod session;
mod share_core;
#[cfg(test)]
mod tests;

pub(super) use action::{Action, Event};
pub(super) use context::{Network, ShareConnection};
pub(super) use share_core::ShareCore;
