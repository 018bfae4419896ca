//! Counting what crosses a link, from the first bytes of each Kafka frame.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use ottla_wire::messages::ApiKey;

/// What has crossed a link.
#[derive(Debug, Clone, Default)]
pub struct Traffic {
    by_api: BTreeMap<i16, u64>,
    /// Of Metadata requests and their responses.
    pub metadata_bytes: u64,
    pub most_connections: u64,
    connections: u64,
}

impl Traffic {
    pub fn requests(&self) -> u64 {
        self.by_api.values().sum()
    }

    /// Like "120 Fetch, 4 Metadata".
    pub fn by_api(&self) -> String {
        let mut parts = Vec::new();
        for (&key, count) in &self.by_api {
            match ApiKey::try_from(key) {
                Ok(api) => parts.push(format!("{count} {api:?}")),
                Err(_) => parts.push(format!("{count} of API {key}")),
            }
        }
        if parts.is_empty() { "none".to_owned() } else { parts.join(", ") }
    }

    /// Gives the counts so far, and starts anew with the connections that are open.
    pub fn take(&mut self) -> Self {
        let connections = self.connections;
        let fresh = Self { connections, most_connections: connections, ..Self::default() };
        std::mem::replace(self, fresh)
    }
}

/// Adds one connection, for as long as it lives, to a link's traffic.
pub struct ConnectionMeter<'a> {
    traffic: &'a Mutex<Traffic>,
    /// The correlation ids of the Metadata requests that await a response.
    awaited: Mutex<BTreeSet<[u8; 4]>>,
}

impl<'a> ConnectionMeter<'a> {
    pub fn open(traffic: &'a Mutex<Traffic>) -> Self {
        let mut counts = traffic.lock().unwrap();
        counts.connections += 1;
        counts.most_connections = counts.most_connections.max(counts.connections);
        Self { traffic, awaited: Mutex::default() }
    }

    /// `head` is the API key, the version and the correlation id.
    pub fn on_request(&self, size: usize, head: [u8; 8]) {
        let [key_high, key_low, _, _, correlation_id @ ..] = head;
        let key = i16::from_be_bytes([key_high, key_low]);
        let mut traffic = self.traffic.lock().unwrap();
        *traffic.by_api.entry(key).or_default() += 1;
        if key == ApiKey::Metadata as i16 {
            traffic.metadata_bytes += size as u64;
            self.awaited.lock().unwrap().insert(correlation_id);
        }
    }

    pub fn on_response(&self, size: usize, correlation_id: [u8; 4]) {
        let is_metadata = self.awaited.lock().unwrap().remove(&correlation_id);
        if is_metadata {
            self.traffic.lock().unwrap().metadata_bytes += size as u64;
        }
    }
}

impl Drop for ConnectionMeter<'_> {
    fn drop(&mut self) {
        self.traffic.lock().unwrap().connections -= 1;
    }
}

/// Makes a reader of a stream's bytes, however they are cut, that calls `on_frame` with each
/// frame's whole size and the `HEAD` bytes that follow its length.
pub fn frames<const HEAD: usize>(mut on_frame: impl FnMut(usize, [u8; HEAD])) -> impl FnMut(&[u8]) {
    let mut start = Vec::new();
    let mut to_skip = 0;
    move |mut bytes| {
        while !bytes.is_empty() {
            if to_skip > 0 {
                let skipped = bytes.len().min(to_skip);
                bytes = &bytes[skipped..];
                to_skip -= skipped;
                continue;
            }
            let (taken, rest) = bytes.split_at(bytes.len().min(4 + HEAD - start.len()));
            start.extend(taken);
            bytes = rest;
            if start.len() == 4 + HEAD {
                let length = u32::from_be_bytes(start[..4].try_into().unwrap()) as usize;
                on_frame(4 + length, start[4..].try_into().unwrap());
                to_skip = length - HEAD;
                start.clear();
            }
        }
    }
}
