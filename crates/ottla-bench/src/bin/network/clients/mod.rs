//! A producer or a group member of either library, on a thread of its own and on default settings.

mod librdkafka;
mod ottla;

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};

/// Of each record's value. Its key has eight more.
pub const RECORD_SIZE: usize = 1000;
/// The partitions that a pausing member pauses, of its topic's six.
const PAUSED: [i32; 3] = [0, 2, 4];
const PAUSE_INTERVAL: Duration = Duration::from_secs(1);

/// Random, so that no default codec could make a link look faster.
static VALUES: LazyLock<Vec<u8>> =
    LazyLock::new(|| (0..2000 * RECORD_SIZE).map(|_| rand::random()).collect());

fn value(number: u64) -> &'static [u8] {
    let start = number as usize * RECORD_SIZE % VALUES.len();
    &VALUES[start..start + RECORD_SIZE]
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Library {
    Ottla,
    Librdkafka,
}

/// Which library, and how it reaches the brokers.
#[derive(Clone)]
pub struct Access {
    pub library: Library,
    pub seeds: Vec<String>,
    pub client_id: String,
}

/// What a group member is to do. It reads from the beginning.
#[derive(Clone, Default)]
pub struct Membership {
    pub group: String,
    pub topics: Vec<String>,
    /// `None` leaves it to the library.
    pub protocol: Option<::ottla::GroupProtocol>,
    /// Whether, from its first record on, it pauses three partitions for every other second.
    pub pauses: bool,
}

/// A topic, and a partition unless the record's key is to choose one.
type Destination = (String, Option<i32>);

/// How far a client has got.
#[derive(Debug, Clone, Default)]
pub struct Tally {
    /// Confirmed by a broker, or received in order.
    pub records: u64,
    /// Errors, and records that were skipped or repeated.
    pub failures: u64,
    pub last_failure: Option<String>,
    pub last_record_at: Option<Instant>,
}

/// The client's side of a [`Running`].
#[derive(Clone)]
struct Reporter {
    tally: Arc<Mutex<Tally>>,
    /// Closed when the client is to stop.
    stop: watch::Receiver<()>,
}

impl Reporter {
    fn record(&self) {
        let mut tally = self.tally.lock().unwrap();
        tally.records += 1;
        tally.last_record_at = Some(Instant::now());
    }

    fn failure(&self, why: impl Display) {
        let mut tally = self.tally.lock().unwrap();
        tally.failures += 1;
        tally.last_failure = Some(why.to_string());
    }

    fn must_stop(&self) -> bool {
        self.stop.has_changed().is_err()
    }

    async fn stopped(&self) {
        let _ = self.stop.clone().changed().await;
    }
}

/// The offset that must come next from each partition.
#[derive(Default)]
struct Positions(HashMap<(String, i32), i64>);

impl Positions {
    fn receive(&mut self, topic: &str, partition: i32, offset: i64, reporter: &Reporter) {
        let due = self.0.insert((topic.to_owned(), partition), offset + 1).unwrap_or(0);
        if offset == due {
            reporter.record();
        } else {
            reporter.failure(format!("{topic}-{partition} gave offset {offset} for {due}"));
        }
    }
}

/// A client at work. Dropping this stops it.
pub struct Running {
    tally: Arc<Mutex<Tally>>,
    orders: mpsc::UnboundedSender<Destination>,
    _stop: watch::Sender<()>,
}

impl Running {
    /// Starts a producer, which writes a record for each [`send`](Self::send).
    pub fn producer(access: Access) -> Self {
        Self::start(move |orders, reporter| match access.library {
            Library::Ottla => ottla::produce(&access, orders, &reporter),
            Library::Librdkafka => librdkafka::produce(&access, orders, &reporter),
        })
    }

    pub fn member(access: Access, membership: Membership) -> Self {
        Self::start(move |_, reporter| match access.library {
            Library::Ottla => ottla::consume(&access, &membership, &reporter),
            Library::Librdkafka => librdkafka::consume(&access, &membership, &reporter),
        })
    }

    fn start(
        work: impl FnOnce(mpsc::UnboundedReceiver<Destination>, Reporter) + Send + 'static,
    ) -> Self {
        let (orders, received) = mpsc::unbounded_channel();
        let (_stop, stop) = watch::channel(());
        let tally = Arc::<Mutex<Tally>>::default();
        let reporter = Reporter { tally: tally.clone(), stop };
        std::thread::spawn(move || work(received, reporter));
        Self { tally, orders, _stop }
    }

    pub fn send(&self, topic: &str, partition: Option<i32>) {
        self.orders.send((topic.to_owned(), partition)).unwrap();
    }

    pub fn tally(&self) -> Tally {
        self.tally.lock().unwrap().clone()
    }

    /// Waits for so many records, and says whether they came before the deadline.
    pub async fn reaches(&self, records: u64, deadline: Instant) -> bool {
        while self.tally().records < records && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        self.tally().records >= records
    }
}
