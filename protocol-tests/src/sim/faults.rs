//! What goes wrong, until it is time to recover.

use std::time::Duration;

use ottla_testkit::{Api, Effect, Fault, Quota};
use ottla_wire::ResponseError::{self, *};

use super::history::MOST_PARTITIONS;
use super::{Dice, GROUP, TOPIC, World};

pub(super) const LONGEST_DELAY: Duration = Duration::from_secs(5);
pub(super) const LONGEST_THROTTLE: Duration = Duration::from_secs(60);

/// Each quota, with a limit that the users soon exceed.
const QUOTAS: &[(Quota, f64)] = &[
    (Quota::ProducerByteRate, 1000.0),
    (Quota::ConsumerByteRate, 1000.0),
    (Quota::RequestPercentage, 0.3),
];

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
            slow_down(world, &mut dice);
        }
    }
    world.cluster.clear_faults();
    world.store.iter().for_each(|store| store.fail(0));
    if let Some(link) = &world.link {
        link.set_rate(u64::MAX);
        link.set_round_trip(Duration::ZERO);
    }
    for &(quota, _) in QUOTAS {
        world.cluster.set_quota(None, quota, None);
    }
    for broker in 1..=world.brokers {
        world.cluster.resume(broker);
        world.cluster.lag_metadata(broker, false);
    }
    world.taps.lock().iter().for_each(|tap| tap.isolate(false));
}

fn slow_down(world: &World, dice: &mut Dice) {
    if let Some(link) = &world.link {
        link.set_rate(dice.pick(&[0, 5000, 25_000, 25_000, 125_000, u64::MAX]));
    }
    if world.has_quotas {
        let (quota, limit) = dice.pick(QUOTAS);
        world.cluster.set_quota(None, quota, (!dice.one_in(4)).then_some(limit));
    }
}

/// In a large cluster most brokers have no work, so the choice leans towards those that do.
fn pick_broker(world: &World, dice: &mut Dice, partitions: u64) -> i32 {
    let any = 1 + dice.below(world.brokers as u64) as i32;
    if world.brokers == 3 {
        return any;
    }
    let leader = world.cluster.leader(TOPIC, dice.below(partitions) as i32);
    dice.pick(&[None, leader, world.cluster.coordinator(GROUP)]).unwrap_or(any)
}

fn strike(world: &World, dice: &mut Dice, partitions: u64) {
    let (cluster, broker, kind) =
        (&world.cluster, pick_broker(world, dice, partitions), dice.below(24));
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
            if let (Api::Produce, Effect::Error(code)) = (api, effect) {
                world.produce_errors.lock().push(code);
            }
            cluster.inject(Fault::new(api, effect).times(1 + dice.below(3) as u32));
        }
    }
}
