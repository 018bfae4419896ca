//! A dialer that stands between a client and its brokers, to watch its requests and to break its
//! network.
//!
//! It also makes up three bad hosts: [`Tap::REFUSES`], [`Tap::SILENT`] and [`Tap::UNKNOWN`].

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use bytes::Bytes;
use ottla::{DialFuture, DialTarget, Dialer, Socket};
use ottla_testkit::Link;
use ottla_wire::api::Request;
use ottla_wire::batch::RawBatch;
use ottla_wire::frame::{self, Incoming};
use ottla_wire::messages::{ApiKey, ProduceRequest};
use ottla_wire::version::TYPED;
use ottla_wire::{Encodable, guard};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::Notify;

/// Watches and breaks one client's connections.
#[derive(Clone)]
pub struct Tap {
    inner: Arc<dyn Dialer>,
    /// A passive tap hands out the real sockets.
    active: bool,
    shared: Arc<(Mutex<State>, Notify)>,
}

/// Gives another frame in place of the one that passes, or `None` to leave it.
type Rewrite<T> = Box<dyn FnMut(&T) -> Option<Bytes> + Send>;

#[derive(Default)]
struct State {
    hold_requests: bool,
    isolate_at: Option<ApiKey>,
    severed: bool,
    redirect: Option<(Arc<dyn Dialer>, String)>,
    rewrite_request: Option<Rewrite<Incoming>>,
    rewrite_answer: Option<Rewrite<Exchange>>,
    recorded: Option<Vec<Exchange>>,
    hold_produce_answers: bool,
    cuts: u64,
    dials: u64,
    link: Option<Link>,
    open_connections: u64,
    traffic: BTreeMap<i16, Traffic>,
    /// Partition, producer id, epoch and sequence.
    batches: BTreeSet<(i32, i64, i16, i32)>,
    resent: u64,
    held_answers: u64,
}

/// What has passed a tap. Bytes are those of whole frames.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Requests that have crossed the link, if there is one.
    pub requests: u64,
    /// Their size.
    pub request_bytes: u64,
    /// The size of the responses, counted before they cross the link.
    pub response_bytes: u64,
}

/// A response, and what it answered.
#[derive(Debug, Clone)]
#[expect(missing_docs, reason = "the fields are Kafka's")]
pub struct Exchange {
    /// The broker's `host:port`.
    pub address: Arc<str>,
    pub key: ApiKey,
    pub version: i16,
    pub frame: Bytes,
}

impl Exchange {
    /// The response, if it answers an `R`.
    pub fn answer_to<R: Request>(&self) -> Option<R::Response> {
        let frame = (self.key == R::KEY).then(|| self.frame.slice(4..))?;
        Some(
            frame::decode_response::<R>(
                frame::response_body::<R>(frame, self.version).unwrap(),
                self.version,
                guard::HEAP_CAP,
            )
            .unwrap(),
        )
    }
}

impl Tap {
    /// A seed that refuses connections.
    pub const REFUSES: &str = "refuses.invalid:9092";
    /// A seed that accepts connections and never answers.
    pub const SILENT: &str = "silent.invalid:9092";
    /// A seed whose name does not resolve.
    pub const UNKNOWN: &str = "unknown.invalid:9092";

    /// Taps the connections that `inner` makes.
    pub fn new(inner: Arc<dyn Dialer>) -> Self {
        Self { inner, active: true, shared: Arc::default() }
    }

    pub(crate) fn passive(inner: Arc<dyn Dialer>) -> Self {
        Self { active: false, ..Self::new(inner) }
    }

    /// Puts `link` between the client and the tap, for the connections that it makes from now on.
    pub fn set_link(&self, link: &Link) {
        self.change(|state| state.link = Some(link.clone()));
    }

    /// While set, nothing that the client sends arrives: to the cluster it is dead or frozen.
    pub fn isolate(&self, isolated: bool) {
        self.change(|state| state.hold_requests = isolated);
    }

    /// Isolates the client as soon as it sends a request of this kind, which is held too.
    pub fn isolate_at(&self, key: ApiKey) {
        self.change(|state| state.isolate_at = Some(key));
    }

    /// While set, batches reach their brokers but the answers do not come back.
    pub fn hold_produce_answers(&self, hold: bool) {
        self.change(|state| state.hold_produce_answers = hold);
    }

    /// Closes every connection, and drops whatever was held on it.
    pub fn cut(&self) {
        self.change(|state| state.cuts += 1);
    }

    /// Closes every connection and refuses new ones for good, as if the process had been killed.
    pub fn sever(&self) {
        self.change(|state| state.severed = true);
        self.cut();
    }

