//! One stream for each partition.

use std::time::Duration;

use futures_util::FutureExt;
use ottla::{ErrorKind, PartitionStream, PartitionStreams, Record};
use protocol_tests::workload::*;
use protocol_tests::{Context, scenarios, within};

use crate::rebalances::Pair;

scenarios! {
    shared a_stream_ends_on_revocation_and_a_new_one_goes_on_from_the_commit in both;
    shared partitions_that_are_slow_or_unread_hold_no_other_up;
    shared what_is_dropped_is_reported_and_comes_again;
}

async fn stream(streams: &mut PartitionStreams) -> PartitionStream {
    within("a stream", streams.recv()).await.unwrap().unwrap()
}

async fn offset(stream: &mut PartitionStream) -> Option<i64> {
    let message = within("a message", stream.recv()).await.unwrap()?;
    let offset = message.offset();
    message.ack();
    Some(offset)
}

async fn a_stream_ends_on_revocation_and_a_new_one_goes_on_from_the_commit(cx: &Context) {
    let pair = Pair::new(cx).await;
    let mut streams = pair.member(|builder| builder).into_partitions();
    let (mut a, mut b) = (stream(&mut streams).await, stream(&mut streams).await);
    for stream in [&mut a, &mut b] {
        assert_eq!([offset(stream).await, offset(stream).await], [Some(0), Some(1)]);
        streams.control().pause(stream.topic_partition()).unwrap();
    }
    let mut other = pair.member(|builder| builder);
    let a_ended = tokio::select! { end = offset(&mut a) => end.is_none(), end = offset(&mut b) => end.is_some() };
    let (moved, mut stayed) = if a_ended { (a, b) } else { (b, a) };
    assert_eq!(read(&mut other, 2).await, [2, 3]);
    other.close().await.unwrap();

    let mut again = stream(&mut streams).await;
    assert_eq!(
        (offset(&mut again).await, again.topic_partition()),
        (Some(4), moved.topic_partition())
    );
    assert!(stayed.recv().now_or_never().is_none());
    streams.control().stop();
    assert_eq!([offset(&mut stayed).await, offset(&mut again).await], [None; 2]);
    assert!(streams.recv().await.unwrap().is_none());
    streams.close().await.unwrap();
    assert_eq!(pair.committed(moved.topic_partition().partition()).await, Some(5));
}

async fn partitions_that_are_slow_or_unread_hold_no_other_up(cx: &Context) {
    const RECORDS: i64 = 300;
    let (topic, client) = (cx.topic(6).await, cx.client());
    let producer = client.producer().batch_size(20_000).build().unwrap();
    for number in 0..6 * RECORDS as i32 {
        producer.send(Record::new(&topic).partition(number % 6).value(&[7; 2000])).await.unwrap();
    }
    producer.close().await.unwrap();

    // Any one of the others has enough to fill the buffer.
    let builder = client.consumer().buffer_size(100_000).fetch_max_wait(Duration::from_secs(3600));
    let (mut streams, mut all) =
        (builder.subscribe([&topic]).unwrap().into_partitions(), Vec::new());
    for index in 0..6 {
        all.push(stream(&mut streams).await);
        if index % 2 == 0 {
            assert_eq!(offset(&mut all[index]).await, Some(0));
        }
    }
    for (index, stream) in all.iter_mut().enumerate().rev() {
        for expected in i64::from(index % 2 == 0)..RECORDS {
            assert_eq!(offset(stream).await, Some(expected));
        }
    }
}

async fn what_is_dropped_is_reported_and_comes_again(cx: &Context) {
    let (topic, client) = (cx.topic(1).await, cx.client());
    write(&client, &topic, 0..10).await;
    let mut consumer = client.consumer().group(cx.name()).subscribe([&topic]).unwrap();
    read(&mut consumer, 1).await;
    let mut streams = consumer.into_partitions();
    let mut first = stream(&mut streams).await;
    assert_eq!(offset(&mut first).await, Some(1));
    drop(first.recv().await);
    assert_eq!(first.recv().await.unwrap_err().kind(), ErrorKind::Abandoned);
    assert_eq!(offset(&mut first).await, Some(2));

    drop((first.recv().await, first));
    assert_eq!(streams.recv().await.unwrap_err().kind(), ErrorKind::Abandoned);
    let mut second = loop {
        match within("a stream", streams.recv()).await {
            Ok(stream) => break stream.unwrap(),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Abandoned),
        }
    };
    let batch = loop {
        match within("a batch", second.recv_batch()).await {
            Ok(batch) => break batch.unwrap(),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Abandoned),
        }
    };
    assert_eq!(batch.iter().next().unwrap().offset(), 3);
}
