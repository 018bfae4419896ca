//! Strategies that the application brings.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::AssignContext;
use super::owners::Owners;
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::types::{Gather, TopicPartition};

/// Decides who reads what in a classic group. It runs in the group's leader, on a thread of its
/// own, and must end within the session timeout.
///
/// ```
/// use std::collections::BTreeMap;
/// use ottla::{AssignContext, Assignor, BoxError, CustomStrategy, Strategy, TopicPartition};
///
/// /// One member reads everything, and the others stand by.
/// struct Standby;
///
/// impl Assignor for Standby {
///     fn assign(&self, group: &AssignContext) -> Result<BTreeMap<TopicPartition, String>, BoxError> {
///         let owners = group.partitions().filter_map(|partition| {
///             let first = group.members().iter().find(|m| m.subscribes_to(partition.topic()))?;
///             Some((partition, first.id().to_owned()))
///         });
///         Ok(owners.collect())
///     }
/// }
///
/// let strategy: Strategy = CustomStrategy::new("standby", Standby).cooperative().into();
/// ```
pub trait Assignor: Send + Sync + 'static {
    /// The id of the member that is to read each partition. Nobody reads one that is left out.
    ///
    /// # Errors
    ///
    /// A receive of the leader returns the error, and the rebalance starts again.
    fn assign(&self, group: &AssignContext) -> Result<BTreeMap<TopicPartition, String>, BoxError>;
}

/// An [`Assignor`] under the name by which a group's members agree on it.
#[derive(Clone)]
#[must_use]
pub struct CustomStrategy {
    pub(super) name: Arc<str>,
    pub(super) is_cooperative: bool,
    pub(crate) user_data: Option<Bytes>,
    assignor: Arc<dyn Assignor>,
}

impl CustomStrategy {
    /// An eager strategy: every rebalance stops every member.
    pub fn new(name: impl AsRef<str>, assignor: impl Assignor) -> Self {
        let name = name.as_ref().into();
        let assignor = Arc::new(assignor);
        Self { name, is_cooperative: false, user_data: None, assignor }
    }

    /// Lets members keep their partitions through a rebalance. The assignor need not know: a
    /// partition that moves is held back until its owner has let go, and a second round follows.
    pub fn cooperative(self) -> Self {
        Self { is_cooperative: true, ..self }
    }

    /// Bytes for the leader's assignor, which reads them from [`GroupMember`](crate::GroupMember).
    pub fn user_data(self, data: impl Into<Bytes>) -> Self {
        Self { user_data: Some(data.into()), ..self }
    }

    pub(super) fn assign(&self, group: &AssignContext) -> Result<Owners> {
        let fault = |what: String| {
            Error::new(ErrorKind::Application, format!("the assignor {:?} {what}", self.name))
        };
        let places: BTreeMap<_, _> = group.members().iter().map(|m| m.id()).zip(0..).gather();
        let owners =
            self.assignor.assign(group).map_err(|e| fault("failed".into()).caused_by(e))?;
        let owners = owners.into_iter().map(|(partition, id)| {
            let count = group.counts.get(partition.topic()).copied().unwrap_or(0);
            let why = match places.get(&id[..]) {
                _ if !(0..count as i32).contains(&partition.partition) => "it is not on offer",
                None => "there is no such member",
                Some(&at) if group.members()[at].subscribes_to(partition.topic()) => {
                    return Ok((partition, at));
                }
                Some(_) => "that member does not subscribe to the topic",
            };
            Err(fault(format!("gave {partition} to {id:?}, but {why}")))
        });
        owners.collect()
    }
}

/// Strategies of one name are one strategy, as they are to the group.
impl PartialEq for CustomStrategy {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for CustomStrategy {}

impl fmt::Debug for CustomStrategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
