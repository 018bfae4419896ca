use std::time::Duration;

use ottla::ErrorKind;
use protocol_tests::workload::*;
use protocol_tests::{Context, Tap, scenarios, within};

scenarios! {
    shared any_one_good_seed_is_enough;
    shared with_every_seed_bad_the_error_names_each_and_its_cause;
    alone a_frozen_seed_is_passed_by;
    alone the_only_seed_may_die_for_good;
}

/// With a connect timeout longer than the test's patience, only staggering can get past a
/// silent seed.
const NEVER: Duration = Duration::from_secs(3600);

async fn any_one_good_seed_is_enough(cx: &Context) {
    let topic = cx.topic(1).await;
    let good = &cx.seeds()[0];
    // The rotation starts at random, so several bad seeds make sure that one of them is first.
    for (round, bad) in (0..).zip([Tap::REFUSES, Tap::SILENT, Tap::UNKNOWN].repeat(3)) {
        let builder = cx.builder([bad, bad, bad, good]).connect_timeout(NEVER);
        write(&within("a connection", builder.connect()).await.unwrap(), &topic, round..round + 1)
            .await;
    }
    assert_once_in_order(&numbers_in(&cx.probe.records(&topic).await), 0..9);
}

async fn with_every_seed_bad_the_error_names_each_and_its_cause(cx: &Context) {
    let builder = cx
        .builder([Tap::REFUSES, Tap::SILENT, Tap::UNKNOWN])
        .connect_timeout(Duration::from_secs(1));
    let error = builder.connect().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Connection);
    assert_eq!(
        error.to_string(),
        "no broker answered: cannot connect to refuses.invalid:9092: connection refused; \
         cannot connect to silent.invalid:9092: no answer within 1s (socket.connection.setup.timeout.ms); \
         cannot resolve unknown.invalid:9092: no such host"
    );
}

async fn a_frozen_seed_is_passed_by(cx: &Context) {
    let topic = cx.topic(3).await;
    cx.freeze(1);
    let seeds = cx.seeds();
    let builder = cx.builder([&seeds[0], &seeds[0], &seeds[0], &seeds[1]]);
    write(&builder.connect_timeout(NEVER).request_timeout(NEVER).build().unwrap(), &topic, 0..100)
        .await;
    cx.revive(&[1]).await;
    cx.probe.in_sync().await;
    assert_once_in_order(&numbers_in(&cx.probe.records(&topic).await), 0..100);
}

async fn the_only_seed_may_die_for_good(cx: &Context) {
    let (first, second) = (cx.topic(3).await, cx.topic(3).await);
    let client = cx.builder([&cx.seeds()[0]]).connect().await.unwrap();
    write(&client, &first, 0..100).await;
    cx.kill(1);
    write(&client, &second, 0..100).await;
    assert_once_in_order(
        &read(&mut client.consumer().subscribe([&second]).unwrap(), 100).await,
        0..100,
    );
}
