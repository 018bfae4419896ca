//! One client's task: `MODE SEEDS TOPIC PARTITIONS COUNT CODEC POOL SIZE INTERVAL_NS`.
//!
//! The pool is a file of records, each a 12-byte key and a value of SIZE bytes. With an interval,
//! records are paced and do not linger, and each value starts with the moment at which it was due.
//! With `BENCH_CA` in its environment, it uses TLS and trusts that file.
//! The result is one line: CPU and elapsed nanoseconds, peak bytes, and the median and 99th
//! percentile of the latency in nanoseconds.

use std::hint::black_box;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use bytes::Bytes;

pub const KEY_LEN: usize = 12;
pub const BUFFER: usize = 64 << 20;

pub type Outcome = Result<(), Box<dyn std::error::Error>>;

pub struct Job {
    pub mode: String,
    pub seeds: String,
    pub topic: &'static str,
    pub partitions: i32,
    pub count: u64,
    pub codec: String,
    pub ca: Option<String>,
    pool: &'static [u8],
    pub size: usize,
    interval: u64,
    began: (Instant, Duration),
    seen: u64,
    latencies: Vec<u64>,
}

impl Job {
    /// Reads the arguments and the pool, runs `work`, and prints the result.
    pub fn run(work: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let arguments: Vec<_> = std::env::args().skip(1).collect();
        let [mode, seeds, topic, partitions, count, codec, pool, size, interval] =
            <[String; 9]>::try_from(arguments).or(Err("it takes nine arguments"))?;
        let mut job = Self {
            pool: if mode.starts_with("consume") { &[] } else { std::fs::read(pool)?.leak() },
            mode,
            seeds,
            topic: topic.leak(),
            partitions: partitions.parse()?,
            count: count.parse()?,
            codec,
            ca: std::env::var("BENCH_CA").ok(),
            size: size.parse()?,
            interval: interval.parse()?,
            seen: 0,
            latencies: Vec::new(),
            began: (Instant::now(), cpu_time()),
        };
        work(&mut job)?;
        let (cpu, elapsed) =
            ((cpu_time() - job.began.1).as_nanos(), job.began.0.elapsed().as_nanos());
        // The first fifth is the client's start.
        let mut latencies = job.latencies.split_off(job.latencies.len() / 5);
        latencies.sort();
        let [median, tail] =
            [50, 99].map(|share| *latencies.get(latencies.len() * share / 100).unwrap_or(&0));
        println!("{cpu} {elapsed} {} {median} {tail}", peak_memory().ok_or("no peak memory")?);
        Ok(())
    }

    /// The same, on tokio's default runtime.
    pub fn run_async(work: impl AsyncFnOnce(&mut Self) -> Outcome) -> Outcome {
        let runtime = tokio::runtime::Runtime::new()?;
        let outcome = Self::run(|job| runtime.block_on(work(job)));
        runtime.shutdown_background();
        outcome
    }

    pub fn is_producer(&self) -> bool {
        self.mode.starts_with("produce")
    }

    pub fn is_paced(&self) -> bool {
        self.interval > 0
    }

    pub fn linger(&self) -> Duration {
        Duration::from_millis(if self.interval == 0 { 5 } else { 0 })
    }

    /// Keys and values that cost nothing to clone.
    #[inline]
    pub fn pool(&self) -> impl Iterator<Item = (&'static [u8], &'static [u8])> + use<> {
        self.pool.chunks_exact(KEY_LEN + self.size).map(|record| record.split_at(KEY_LEN)).cycle()
    }

    /// What to send. If it is paced, it blocks until each record is due.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = (&'static [u8], &'static [u8])> + use<> {
        let (interval, mut due) = (self.interval, wall_ns());
        self.pool().take(self.count as usize).map(move |(key, value)| {
            if interval == 0 {
                return (key, value);
            }
            due += interval;
            std::thread::sleep(Duration::from_nanos(due.saturating_sub(wall_ns())));
            (key, &*[&due.to_be_bytes(), &value[8..]].concat().leak())
        })
    }

    pub fn records_as_bytes(&self) -> impl Iterator<Item = (Bytes, Bytes)> + use<> {
        self.records().map(|(key, value)| (Bytes::from_static(key), Bytes::from_static(value)))
    }

    /// Touches a received value.
    #[inline]
    pub fn see(&mut self, value: &[u8]) {
        black_box(value.last().copied());
        self.seen += 1;
        if let Some(due) = value.first_chunk().filter(|_| self.interval > 0) {
            self.latencies.push(wall_ns().saturating_sub(u64::from_be_bytes(*due)));
        }
    }

    #[inline]
    pub fn wants_more(&self) -> bool {
        self.seen < self.count
    }
}

pub fn wall_ns() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

fn cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime)
        .try_into()
        .unwrap_or_default()
}

fn peak_memory() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? << 10)
}
