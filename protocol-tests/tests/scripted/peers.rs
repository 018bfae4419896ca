//! Sharing a group with other clients, and what a member asks of its coordinator.
