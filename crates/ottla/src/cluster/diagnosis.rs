//! Trying every address of a cluster step by step, to say where a client would fail.
//!
//! The steps are those of any other connection. The connections are new ones and belong to no
//! pool, so the client's own are left alone.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::{FutureExt, StreamExt, stream};
use ottla_wire::messages::{
    ConsumerGroupHeartbeatRequest, FetchRequest, MetadataRequest, MetadataResponse, ProduceRequest,
    ShareFetchRequest,
};
use ottla_wire::version::Addressee;

use super::describe::describe;
use super::handle::Cluster;
use crate::error::{Error, ErrorKind, Result};
use crate::net::{Checklist, Connection, ConnectionCheck, ConnectionStep, Dial, Net};
use crate::rpc::metadata;
use crate::runtime::now;
use crate::types::{Address, Arrange};

/// So many addresses are tried at once, and so many IP addresses of each.
const ADDRESSES_AT_ONCE: usize = 32;
const IPS_AT_ONCE: usize = 8;
/// Of one name's IP addresses, and of the brokers that a peer lists, no more are tried.
const MAX_IPS: usize = 32;
const MAX_BROKERS: usize = 2_000;

/// How connecting to one address went. It comes from [`Client::diagnose`](crate::Client::diagnose).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Its `host:port`.
    pub address: String,
    /// The broker that advertises it. It is `None` for any other bootstrap server.
    pub broker: Option<i32>,
    /// Resolving the name, and then the steps at each of its IP addresses in turn.
    pub checks: Vec<ConnectionCheck>,
}

impl Diagnosis {
    /// The step that keeps the client from using this address, or `None` if any of its IP addresses
    /// works. Where several have failed, it is the one that came furthest.
    pub fn failure(&self) -> Option<&ConnectionCheck> {
        let has_worked = |check: &ConnectionCheck| {
            check.step == ConnectionStep::Metadata && check.error.is_none()
        };
        if self.checks.iter().any(has_worked) {
            return None;
        }
        self.checks
            .iter()
            .filter(|check| check.error.is_some())
            .max_by_key(|check| check.step as u8)
    }
}

/// An address, and what it is expected to lead to.
#[derive(Clone)]
struct Target {
    address: Address,
    broker: Option<i32>,
    cluster_id: Option<String>,
}

/// Tries the bootstrap servers, and then the brokers that the first of them to respond lists.
pub(crate) async fn diagnose(cluster: &Cluster) -> Vec<Diagnosis> {
    let net = &cluster.monitor().net;
    let mut servers = Vec::new();
    for address in cluster.monitor().bootstrap_servers.iter() {
        servers.push(Target { address: address.clone(), broker: None, cluster_id: None });
    }
    let (mut diagnoses, responses) = examine_all(net, servers).await;
    let Some(first) = responses.iter().flatten().next() else { return diagnoses };

    let cluster_id = first.cluster_id.as_ref().map(ToString::to_string);
    for (diagnosis, response) in diagnoses.iter_mut().zip(&responses) {
        let Some(response) = response else { continue };
        if let Err(error) = check_cluster(response, cluster_id.as_deref()) {
            for check in &mut diagnosis.checks {
                if check.step == ConnectionStep::Metadata {
                    check.error = Some(error.clone());
                }
            }
        }
    }

    let mut brokers = Vec::new();
    for broker in first.brokers.iter().take(MAX_BROKERS) {
        let Some(address) = Address::advertised(&broker.host, broker.port) else { continue };
        diagnoses.retain(|server| server.address != address.to_string());
        brokers.push(Target {
            address,
            broker: Some(broker.node_id.0),
            cluster_id: cluster_id.clone(),
        });
    }
    brokers.arrange_by_key(|target| target.broker);
    diagnoses.extend(examine_all(net, brokers).await.0);
    diagnoses
}

/// Gives each target's diagnosis, and its Metadata response if it has given one.
async fn examine_all(
    net: &Arc<Net>,
    targets: Vec<Target>,
) -> (Vec<Diagnosis>, Vec<Option<MetadataResponse>>) {
    let mut examinations = Vec::new();
    for target in &targets {
        examinations.push(examine(net, target).boxed());
    }
    stream::iter(examinations).buffered(ADDRESSES_AT_ONCE).unzip().await
}

