//! Each scenario runs on the testkit, and under `just test-kafka` on real Kafka.

mod admin;
mod admin_cluster;
mod bootstrap;
mod consuming;
mod failover;
mod groups;
mod hazards;
mod health;
mod java;
mod members;
mod membership;
mod mixed;
mod processing;
mod producing;
mod rebalances;
mod sharing;
mod stores;
mod streams;
mod subscriptions;
mod transactions;