    /// Makes every new connection lead to `address`, through `dialer`.
    pub fn redirect(&self, dialer: Arc<dyn Dialer>, address: &str) {
        self.change(|state| state.redirect = Some((dialer, address.to_owned())));
    }

    /// Sees each request, and may give another frame in its place.
    pub fn rewrite_requests(
        &self,
        rewrite: impl FnMut(&Incoming) -> Option<Bytes> + Send + 'static,
    ) {
        self.change(|state| state.rewrite_request = Some(Box::new(rewrite)));
    }

    /// Sees each response, and may give another frame in its place.
    pub fn rewrite_frames(&self, rewrite: impl FnMut(&Exchange) -> Option<Bytes> + Send + 'static) {
        self.change(|state| state.rewrite_answer = Some(Box::new(rewrite)));
    }

    /// Edits each response to `R`.
    pub fn rewrite_answers<R: Request<Response: Encodable>>(
        &self,
        edit: impl Fn(&mut R::Response) + Send + 'static,
    ) {
        let rewrite = move |exchange: &Exchange| {
            let (mut response, version) = (exchange.answer_to::<R>()?, &exchange.version);
            let id = frame::correlation_id(&exchange.frame.slice(4..)).unwrap();
            edit(&mut response);
            let request = Incoming {
                key: R::KEY,
                version: *version,
                correlation_id: id,
                client_id: String::new(),
                body: Bytes::new(),
            };
            Some(request.respond(&response).unwrap())
        };
        self.change(|state| state.rewrite_answer = Some(Box::new(rewrite)));
    }

    /// Starts to keep every response.
    pub fn record(&self) {
        self.change(|state| state.recorded = Some(Vec::new()));
    }

    /// The responses since `record`.
    pub fn recorded(&self) -> Vec<Exchange> {
        self.shared.0.lock().recorded.clone().unwrap_or_default()
    }

    /// How many answers to Produce have been held back.
    pub fn held_answers(&self) -> u64 {
        self.shared.0.lock().held_answers
    }

    /// How many batches were sent again under a number that had been sent before.
    pub fn resent_batches(&self) -> u64 {
        self.shared.0.lock().resent
    }

    /// How many connections the client has tried to make.
    pub fn dials(&self) -> u64 {
        self.shared.0.lock().dials
    }

    /// How many requests of one kind the client has sent.
    pub fn requests(&self, key: ApiKey) -> u64 {
        self.traffic(key).requests
    }

    /// The requests of one kind, and their responses.
    pub fn traffic(&self, key: ApiKey) -> Traffic {
        self.shared.0.lock().traffic.get(&(key as i16)).copied().unwrap_or_default()
    }

    /// The requests of every kind, and their responses.
    pub fn total_traffic(&self) -> Traffic {
        let mut total = Traffic::default();
        for traffic in self.shared.0.lock().traffic.values() {
            total.requests += traffic.requests;
            total.request_bytes += traffic.request_bytes;
            total.response_bytes += traffic.response_bytes;
        }
        total
    }

    /// How many connections to brokers are open now.
    pub fn open_connections(&self) -> u64 {
        self.shared.0.lock().open_connections
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.0.lock());
        self.shared.1.notify_waiters();
    }

    async fn until(&self, ready: impl Fn(&State) -> bool) {
        loop {
            let changed = self.shared.1.notified();
            if ready(&self.shared.0.lock()) {
                return;
            }
            changed.await;
        }
    }

    async fn relay(
        self,
        client: impl Socket,
        broker: Box<dyn Socket>,
        address: Arc<str>,
        cuts: u64,
    ) -> io::Result<()> {
        let ((mut from_client, mut to_client), (mut from_broker, mut to_broker)) =
            (tokio::io::split(client), tokio::io::split(broker));
        let asked = Mutex::new(BTreeMap::new());
        let requests = async {
            loop {
                let frame = read_frame(&mut from_client).await?;
                let request = Incoming::parse(&frame.slice(4..)).map_err(io::Error::other)?;
                asked
                    .lock()
                    .insert(request.correlation_id.to_be_bytes(), (request.key, request.version));
                let frame = self.shared.0.lock().on_request(&request, frame.len()).unwrap_or(frame);
                self.until(|state| !state.hold_requests).await;
                to_broker.write_all(&frame).await?;
            }
        };
        let answers = async {
            loop {
                let frame = read_frame(&mut from_broker).await?;
                let (key, version) =
                    asked.lock().remove(&frame[4..8]).expect("an answer has a request");
                // ApiVersions v5 is answered as v4 is.
                let version = if key == ApiKey::ApiVersions { version.min(TYPED) } else { version };
                let frame = self.shared.0.lock().on_answer(Exchange {
                    address: address.clone(),
                    key,
                    version,
                    frame,
                });
                if key == ApiKey::Produce {
                    self.change(|state| {
                        state.held_answers += u64::from(state.hold_produce_answers)
                    });
                    self.until(|state| !state.hold_produce_answers).await;
                }
                to_client.write_all(&frame).await?;
            }
        };
        self.shared.0.lock().open_connections += 1;
        let ended = tokio::select! {
            biased;
            () = self.until(|state| state.cuts != cuts) => Ok(()),
            ended = requests => ended,
            ended = answers => ended,
        };
        self.shared.0.lock().open_connections -= 1;
        ended
    }
}

