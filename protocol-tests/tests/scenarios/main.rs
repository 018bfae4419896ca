//! Each scenario runs on the testkit, and under `just test-kafka` on real Kafka.

mod admin;
mod admin_cluster;
mod bootstrap;
mod broker_features;
mod commits;
mod consuming;
mod delivering;
mod failover;
mod groups;
mod hazards;
mod health;
mod java;
mod members;
mod membership;
mod mixed;
mod network;
mod peers;
mod processing;
mod producing;
mod rebalances;
mod rejections;
mod sharing;
mod stores;
mod streams;
mod subscriptions;
mod transactions;
