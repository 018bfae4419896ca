//! Each duration and size at its extremes: it is refused with a clear error, or the client works
//! as well as the value allows. It never panics, and no delivery hangs.

use std::time::Duration;

use ottla::{
    Client, ClientBuilder, Dialect, ErrorKind, ProducerBuilder, Properties, Result, RetryPolicy,
};
use protocol_tests::workload::*;
use protocol_tests::{Context, Tap};
use tokio::time::timeout;

use crate::{SECOND, script};

/// The longest time that Kafka's 32-bit milliseconds can carry.
const LONGEST: Duration = Duration::from_millis(i32::MAX as u64);
const DURATIONS: [Duration; 5] =
    [Duration::ZERO, Duration::from_nanos(1), Duration::from_millis(1), LONGEST, Duration::MAX];
const SIZES: [usize; 4] = [0, 1, 1 << 30, usize::MAX];

type Setter<B, T> = (&'static str, fn(B, T) -> B);

/// What was built, or `None` if a setting was refused as invalid.
fn unless_invalid<T>(built: Result<T>) -> Option<T> {
    match built {
        Ok(built) => Some(built),
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
            None
        }
    }
}

async fn try_producer(builder: ProducerBuilder) {
    let Some(producer) = unless_invalid(builder.clone().close_timeout(SECOND).build()) else {
        return;
    };
    let mut results = Vec::new();
    for number in 0..3 {
        results.push(producer.try_send(numbered("t", number)));
    }
    let closed = timeout(2 * SECOND, producer.close()).await.expect("close hangs");
    for delivery in results.into_iter().flatten() {
        if let Err(error) = timeout(SECOND, delivery).await.expect("a delivery hangs") {
            assert!(closed.is_err() && error.write_outcome().is_some(), "{error}");
        }
    }
}

async fn try_transaction(builder: ProducerBuilder) {
    let work = async {
        let mut producer = builder.transactional_id("id").build_transactional().await?;
        let transaction = producer.begin().await?;
        transaction.send(numbered("t", 0)).await?;
        transaction.commit().await?;
        producer.close().await
    };
    if let Err(error) = timeout(300 * SECOND, work).await.expect("a transaction hangs") {
        assert!(error.kind() == ErrorKind::InvalidInput || error.recovery().is_some(), "{error}");
    }
}

async fn try_client(cx: &Context, builder: ClientBuilder) {
    let Some(client) = unless_invalid(builder.build()) else { return };
    try_producer(client.producer()).await;
    // Some values leave a consumer with nothing to receive, which is no fault.
    if let Some(mut consumer) = unless_invalid(client.consumer().group(cx.name()).subscribe(["t"]))
    {
        let _ = timeout(SECOND / 10, consumer.recv()).await;
    }
    let share = client.share_consumer().group(cx.name()).subscribe(["t"]);
    if let Some(mut consumer) = unless_invalid(share) {
        let _ = timeout(SECOND / 10, consumer.recv()).await;
    }
}

async fn try_both_kinds(builder: ProducerBuilder) {
    try_producer(builder.clone()).await;
    try_transaction(builder).await;
}

#[test]
fn of_the_producers_builder() {
    let durations: [Setter<ProducerBuilder, Duration>; 4] = [
        ("linger", ProducerBuilder::linger),
        ("delivery_timeout", ProducerBuilder::delivery_timeout),
        ("close_timeout", ProducerBuilder::close_timeout),
        ("transaction_timeout", ProducerBuilder::transaction_timeout),
    ];
    let sizes: [Setter<ProducerBuilder, usize>; 4] = [
        ("batch_size", ProducerBuilder::batch_size),
        ("max_request_size", ProducerBuilder::max_request_size),
        ("buffer_size", ProducerBuilder::buffer_size),
        ("connections_per_broker", ProducerBuilder::connections_per_broker),
    ];
    script(async |_, cx| {
        for (name, set) in durations {
            for value in DURATIONS {
                println!("{name}({value:?})");
                try_both_kinds(set(cx.client().producer(), value)).await;
            }
        }
        for (name, set) in sizes {
            for value in SIZES {
                println!("{name}({value})");
                try_both_kinds(set(cx.client().producer(), value)).await;
            }
        }
    });
}

#[test]
fn of_the_clients_builder() {
    let durations: [Setter<ClientBuilder, Duration>; 7] = [
        ("connect_timeout", ClientBuilder::connect_timeout),
        ("request_timeout", ClientBuilder::request_timeout),
        ("idle_timeout", ClientBuilder::idle_timeout),
        ("metadata_max_age", ClientBuilder::metadata_max_age),
        ("first_backoff", |client, time| client.retry(RetryPolicy::default().first_backoff(time))),
        ("max_backoff", |client, time| client.retry(RetryPolicy::default().max_backoff(time))),
        ("deadline", |client, time| client.retry(RetryPolicy::default().deadline(time))),
    ];
    let sizes: [Setter<ClientBuilder, usize>; 3] = [
        ("max_response_size", ClientBuilder::max_response_size),
        ("max_decoded_size", ClientBuilder::max_decoded_size),
        ("attempts", |client, count| client.retry(RetryPolicy::default().attempts(count as u32))),
    ];
    script(async |_, cx| {
        for (name, set) in durations {
            for value in DURATIONS {
                println!("{name}({value:?})");
                try_client(cx, set(cx.builder(cx.seeds()), value)).await;
                try_client(cx, set(cx.builder([Tap::REFUSES]), value)).await;
            }
        }
        for (name, set) in sizes {
            for value in SIZES {
                println!("{name}({value})");
                try_client(cx, set(cx.builder(cx.seeds()), value)).await;
            }
        }
    });
}

/// The properties in the manual's table whose default is a number, or that are a time.
fn numeric_properties() -> Vec<&'static str> {
    let mut names = Vec::new();
    for row in include_str!("../../../../docs/configuration.md").lines() {
        let cells: Vec<_> = row.split(" | ").collect();
        let [name, default, _] = cells[..] else { continue };
        let Some(name) = name.split('`').nth(1) else { continue };
        if default.parse::<u64>().is_ok() || name.ends_with(".ms") || name == "retries" {
            names.push(name);
        }
    }
    names
}

#[test]
fn of_the_properties() {
    let names = numeric_properties();
    assert!(names.len() > 25, "{names:?}");
    script(async |_, cx| {
        for name in names {
            for value in ["-1", "0", "1", "2147483647", "18446744073709551615", "1e300"] {
                println!("{name}={value}");
                let mut properties = Properties::new();
                properties.set("bootstrap.servers", cx.seeds().join(",")).set(name, value);
                let read = Client::from_properties(&properties, Dialect::Java);
                if let Some(builder) = unless_invalid(read) {
                    try_client(cx, builder.dialer(Tap::new(cx.dialer())).deterministic(1)).await;
                }
            }
        }
    });
}
