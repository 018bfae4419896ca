//! What goes wrong, until it is time to recover.

use std::time::Duration;

use ottla_testkit::{Api, Effect, Fault};
use ottla_wire::ResponseError::{self, *};

use super::history::MOST_PARTITIONS;
use super::{Dice, GROUP, TOPIC, World};

pub(super) const LONGEST_DELAY: Duration = Duration::from_secs(5);

const COORDINATOR: &[ResponseError] =
    &[NotCoordinator, CoordinatorNotAvailable, CoordinatorLoadInProgress];
const MEMBER: &[ResponseError] =
    &[NotCoordinator, RebalanceInProgress, UnknownMemberId, IllegalGeneration];
const TRANSACTIONS: &[ResponseError] =
    &[NotCoordinator, ConcurrentTransactions, UnknownServerError];
const LEADER: &[ResponseError] =
    &[NotLeaderOrFollower, UnknownTopicOrPartition, UnknownLeaderEpoch, KafkaStorageError];

/// Each API with the refusals that a broker in trouble gives. Produce stands twice, to be hit more.
const REFUSALS: &[(Api, &[ResponseError])] = &[
    (
        Api::Produce,
        &[NotLeaderOrFollower, NotEnoughReplicas, UnknownTopicOrPartition, RequestTimedOut],
    ),
    (
        Api::Produce,
        &[
            InvalidRecord,
            MessageTooLarge,
            OutOfOrderSequenceNumber,
            UnknownProducerId,
            UnknownServerError,
        ],
    ),
    (Api::Fetch, LEADER),
    (Api::Fetch, &[FetchSessionIdNotFound, InvalidFetchSessionEpoch]),
    (Api::ListOffsets, LEADER),
    (Api::OffsetForLeaderEpoch, LEADER),
    (
        Api::Metadata,
        &[LeaderNotAvailable, UnknownTopicOrPartition, BrokerNotAvailable, RebootstrapRequired],
    ),
    (Api::InitProducerId, COORDINATOR),
    (Api::FindCoordinator, &[CoordinatorNotAvailable]),
    (Api::OffsetFetch, COORDINATOR),
    (Api::OffsetCommit, MEMBER),
    (Api::OffsetCommit, &[RequestTimedOut, CoordinatorLoadInProgress, StaleMemberEpoch]),
    (Api::JoinGroup, COORDINATOR),
    (Api::SyncGroup, MEMBER),
    (Api::Heartbeat, MEMBER),
    (Api::LeaveGroup, COORDINATOR),
    (Api::ConsumerGroupHeartbeat, COORDINATOR),
    (Api::ConsumerGroupHeartbeat, &[NotCoordinator, UnknownMemberId, FencedMemberEpoch]),
    (Api::AddPartitionsToTxn, TRANSACTIONS),
    (Api::AddOffsetsToTxn, TRANSACTIONS),
    (Api::EndTxn, TRANSACTIONS),
    (Api::EndTxn, TRANSACTIONS),
    (Api::TxnOffsetCommit, MEMBER),
    (Api::ShareGroupHeartbeat, &[NotCoordinator, UnknownMemberId, FencedMemberEpoch]),
    (Api::ShareFetch, &[NotLeaderOrFollower, ShareSessionNotFound, ShareSessionLimitReached]),
    (Api::ShareAcknowledge, &[NotLeaderOrFollower, InvalidShareSessionEpoch, InvalidRecordState]),
];

pub(super) async fn run(world: &World, mut dice: Dice) {
    let pace = dice.pick(&[100, 400, 1500]);
    while world.is_busy() {
        tokio::time::sleep(dice.millis(0..pace)).await;
        let partitions = world.cluster.partitions(TOPIC);
        (0..partitions as i32).for_each(|partition| world.history.lock().check_commit(partition));
        if dice.one_in(30) && partitions < MOST_PARTITIONS as usize {
            world.cluster.create_topic(TOPIC, partitions + 1);
        } else if !world.calm {
            strike(world, &mut dice, partitions as u64);
        }
    }
    world.cluster.clear_faults();
    world.store.iter().for_each(|store| store.fail(0));
    for broker in 1..=3 {
        world.cluster.resume(broker);
        world.cluster.lag_metadata(broker, false);
    }
    world.taps.lock().iter().for_each(|tap| tap.isolate(false));
}

fn strike(world: &World, dice: &mut Dice, partitions: u64) {
    let (cluster, broker, kind) = (&world.cluster, 1 + dice.below(3) as i32, dice.below(24));
    world.history.lock().note(("fault", kind, broker));
    match kind {
        0 => cluster.stop(broker),
        1 => cluster.freeze(broker),
        2..6 => cluster.resume(broker),
        6 => cluster.cut_connections(broker),
        7 | 8 => cluster.move_leader(TOPIC, dice.below(partitions) as i32, broker),
        9 => cluster.move_coordinator(GROUP, broker),
        10 => cluster.lag_metadata(broker, dice.one_in(2)),
        11 if !world.taps.lock().is_empty() => dice.pick(&world.taps.lock()).isolate(true),
        11 | 12 => world.taps.lock().iter().for_each(|tap| tap.isolate(false)),
        15 if world.store.is_some() => world.store.iter().for_each(|store| store.fail(2)),
        13 | 14 => {
            let code = dice
                .pick(&[
                    RequestTimedOut,
                    NotEnoughReplicasAfterAppend,
                    NotLeaderOrFollower,
                    KafkaStorageError,
                ])
                .code();
            cluster.inject(Fault::new(Api::Produce, Effect::ErrorAfterApplying(code)));
        }
        _ => {
            let (api, refusals) = dice.pick(REFUSALS);
            let (refusal, delay) = (
                Effect::Error(dice.pick(refusals).code()),
                dice.millis(1..LONGEST_DELAY.as_millis() as u64),
            );
            let effect = dice.pick(&[
                refusal,
                refusal,
                refusal,
                Effect::Delay(delay),
                Effect::DelayAnswer(delay),
                Effect::LoseAnswer,
                Effect::Disconnect,
            ]);
            cluster.inject(Fault::new(api, effect).times(1 + dice.below(3) as u32));
        }
    }
}
