//! Who may do what, by the rules of Kafka's `StandardAuthorizer`. Codes are those of the protocol.

use std::collections::BTreeSet;

use ottla_wire::ResponseError;
use ottla_wire::messages::ApiKey;

pub(crate) const ANONYMOUS: &str = "User:ANONYMOUS";
pub(crate) const CLUSTER_NAME: &str = "kafka-cluster";
pub(crate) const PREFIXED: i8 = 4;
pub(crate) const DENY: i8 = 2;
/// Every client counts as coming from here.
const HOST: &str = "127.0.0.1";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Resource {
    Topic = 2,
    Group = 3,
    Cluster = 4,
    TransactionalId = 5,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Operation {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Acl {
    pub(crate) resource: i8,
    pub(crate) name: String,
    pub(crate) pattern: i8,
    pub(crate) principal: String,
    pub(crate) host: String,
    pub(crate) operation: i8,
    pub(crate) permission: i8,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Authorizer {
    pub(crate) super_users: BTreeSet<String>,
    pub(crate) acls: BTreeSet<Acl>,
}

impl Resource {
    pub(crate) fn denial(self) -> ResponseError {
        match self {
            Self::Topic => ResponseError::TopicAuthorizationFailed,
            Self::Group => ResponseError::GroupAuthorizationFailed,
            Self::Cluster => ResponseError::ClusterAuthorizationFailed,
            Self::TransactionalId => ResponseError::TransactionalIdAuthorizationFailed,
        }
    }

    /// What a request needs to be allowed on a resource of this type that it names.
    pub(crate) fn operation_for(self, api: ApiKey) -> Operation {
        use ApiKey::*;
        match (self, api) {
            (_, DescribeConfigs) => Operation::DescribeConfigs,
            (_, IncrementalAlterConfigs | AlterClientQuotas) => Operation::AlterConfigs,
            (_, CreateTopics) => Operation::Create,
            (_, CreatePartitions | CreateAcls | DeleteAcls) => Operation::Alter,
            (Self::Topic, DeleteTopics | DeleteRecords) => Operation::Delete,
            (Self::Group, DeleteGroups | OffsetDelete | DeleteShareGroupOffsets) => {
                Operation::Delete
            }
            (_, FindCoordinator | Metadata | ListOffsets | OffsetForLeaderEpoch | OffsetFetch) => {
                Operation::Describe
            }
            (_, ListGroups | DescribeGroups | ConsumerGroupDescribe | ShareGroupDescribe) => {
                Operation::Describe
            }
            (_, DescribeShareGroupOffsets | DescribeAcls) => Operation::Describe,
            (Self::Topic, ConsumerGroupHeartbeat | ShareGroupHeartbeat) => Operation::Describe,
            (Self::TransactionalId, _) | (_, Produce | AddPartitionsToTxn) => Operation::Write,
            _ => Operation::Read,
        }
    }
}

impl Acl {
    pub(crate) fn covers(&self, name: &str) -> bool {
        match self.pattern {
            PREFIXED => name.starts_with(&self.name),
            _ => self.name == name || self.name == "*",
        }
    }

    /// To be allowed to use or change something is to be allowed to describe it.
    fn concerns(&self, operation: Operation) -> bool {
        use Operation::*;
        let implying: &[Operation] = match operation {
            Describe if self.permission != DENY => &[Read, Write, Delete, Alter],
            DescribeConfigs if self.permission != DENY => &[AlterConfigs],
            _ => &[],
        };
        [All, operation].iter().chain(implying).any(|known| *known as i8 == self.operation)
    }
}

impl Authorizer {
    /// It takes an ACL that allows it, and none that denies it.
    pub(crate) fn allows(
        &self,
        principal: &str,
        operation: Operation,
        resource: Resource,
        name: &str,
    ) -> bool {
        let mut matching =
            self.of(principal, operation, resource).filter(|acl| acl.covers(name)).peekable();
        self.super_users.contains(principal)
            || (matching.peek().is_some() && matching.all(|acl| acl.permission != DENY))
    }

    /// Whether there is any resource of this type on which it is allowed.
    pub(crate) fn allows_any(
        &self,
        principal: &str,
        operation: Operation,
        resource: Resource,
    ) -> bool {
        self.of(principal, operation, resource)
            .any(|acl| self.allows(principal, operation, resource, &acl.name))
    }

    fn of(
        &self,
        principal: &str,
        operation: Operation,
        resource: Resource,
    ) -> impl Iterator<Item = &Acl> {
        self.acls.iter().filter(move |acl| {
            acl.resource == resource as i8
                && [principal, "User:*"].contains(&&*acl.principal)
                && [HOST, "*"].contains(&&*acl.host)
                && acl.concerns(operation)
        })
    }
}
