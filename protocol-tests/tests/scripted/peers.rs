//! Membership of groups beside other members and other clients.

mod heartbeats;
