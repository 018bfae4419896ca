//! What a run cost this process.

use std::io::Write;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::failure::Result;

pub(super) struct Meter {
    started: Instant,
    cpu: Option<Duration>,
}

impl Meter {
    pub(super) fn start() -> Self {
        Self { started: Instant::now(), cpu: cpu_time() }
    }

    pub(super) fn report(
        self,
        records: u64,
        bytes: u64,
        mut latencies: Vec<Duration>,
        as_json: bool,
    ) -> Result<()> {
        let seconds = self.started.elapsed().as_secs_f64();
        let cpu = cpu_time()
            .zip(self.cpu)
            .map(|(now, then)| (now - then).as_nanos() as f64 / records as f64);
        let (rate, megabytes, memory) =
            (records as f64 / seconds, bytes as f64 / 1e6 / seconds, peak_memory());
        latencies.sort_unstable();
        let percentile = |share: usize| {
            latencies.get(latencies.len() * share / 100).map(|time| time.as_secs_f64() * 1e3)
        };
        let (median, tail) = (percentile(50), percentile(99));

        let mut out = std::io::stdout();
        if as_json {
            let line = json!({
                "records": records, "seconds": seconds, "records_per_second": rate, "megabytes_per_second": megabytes,
                "cpu_ns_per_record": cpu, "peak_memory_bytes": memory, "latency_p50_ms": median, "latency_p99_ms": tail,
            });
            return Ok(writeln!(out, "{line}")?);
        }
        let unknown = || "not known on this system".to_owned();
        writeln!(out, "records  {records} in {seconds:.2} s")?;
        writeln!(out, "rate     {rate:.0} records/s, {megabytes:.1} MB/s")?;
        writeln!(out, "CPU      {}", cpu.map_or_else(unknown, |ns| format!("{ns:.0} ns/record")))?;
        writeln!(
            out,
            "memory   {}",
            memory.map_or_else(unknown, |bytes| format!("{} MiB at the peak", bytes >> 20))
        )?;
        let Some((median, tail)) = median.zip(tail) else { return Ok(()) };
        Ok(writeln!(out, "latency  {median:.2} ms median, {tail:.2} ms at the 99th percentile")?)
    }
}

/// User and system time, of all threads.
fn cpu_time() -> Option<Duration> {
    #[cfg(unix)]
    return rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime).try_into().ok();
    #[cfg(not(unix))]
    None
}

fn peak_memory() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? << 10)
}
