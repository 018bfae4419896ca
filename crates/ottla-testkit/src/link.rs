//! A network link with a rate and a delay.
//!
//! Each direction of each connection is cut into small pieces. A piece books its time on the link
//! only when the one before it has nearly left, so busy connections take turns, and together never
//! exceed the rate.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::time::{Instant, sleep, sleep_until};

use crate::state::FOREVER;

/// How much a sender can write ahead of the link, as into a kernel's send buffer.
pub(crate) const SEND_BUFFER: usize = 128 << 10;
/// How much one connection can have sent that its peer has not taken, like TCP's window.
const WINDOW: usize = 4 << 20;
const LARGEST_PIECE: u64 = 64 << 10;
/// Timers fire up to a millisecond late. Booking this far ahead keeps the link from idling.
const BOOK_AHEAD: Duration = Duration::from_millis(5);

/// A network link with a rate and a delay, which all the connections over it share.
///
/// Each direction has the whole rate, and busy connections get equal parts of it. Bytes arrive in
/// small pieces. As with a kernel's socket, writes are accepted ahead of the link, and even if the
/// peer reads nothing, until the buffers are full. A new connection spends one round trip on its
/// handshake. Nothing is lost, and there is no slow start.
///
/// Put a whole cluster behind it with [`ClusterBuilder::link`](crate::ClusterBuilder::link), or one
/// client with [`carry`](Self::carry). A clone is the same link.
///
/// ```
/// use std::time::Duration;
/// use ottla_testkit::{Cluster, Link};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> std::io::Result<()> {
/// let link = Link::new(125_000, Duration::from_millis(40)); // 1 Mbit/s
/// let cluster = Cluster::builder().link(link.clone()).start().await?;
/// link.set_rate(25_000);
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct Link(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    state: Mutex<State>,
    rate_changed: Notify,
}

#[derive(Debug)]
struct State {
    rate: u64,
    round_trip: Duration,
    /// For each direction, when the last piece that has booked it will have left.
    free_at: [Option<Instant>; 2],
}

#[derive(Debug, Clone, Copy)]
enum Direction {
    ToBroker,
    ToClient,
}

/// One piece's time on the link.
struct Booking {
    len: usize,
    leaves_at: Instant,
    arrives_at: Instant,
}

/// Bytes on their way, and when they arrive.
type Piece = (Instant, Vec<u8>);

// A panic cannot leave it half changed, and a `ClusterBuilder` that holds one must stay unwind-safe.
impl std::panic::UnwindSafe for Link {}
impl std::panic::RefUnwindSafe for Link {}

impl Link {
    /// A link that carries so many bytes a second each way, `u64::MAX` for any number. Each way
    /// takes half of `round_trip`.
    pub fn new(bytes_per_second: u64, round_trip: Duration) -> Self {
        let round_trip = round_trip.min(FOREVER);
        let state = State { rate: bytes_per_second, round_trip, free_at: [None; 2] };
        Self(Arc::new(Inner { state: Mutex::new(state), rate_changed: Notify::new() }))
    }

    /// Changes the rate, for open connections too. At zero, bytes wait until it is raised.
    pub fn set_rate(&self, bytes_per_second: u64) {
        self.0.state.lock().rate = bytes_per_second;
        self.0.rate_changed.notify_waiters();
    }

    /// Changes the delay, for open connections too. Bytes stay in their order.
    pub fn set_round_trip(&self, round_trip: Duration) {
        self.0.state.lock().round_trip = round_trip.min(FOREVER);
    }

    /// Puts the link in front of a client's socket, and gives the stream to use in its place. The
    /// socket may lead to any server, real Kafka included.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn carry<S>(&self, socket: S) -> impl AsyncRead + AsyncWrite + Send + Unpin + use<S>
    where
        S: AsyncRead + AsyncWrite + Send + 'static,
    {
        let (client, near_end) = tokio::io::duplex(SEND_BUFFER);
        tokio::spawn(self.clone().relay(near_end, socket));
        client
    }