async fn examine(net: &Arc<Net>, target: &Target) -> (Diagnosis, Option<MetadataResponse>) {
    let checklist = Checklist::new(None);
    let resolved =
        Dial::checked(net, &target.address, target.broker.is_none(), &checklist).resolve().await;
    let mut diagnosis = Diagnosis {
        address: target.address.to_string(),
        broker: target.broker,
        checks: checklist.finish(resolved.clone().err()),
    };
    let mut attempts = Vec::new();
    for ip in resolved.into_iter().flatten().take(MAX_IPS) {
        attempts.push(examine_ip(net, target, ip).boxed());
    }
    let mut attempts = stream::iter(attempts).buffered(IPS_AT_ONCE);
    let mut first_response = None;
    while let Some((checks, response)) = attempts.next().await {
        diagnosis.checks.extend(checks);
        first_response = first_response.or(response);
    }
    (diagnosis, first_response)
}

async fn examine_ip(
    net: &Arc<Net>,
    target: &Target,
    ip: SocketAddr,
) -> (Vec<ConnectionCheck>, Option<MetadataResponse>) {
    let checklist = Checklist::new(Some(ip.ip()));
    let outcome = async {
        let dial = Dial::checked(net, &target.address, target.broker.is_none(), &checklist);
        let connection = dial.open_in_time(ip).await?;
        ask_for_metadata(net, &connection, target, &checklist).await
    };
    let outcome = outcome.await;
    let mut checks = checklist.finish(outcome.as_ref().err().cloned());
    let Ok((response, versions)) = outcome else { return (checks, None) };
    if let Some(check) = checks.iter_mut().find(|check| check.step == ConnectionStep::Versions) {
        check.findings.push(versions);
    }
    (checks, Some(response))
}

/// Gives the response, and the versions in words.
async fn ask_for_metadata(
    net: &Net,
    connection: &Connection,
    target: &Target,
    checklist: &Checklist,
) -> Result<(MetadataResponse, String)> {
    checklist.begin(ConnectionStep::Metadata);
    let is_controller = net.settings.dials_controllers;
    if let (Some(node_id), Some(cluster_id)) = (target.broker, &target.cluster_id) {
        let is_addressee = Dial::confirm(connection, Addressee { cluster_id, node_id }).await?;
        if is_addressee == Some(false) {
            let message =
                format!("another node answers here, not {node_id} of cluster {cluster_id}");
            return Err(Error::new(ErrorKind::WrongCluster, message));
        }
        // Only the request below is timed.
        checklist.begin(ConnectionStep::Metadata);
    }
    let began = now();
    let request = metadata::request(Some(Vec::new()), false);
    let (response, _) = describe(connection, &request, is_controller).await?;
    metadata::check(response.error_code)?;
    checklist.note(format!(
        "cluster {}; {} up: {}; a round trip of {:.1?}",
        response.cluster_id.as_deref().unwrap_or("without an id"),
        if is_controller { "controllers" } else { "brokers" },
        response.brokers.len(),
        now() - began
    ));
    check_cluster(&response, target.cluster_id.as_deref())?;
    let versions =
        if is_controller { "a KRaft controller".to_owned() } else { versions(connection)? };
    Ok((response, versions))
}

/// It fails if records can be neither written nor read in any version that both sides know.
fn versions(connection: &Connection) -> Result<String> {
    let mut text = format!(
        "Produce v{}, Fetch v{}, Metadata v{}",
        connection.version::<ProduceRequest>()?,
        connection.version::<FetchRequest>()?,
        connection.version::<MetadataRequest>()?
    );
    if connection.version::<ConsumerGroupHeartbeatRequest>().is_ok() {
        text += "; KIP-848 groups";
    }
    if connection.version::<ShareFetchRequest>().is_ok() {
        text += "; share groups";
    }
    Ok(text)
}

fn check_cluster(response: &MetadataResponse, expected: Option<&str>) -> Result<()> {
    match (response.cluster_id.as_deref(), expected) {
        (Some(id), Some(expected)) if id != expected => Err(Error::new(
            ErrorKind::WrongCluster,
            format!(
                "it belongs to cluster {id}, and the first bootstrap server to cluster {expected}"
            ),
        )),
        _ => Ok(()),
    }
}
