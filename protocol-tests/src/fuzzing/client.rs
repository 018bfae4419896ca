//! A whole client against a broker whose every byte comes from the fuzzer.
//!
//! The input is a list of answers: an API key, a two-byte length, and a response less its length
//! and correlation id. A request gets the next answer for its API, and the last one again once
//! they run out. An answer under the key 255 goes to the next request as it is, unframed.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ottla::{Client, ClientBuilder, DialFuture, DialTarget, Dialer, Record, RetryPolicy, Socket};
use ottla_wire::messages::ApiKey;
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, DuplexStream};
use tokio::time::timeout;

use crate::embedded::simulate;
use crate::tap::read_frame;

const UNFRAMED: u8 = 255;
/// After so many answers the broker falls silent.
const ANSWERS: usize = 150;
const LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct Broker(Arc<Mutex<(Answers, usize)>>);

type Answers = BTreeMap<u8, VecDeque<Bytes>>;

pub(super) fn run(mut data: &[u8]) -> bool {
    let mut answers = Answers::new();
    while let [key, high, low, rest @ ..] = data {
        let (answer, rest) =
            rest.split_at(usize::from(u16::from_be_bytes([*high, *low])).min(rest.len()));
        answers.entry(*key).or_default().push_back(Bytes::copy_from_slice(answer));
        data = rest;
    }
    simulate(exercise(Client::builder(["seed"]).dialer(Broker(Arc::new(Mutex::new((answers, 0)))))))
}

/// Produces, consumes in a group and closes. Gives true if all of that worked.
pub(super) async fn exercise(builder: ClientBuilder) -> bool {
    let builder = builder
        .deterministic(0)
        .retry(RetryPolicy::default().deadline(LIMIT))
        .max_response_size(1 << 20);
    let client = builder.build().unwrap();
    let producer = client.producer().close_timeout(LIMIT).build().unwrap();
    let consumer = client.consumer().group("g").close_timeout(LIMIT).max_decompressed_size(1 << 20);
    let work = async {
        for key in ["a", "b", "c"] {
            producer.send(Record::new("t").key(key).value("v").header("h", "1")).await.unwrap();
        }
        let written = producer.close().await.is_ok();
        let (mut consumer, mut read) = (consumer.subscribe(["t"]).unwrap(), 0);
        for _ in 0..4 {
            if let Ok(Ok(Some(message))) = timeout(LIMIT / 4, consumer.recv()).await {
                read += 1;
                message.ack();
            }
        }
        let described = client.admin().list_topics().await.is_ok();
        consumer.close().await.is_ok() && written && described && read == 3
    };
    timeout(10 * LIMIT, work).await.expect("a call has outlasted its deadline")
}

/// Each version of ApiVersions has a key of its own, since one connection may ask in several.
pub(super) fn shelf(key: u8, version: u8) -> u8 {
    if key == ApiKey::ApiVersions as u8 { 200 + version } else { key }
}

impl Broker {
    async fn serve(self, mut socket: DuplexStream) -> std::io::Result<()> {
        loop {
            let request = read_frame(&mut socket).await?;
            if let Some(answer) = self.answer(shelf(request[5], request[7]), &request[8..12]) {
                socket.write_all(&answer).await?;
            }
        }
    }

    fn answer(&self, key: u8, correlation_id: &[u8]) -> Option<Vec<u8>> {
        let (answers, given) = &mut *self.0.lock();
        *given += 1;
        if let Some(unframed) = answers.get_mut(&UNFRAMED).and_then(VecDeque::pop_front) {
            return Some(unframed.into());
        }
        let queue = answers.get_mut(&key).filter(|_| *given <= ANSWERS)?;
        let answer = if queue.len() > 1 { queue.pop_front()? } else { queue.front()?.clone() };
        Some([&(4 + answer.len() as u32).to_be_bytes(), correlation_id, &answer].concat())
    }
}

impl Dialer for Broker {
    fn resolve<'a>(&'a self, target: DialTarget<'a>) -> DialFuture<'a, Vec<SocketAddr>> {
        Box::pin(async move { Ok(vec![(Ipv4Addr::LOCALHOST, target.port).into()]) })
    }

    fn connect<'a>(&'a self, _: DialTarget<'a>, _: SocketAddr) -> DialFuture<'a, Box<dyn Socket>> {
        let (ours, theirs) = tokio::io::duplex(64 << 10);
        tokio::spawn(self.clone().serve(theirs));
        Box::pin(async { Ok(Box::new(ours) as Box<dyn Socket>) })
    }
}
