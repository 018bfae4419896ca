//! Plain values that every layer shares.

mod address;
mod ordering;
mod payload;
mod position;
mod secret;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use address::Address;
pub(crate) use ordering::{Arrange, Gather};
use ottla_wire::Uuid;
pub use payload::{Header, Payload};
pub use position::Position;
pub(crate) use position::{EARLIEST, LATEST};
pub(crate) use secret::{Secret, quoted};

/// The first version of Fetch that names topics by id (KIP-516).
pub(crate) const FIRST_FETCH_WITH_TOPIC_IDS: i16 = 13;

/// One partition of one topic. Cloning it is cheap.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TopicPartition {
    pub(crate) topic: Arc<str>,
    pub(crate) partition: i32,
}

impl TopicPartition {
    /// Names a partition.
    pub fn new(topic: impl AsRef<str>, partition: i32) -> Self {
        Self { topic: topic.as_ref().into(), partition }
    }

    /// Shares the topic's name, which saves memory and makes comparisons quick.
    pub(crate) fn sharing(topic: &Arc<str>, partition: i32) -> Self {
        Self { topic: topic.clone(), partition }
    }

    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's index, from 0.
    pub fn partition(&self) -> i32 {
        self.partition
    }
}

/// By topic, and then by partition.
impl Ord for TopicPartition {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        // The partitions of one topic mostly share its name, and maps of thousands are searched often.
        let is_shared = Arc::ptr_eq(&self.topic, &other.topic);
        let by_topic = if is_shared { Ordering::Equal } else { self.topic.cmp(&other.topic) };
        by_topic.then(self.partition.cmp(&other.partition))
    }
}

impl PartialOrd for TopicPartition {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: AsRef<str>> From<(T, i32)> for TopicPartition {
    fn from((topic, partition): (T, i32)) -> Self {
        Self::new(topic, partition)
    }
}

impl From<&Self> for TopicPartition {
    fn from(partition: &Self) -> Self {
        partition.clone()
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

impl fmt::Debug for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A set of partitions, such as those that a member owns.
pub(crate) type Assignment = BTreeSet<TopicPartition>;

/// A broker's id.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(pub(crate) i32);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A place in a partition's log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct OffsetAndEpoch {
    /// The next offset to read.
    pub(crate) offset: i64,
    /// The leader epoch of the batch just before it, by which truncation is noticed (KIP-320).
    pub(crate) epoch: Option<i32>,
}

impl OffsetAndEpoch {
    pub(crate) fn at(offset: i64) -> Self {
        Self { offset, epoch: None }
    }
}

/// Turns the wire's -1, or any other negative number, into `None`.
pub(crate) fn known<T: PartialOrd + Default>(value: T) -> Option<T> {
    if value >= T::default() { Some(value) } else { None }
}

/// A duration as requests carry it: milliseconds in 32 bits.
pub(crate) fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

/// Groups partitions' items by topic, as requests nest them.
pub(crate) fn by_topic<'a, T>(
    items: impl IntoIterator<Item = (&'a TopicPartition, T)>,
) -> BTreeMap<&'a str, Vec<T>> {
    let mut topics = BTreeMap::<_, Vec<T>>::new();
    for (partition, item) in items {
        topics.entry(partition.topic()).or_default().push(item);
    }
    topics
}

/// Identifies a partition in a response, which names its topic either by id or by name.
/// The index comes first, so that a search seldom has to compare topics.
pub(crate) fn response_key(
    by_id: bool,
    name: &str,
    id: Uuid,
    partition: i32,
) -> (i32, Uuid, Option<&str>) {
    if by_id { (partition, id, None) } else { (partition, Uuid::nil(), Some(name)) }
}

/// Says what is wrong with a topic's name, by Kafka's rules.
pub(crate) fn check_topic_name(name: &str) -> Result<(), String> {
    let legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if (1..=249).contains(&name.len()) && name.chars().all(legal) && name != "." && name != ".." {
        return Ok(());
    }
    Err(format!(
        "{name:?} is not a valid topic name: use 1 to 249 ASCII letters, digits, '.', '_' and '-'"
    ))
}
