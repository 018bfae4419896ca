//! Faults that only the testkit, or a doctored connection, can provoke. Time is paused, so a
//! duration here is what the client's logic takes, whatever the machine.

mod broker_features;
mod commits;
mod connections;
mod consuming;
mod delivering;
mod groups;
mod keyless;
mod leaving;
mod limits;
mod network;
mod peers;
mod producing;
mod rejections;
mod services;
mod share_locks;
mod transactions;

use std::time::Duration;

use ottla_testkit::{Cluster, ClusterBuilder};
use protocol_tests::{Context, Embedded, GroupProtocol, log_to_test_output, simulate};

const SECOND: Duration = Duration::from_secs(1);

/// Runs a test on three brokers that have the topic `t`, of one partition led by broker 1.
fn script(test: impl AsyncFnOnce(&Embedded, &Context)) {
    script_on(Cluster::builder(), test);
}

/// Runs it once under each group protocol.
fn script_both(test: impl AsyncFn(&Embedded, &Context)) {
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        println!("under {protocol:?}");
        script(async |cluster, _| test(cluster, &cluster.context_under(protocol)).await);
    }
}

fn script_on(builder: ClusterBuilder, test: impl AsyncFnOnce(&Embedded, &Context)) {
    log_to_test_output();
    simulate(async {
        let cluster = Embedded::start(builder).await;
        cluster.create_topic("t", 1);
        test(&cluster, &cluster.context()).await;
    });
}

/// Gives `t` three partitions, and each broker one of them.
fn spread(cluster: &Embedded) {
    cluster.create_topic("t", 3);
    (0..3).for_each(|partition| cluster.move_leader("t", partition, partition + 1));
}

fn logged(cluster: &Embedded) -> Vec<u64> {
    cluster
        .records("t", 0)
        .iter()
        .map(|record| protocol_tests::workload::number(record.value.as_deref()))
        .collect()
}