    /// Carries one connection until both sides have closed it, or bytes reach a side that has. TCP
    /// resets the connection then.
    pub(crate) async fn relay(
        self,
        client: impl AsyncRead + AsyncWrite,
        broker: impl AsyncRead + AsyncWrite,
    ) -> io::Result<()> {
        let handshake = self.0.state.lock().round_trip;
        sleep(handshake).await;
        let (from_client, to_client) = tokio::io::split(client);
        let (from_broker, to_broker) = tokio::io::split(broker);
        tokio::try_join!(
            self.forward(Direction::ToBroker, from_client, to_broker),
            self.forward(Direction::ToClient, from_broker, to_client),
        )?;
        Ok(())
    }

    async fn forward(
        &self,
        direction: Direction,
        source: impl AsyncRead + Unpin,
        destination: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let window = Semaphore::new(WINDOW);
        let (in_flight, arriving) = mpsc::unbounded_channel();
        tokio::try_join!(
            self.send(direction, source, &window, in_flight),
            deliver(arriving, &window, destination),
        )?;
        Ok(())
    }

    async fn send(
        &self,
        direction: Direction,
        mut source: impl AsyncRead + Unpin,
        window: &Semaphore,
        in_flight: mpsc::UnboundedSender<Piece>,
    ) -> io::Result<()> {
        let mut buffer = vec![0; 1024];
        loop {
            let read = source.read(&mut buffer).await?;
            window.acquire_many(read as u32).await.map_err(io::Error::other)?.forget();
            let mut rest = &buffer[..read];
            // The end of the stream travels as an empty piece, so that it takes its time too.
            loop {
                let booking = self.book(direction, rest.len()).await;
                let (piece, later) = rest.split_at(booking.len);
                in_flight.send((booking.arrives_at, piece.to_vec())).map_err(io::Error::other)?;
                if booking.leaves_at > Instant::now() + BOOK_AHEAD {
                    sleep_until(booking.leaves_at - BOOK_AHEAD).await;
                }
                rest = later;
                if rest.is_empty() {
                    break;
                }
            }
            if read == 0 {
                return Ok(());
            }
            // Most connections carry little, so the buffer grows only on one that fills it.
            if read == buffer.len() {
                buffer.resize((4 * read).min(LARGEST_PIECE as usize), 0);
            }
        }
    }

    /// Books the link for the next piece of `waiting` bytes.
    async fn book(&self, direction: Direction, waiting: usize) -> Booking {
        loop {
            let rate_changed = self.0.rate_changed.notified();
            if let Some(booking) = self.0.state.lock().book(direction, waiting) {
                return booking;
            }
            rate_changed.await;
        }
    }
}

impl State {
    /// `None` while the rate is zero.
    fn book(&mut self, direction: Direction, waiting: usize) -> Option<Booking> {
        let len = piece_size(self.rate).min(waiting as u64);
        let on_the_wire = Duration::from_nanos((len * 1_000_000_000).checked_div(self.rate)?);
        let now = Instant::now();
        let free_at = &mut self.free_at[direction as usize];
        let leaves_at = free_at.map_or(now, |free_at| free_at.max(now)) + on_the_wire;
        *free_at = Some(leaves_at);
        Some(Booking { len: len as usize, leaves_at, arrives_at: leaves_at + self.round_trip / 2 })
    }
}

/// A fiftieth of a second's worth. A slow link takes up to a quarter of a second's worth, since
/// every piece costs a timer.
fn piece_size(rate: u64) -> u64 {
    let smallest = (rate / 4).clamp(1, 512);
    (rate / 50).clamp(smallest, LARGEST_PIECE)
}

async fn deliver(
    mut arriving: mpsc::UnboundedReceiver<Piece>,
    window: &Semaphore,
    mut destination: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    while let Some((arrives_at, piece)) = arriving.recv().await {
        if arrives_at > Instant::now() {
            sleep_until(arrives_at).await;
        }
        destination.write_all(&piece).await?;
        destination.flush().await?;
        window.add_permits(piece.len());
    }
    destination.shutdown().await
}
