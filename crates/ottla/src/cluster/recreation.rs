//! Telling a recreated topic from a broker that lags.
//!
//! Topic ids have no order, so a Metadata response with another id than the known one may be news
//! or may be old. The leaders decide: the known id is retired only once its leader rejects it, and
//! the other is believed only if its leader accepts it.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use ottla_wire::Uuid;
use ottla_wire::messages::FetchRequest;

use super::pool::ConnectionPool;
use super::snapshot::{Broker, MISSING_GRACE, Snapshot, Topics};
use crate::error::Result;
use crate::net::{Connection, SILENCE};
use crate::rpc::fetch;
use crate::rpc::metadata::{self, Leader, Metadata};
use crate::runtime::{now, sleep_until};
use crate::types::{FIRST_FETCH_WITH_TOPIC_IDS, Gather, NodeId};

/// A topic for which a response has another id than the known one.
struct Dispute<'a> {
    name: &'a Arc<str>,
    old_id: Uuid,
    new_id: Uuid,
    /// What to assume if the old id's leader does not say.
    old_stands_by_default: bool,
}

/// An id to check with the leader of one of its partitions.
struct Probe {
    name: Arc<str>,
    id: Uuid,
    partition: i32,
}

/// Whether a leader knows each id. An id is left out if its leader has not said.
type KnownIds = BTreeMap<Uuid, bool>;

/// The topics for which `response` has a new id that must not be believed yet.
pub(super) async fn unconfirmed(
    pool: &ConnectionPool,
    known: &Snapshot,
    response: &Metadata,
) -> Topics {
    let brokers = &response.brokers;
    let mut disputes = Vec::new();
    let mut probes = BTreeMap::<NodeId, Vec<Probe>>::new();
    for (name, described) in &response.topics {
        if let Ok(new) = described
            && let Some(new_id) = new.id
            && let Some((name, old)) = known.topics.get_key_value(name.as_str())
            && let Some(old_id) = old.id
            && old_id != new_id
        {
            for (id, leaders) in [(old_id, &old.partitions), (new_id, &new.leaders)] {
                let is_healthy = |node| !pool.net().peers.get(&brokers[&node]).is_unhealthy(now());
                let healthy = live_leaders(leaders, response).find(|(_, node)| is_healthy(*node));
                if let Some((partition, node)) = healthy {
                    probes.entry(node).or_default().push(Probe {
                        name: name.clone(),
                        id,
                        partition,
                    });
                }
            }
            let has_leader = live_leaders(&old.partitions, response).next().is_some();
            // A leader that this client cannot reach must not keep it on a deleted topic for good.
            let has_waited = old.behind_since().is_some_and(|since| now() >= since + MISSING_GRACE);
            let old_stands_by_default = has_leader && !has_waited;
            disputes.push(Dispute { name, old_id, new_id, old_stands_by_default });
        }
    }

    let calls = probes
        .iter()
        .map(|(&id, probes)| check(pool, Broker { id, address: brokers[&id].clone() }, probes));
    let is_known: KnownIds = join_all(calls).await.into_iter().flatten().gather();
    let mut unconfirmed = Topics::new();
    for Dispute { name, old_id, new_id, old_stands_by_default } in disputes {
        let old_stands = is_known.get(&old_id).copied().unwrap_or(old_stands_by_default);
        if old_stands || is_known.get(&new_id) != Some(&true) {
            unconfirmed.insert(name.clone());
        }
    }
    unconfirmed
}

/// Each partition whose leader the response lists as alive, with that leader.
fn live_leaders(leaders: &[Leader], response: &Metadata) -> impl Iterator<Item = (i32, NodeId)> {
    let led = (0..).zip(leaders).filter_map(|(index, leader)| Some((index, leader.node?)));
    led.filter(|(_, node)| response.brokers.contains_key(node))
}

/// All metadata waits for this, so it gives up as soon as the broker is silent or unreachable.
async fn check(pool: &ConnectionPool, broker: Broker, probes: &[Probe]) -> KnownIds {
    let call = async {
        let connection = pool.connect(&broker).await?;
        match connection.version::<FetchRequest>()? {
            FIRST_FETCH_WITH_TOPIC_IDS.. => by_fetch(&connection, probes).await,
            _ => by_metadata(&connection, probes).await,
        }
    };
    let until_unhealthy = async {
        let mut check_at = now() + SILENCE;
        loop {
            sleep_until(Some(check_at)).await;
            let peer = pool.net().peers.get(&broker.address);
            if peer.is_unhealthy(now()) {
                return;
            }
            check_at = peer.next_check(now());
        }
    };
    tokio::select! {
        biased;
        outcome = call => outcome.unwrap_or_default(),
        () = until_unhealthy => KnownIds::new(),
    }
}

async fn by_fetch(connection: &Connection, probes: &[Probe]) -> Result<KnownIds> {
    let partitions: Vec<_> = probes.iter().map(|probe| (probe.id, probe.partition)).collect();
    let response = connection.call(|_| fetch::probe_request(&partitions)).await?;
    Ok(fetch::parse_probe(&response)?)
}

/// Kafka 2.8 and 3.0 have topic ids, but fetch by name. The leader's own metadata has to do.
async fn by_metadata(connection: &Connection, probes: &[Probe]) -> Result<KnownIds> {
    let names: Topics = probes.iter().map(|probe| probe.name.clone()).gather();
    let request = metadata::request(Some(metadata::by_name(&names)), false);
    let response = connection.call(|_| request).await?;
    let is_known = |id| response.topics.iter().any(|topic| topic.topic_id == id);
    Ok(probes.iter().map(|probe| (probe.id, is_known(probe.id))).gather())
}
