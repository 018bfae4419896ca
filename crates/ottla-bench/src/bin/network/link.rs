//! A network path with a rate and a delay, which all of one client's connections share.
//!
//! Each direction is a bottleneck with a short queue, and then a delay. A connection that finds the
//! queue full waits its turn, so connections share the rate evenly, and the sender's socket fills
//! up as it would on a real path. Nothing is lost, and there is no slow start.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::time::{Instant, sleep_until};

/// How long the bottleneck takes to empty its queue when that is full.
const QUEUE: Duration = Duration::from_millis(100);
/// The payload of one TCP segment on Ethernet.
pub const SEGMENT: usize = 1448;

/// A link's rate, in each direction, and its round trip.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub kilobits: u64,
    pub round_trip_ms: u64,
}

impl Shape {
    /// For the cases in which the link is not what is tested.
    pub const NEARBY: Self = Self { kilobits: 100_000, round_trip_ms: 2 };

    pub fn bytes_per_second(self) -> f64 {
        self.kilobits as f64 * 1000.0 / 8.0
    }

    pub fn round_trip(self) -> Duration {
        Duration::from_millis(self.round_trip_ms)
    }
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.kilobits {
            ..1000 => write!(f, "{} kbit/s, {} ms", self.kilobits, self.round_trip_ms),
            _ => write!(f, "{} Mbit/s, {} ms", self.kilobits / 1000, self.round_trip_ms),
        }
    }
}

/// One direction of a link.
pub struct Direction {
    shape: Shape,
    /// When the bottleneck will have sent all that is queued. Tokio's lock is first come, first served.
    free_at: Mutex<Instant>,
}

impl Direction {
    pub fn new(shape: Shape) -> Self {
        Self { shape, free_at: Mutex::new(Instant::now()) }
    }

    /// Carries one connection's bytes until it ends, and shows them to `observe` as they set out.
    pub async fn carry(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        mut observe: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        let rate = self.shape.bytes_per_second();
        // Five milliseconds' worth at a time keeps a fast link's CPU low.
        let chunk_size = ((rate / 200.0) as usize).max(SEGMENT);
        // The receive window: enough to fill the link, and all that a peer that stops reading is sent.
        let in_transit = rate * (QUEUE + self.shape.round_trip()).as_secs_f64();
        let window = &Semaphore::new(in_transit as usize + 4 * chunk_size);
        let (departures, mut arrivals) = mpsc::unbounded_channel();

        let send = async move {
            let mut buffer = vec![0; chunk_size];
            // A reset ends the connection like a close: what is on its way still arrives.
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                observe(&buffer[..length]);
                let room = window.acquire_many(length as u32).await.unwrap();
                let arrival = self.enqueue(length).await;
                let _ = departures.send((arrival, buffer[..length].to_vec(), room));
            }
            Ok(())
        };
        let deliver = async move {
            while let Some((arrival, bytes, _room)) = arrivals.recv().await {
                sleep_until(arrival).await;
                to.write_all(&bytes).await?;
            }
            Ok(())
        };
        tokio::try_join!(send, deliver).map(drop)
    }

    /// Waits for room in the queue, and says when so many bytes will reach the other end.
    async fn enqueue(&self, length: usize) -> Instant {
        let mut free_at = self.free_at.lock().await;
        if *free_at > Instant::now() + QUEUE {
            sleep_until(*free_at - QUEUE).await;
        }
        let sending = Duration::from_secs_f64(length as f64 / self.shape.bytes_per_second());
        *free_at = Instant::now().max(*free_at) + sending;
        *free_at + self.shape.round_trip() / 2
    }
}