impl State {
    fn on_request(&mut self, request: &Incoming, len: usize) -> Option<Bytes> {
        let traffic = self.traffic.entry(request.key as i16).or_default();
        traffic.requests += 1;
        traffic.request_bytes += len as u64;
        self.hold_requests |= self.isolate_at.take_if(|key| *key == request.key).is_some();
        if request.key == ApiKey::Produce {
            self.count_resends(request);
        }
        self.rewrite_request.as_mut()?(request)
    }

    fn on_answer(&mut self, exchange: Exchange) -> Bytes {
        let traffic = self.traffic.entry(exchange.key as i16).or_default();
        traffic.response_bytes += exchange.frame.len() as u64;
        self.recorded.iter_mut().for_each(|recorded| recorded.push(exchange.clone()));
        self.rewrite_answer
            .as_mut()
            .and_then(|rewrite| rewrite(&exchange))
            .unwrap_or(exchange.frame)
    }

    fn count_resends(&mut self, request: &Incoming) {
        let produce: ProduceRequest = guard::decode(request.body.clone(), request.version).unwrap();
        for data in produce.topic_data.iter().flat_map(|topic| &topic.partition_data) {
            let header =
                RawBatch::split_off(&mut data.records.as_deref().unwrap()).unwrap().unwrap().header;
            let number =
                (data.index, header.producer_id, header.producer_epoch, header.base_sequence);
            self.resent += u64::from(header.producer_id >= 0 && !self.batches.insert(number));
        }
    }
}

/// Connects to `host:port`.
pub async fn open(dialer: &dyn Dialer, address: &str) -> io::Result<Box<dyn Socket>> {
    let (host, port) = address.rsplit_once(':').unwrap();
    let target = DialTarget::new(host, port.parse().unwrap());
    dialer.connect(target, dialer.resolve(target).await?[0]).await
}

/// A whole frame, with its length.
pub(crate) async fn read_frame(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<Bytes> {
    let len = socket.read_u32().await?;
    let mut frame = vec![0; 4 + len as usize];
    frame[..4].copy_from_slice(&len.to_be_bytes());
    socket.read_exact(&mut frame[4..]).await?;
    Ok(frame.into())
}

impl Dialer for Tap {
    fn resolve<'a>(&'a self, target: DialTarget<'a>) -> DialFuture<'a, Vec<SocketAddr>> {
        Box::pin(async move {
            match &format!("{}:{}", target.host, target.port)[..] {
                Self::UNKNOWN => Err(io::Error::other("no such host")),
                Self::REFUSES | Self::SILENT => Ok(vec![(Ipv4Addr::LOCALHOST, target.port).into()]),
                _ => self.inner.resolve(target).await,
            }
        })
    }

    fn connect<'a>(
        &'a self,
        target: DialTarget<'a>,
        address: SocketAddr,
    ) -> DialFuture<'a, Box<dyn Socket>> {
        Box::pin(async move {
            self.shared.0.lock().dials += 1;
            let (ours, mut theirs) = tokio::io::duplex(256 << 10);
            match &format!("{}:{}", target.host, target.port)[..] {
                Self::REFUSES => return Err(io::ErrorKind::ConnectionRefused.into()),
                _ if self.shared.0.lock().severed => return Err(io::ErrorKind::NetworkDown.into()),
                Self::SILENT => drop(tokio::spawn(async move {
                    tokio::io::copy(&mut theirs, &mut tokio::io::sink()).await
                })),
                _ if !self.active => return self.inner.connect(target, address).await,
                _ => {
                    let redirect = self.shared.0.lock().redirect.clone();
                    let broker = match redirect {
                        Some((dialer, elsewhere)) => open(&*dialer, &elsewhere).await?,
                        None => self.inner.connect(target, address).await?,
                    };
                    let cuts = self.shared.0.lock().cuts;
                    tokio::spawn(self.clone().relay(
                        theirs,
                        broker,
                        format!("{}:{}", target.host, target.port).into(),
                        cuts,
                    ));
                }
            }
            let link = self.shared.0.lock().link.clone();
            Ok(match link {
                Some(link) => Box::new(link.carry(ours)) as Box<dyn Socket>,
                None => Box::new(ours),
            })
        })
    }
}
