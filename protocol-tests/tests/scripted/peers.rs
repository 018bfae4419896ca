//! Membership of groups beside other members and other clients.

mod failures;
mod heartbeats;
mod settings;
mod sharing;
