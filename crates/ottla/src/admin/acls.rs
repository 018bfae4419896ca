//! Access control lists: DescribeAcls, CreateAcls and DeleteAcls.

use std::fmt;

use ottla_wire::messages::create_acls_request::AclCreation;
use ottla_wire::messages::delete_acls_request::DeleteAclsFilter;
use ottla_wire::messages::{ApiKey, CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use ottla_wire::text;

use super::call::{AdminCall, AdminConnection, CallKind, Target};
use super::response::{check, only_entry};
use super::{Admin, Outcomes};
use crate::error::Result;
use crate::types::Arrange;

/// In a filter, this stands for every resource type, pattern type, operation and permission type.
const ANY: i8 = 1;

// Pattern types (KIP-290). MATCH is for filters only, and selects every pattern that covers a name.
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;

// Permission types.
const DENY: i8 = 2;
const ALLOW: i8 = 3;

/// Declares an enum whose discriminants are the protocol's codes.
macro_rules! wire_enum {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $code:literal),* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        #[expect(missing_docs, reason = "each is named as in Kafka's documentation")]
        pub enum $name {
            /// One that is newer than this client.
            Unknown = 0,
            $($variant = $code),*
        }

        impl $name {
            pub(super) fn from_code(code: i8) -> Self {
                match code {
                    $($code => Self::$variant,)*
                    _ => Self::Unknown,
                }
            }
        }
    };
}

wire_enum! {
    /// The type of resource that an [`Acl`] is about. The cluster's name is `kafka-cluster`.
    #[doc(alias = "ResourceType")]
    AclResource { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7 }
}

wire_enum! {
    /// What an [`Acl`] allows or denies.
    AclOperation {
        All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8, ClusterAction = 9,
        DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12, CreateTokens = 13, DescribeTokens = 14,
        TwoPhaseCommit = 15
    }
}

/// One rule of access.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[must_use]
#[doc(alias = "AclBinding")]
pub struct Acl {
    /// Whom it is about, such as `User:alice`.
    pub principal: String,
    /// The address that they connect from, or `*`.
    pub host: String,
    /// Whether it allows, and does not deny.
    pub allows: bool,
    /// What it allows or denies.
    pub operation: AclOperation,
    /// The type of the resource.
    pub resource: AclResource,
    /// The resource's name, or `*`.
    pub name: String,
    /// Whether it covers every name that starts with that one.
    pub is_prefix: bool,
}

impl Acl {
    /// Allows `principal` an operation on the resource of this name, from any host.
    pub fn allow(
        principal: impl Into<String>,
        operation: AclOperation,
        resource: AclResource,
        name: impl Into<String>,
    ) -> Self {
        Self {
            principal: principal.into(),
            host: "*".into(),
            allows: true,
            operation,
            resource,
            name: name.into(),
            is_prefix: false,
        }
    }

    /// Denies it, whatever other rules allow.
    pub fn deny(
        principal: impl Into<String>,
        operation: AclOperation,
        resource: AclResource,
        name: impl Into<String>,
    ) -> Self {
        Self { allows: false, ..Self::allow(principal, operation, resource, name) }
    }

    /// Covers every name that starts with the one given.
    pub fn prefixed(self) -> Self {
        Self { is_prefix: true, ..self }
    }

    /// Applies only to connections from this IP address.
    pub fn host(self, host: impl Into<String>) -> Self {
        Self { host: host.into(), ..self }
    }

    fn pattern_type(&self) -> i8 {
        if self.is_prefix { PREFIXED } else { LITERAL }
    }

    fn permission_type(&self) -> i8 {
        if self.allows { ALLOW } else { DENY }
    }
}

/// Selects ACLs. An [`Acl`] converts to the filter that selects it alone.
#[derive(Clone, PartialEq)]
#[must_use]
#[doc(alias = "AclBindingFilter")]
pub struct AclFilter(DeleteAclsFilter);

impl AclFilter {
    /// Selects every ACL.
    pub fn any() -> Self {
        let filter = DeleteAclsFilter::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(None)
            .with_pattern_type_filter(ANY)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        Self(filter)
    }

    /// Only those about this principal.
    pub fn principal(self, principal: &str) -> Self {
        Self(self.0.with_principal_filter(Some(text(principal))))
    }

    /// Only those that were written for this name, as a whole name or as a prefix.
    pub fn resource(self, resource: AclResource, name: &str) -> Self {
        let filter = self.0.with_resource_type_filter(resource as i8).with_pattern_type_filter(ANY);
        Self(filter.with_resource_name_filter(Some(text(name))))
    }

    /// Only those that apply to this name, wildcards and shorter prefixes included.
    pub fn covering(self, resource: AclResource, name: &str) -> Self {
        Self(self.resource(resource, name).0.with_pattern_type_filter(MATCH))
    }

    /// Only those for this operation.
    pub fn operation(self, operation: AclOperation) -> Self {
        Self(self.0.with_operation(operation as i8))
    }

    fn strings(&self) -> impl Iterator<Item = &str> {
        let strings = [&self.0.principal_filter, &self.0.resource_name_filter, &self.0.host_filter];
        strings.into_iter().filter_map(|string| string.as_deref())
    }
}

impl fmt::Debug for AclFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AclFilter")
            .field("principal", &self.0.principal_filter.as_deref())
            .field("name", &self.0.resource_name_filter.as_deref())
            .finish_non_exhaustive()
    }
}

impl From<Acl> for AclFilter {
    fn from(acl: Acl) -> Self {
        let Self(filter) = Self::any()
            .principal(&acl.principal)
            .resource(acl.resource, &acl.name)
            .operation(acl.operation);
        let filter = filter
            .with_pattern_type_filter(acl.pattern_type())
            .with_permission_type(acl.permission_type())
            .with_host_filter(Some(text(&acl.host)));
        Self(filter)
    }
}

/// ACLs. The cluster needs an authorizer.
impl Admin {
    /// The ACLs that a filter selects, in order.
    #[doc(alias = "describeAcls")]
    pub async fn describe_acls(&self, filter: AclFilter) -> Result<Vec<Acl>> {
        let call =
            AdminCall::new(Target::AnyBroker, "describe ACLs").with_strings(filter.strings());
        let AclFilter(filter) = filter;
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(filter.resource_type_filter)
            .with_resource_name_filter(filter.resource_name_filter)
            .with_pattern_type_filter(filter.pattern_type_filter)
            .with_principal_filter(filter.principal_filter)
            .with_host_filter(filter.host_filter)
            .with_operation(filter.operation)
            .with_permission_type(filter.permission_type);
        let send = async |connection: AdminConnection| {
            let response = connection.send(request.clone()).await?;
            check(ApiKey::DescribeAcls, response.error_code, &response.error_message)?;
            Ok(response.resources)
        };
        let resources = self.runner.one(CallKind::Read, call, send).await?;

        let mut acls = Vec::new();
        for resource in &resources {
            for entry in &resource.acls {
                acls.push(Acl {
                    principal: entry.principal.to_string(),
                    host: entry.host.to_string(),
                    allows: entry.permission_type == ALLOW,
                    operation: AclOperation::from_code(entry.operation),
                    resource: AclResource::from_code(resource.resource_type),
                    name: resource.resource_name.to_string(),
                    is_prefix: resource.pattern_type == PREFIXED,
                });
            }
        }
        acls.arrange();
        Ok(acls)
    }

    /// Creates ACLs. One that exists already is no error.
    #[doc(alias = "createAcls")]
    pub async fn create_acls(&self, acls: impl IntoIterator<Item = Acl>) -> Outcomes<Acl> {
        let call = |acl: &Acl| {
            let description = format!("create an ACL for {} on {:?}", acl.principal, acl.name);
            AdminCall::new(Target::Controller, description).with_strings([
                &acl.principal,
                &acl.name,
                &acl.host,
            ])
        };
        self.runner.each(CallKind::Change, Vec::from_iter(acls), call, create_acl).await
    }

    /// Deletes the ACLs that each filter selects, and gives them.
    #[doc(alias = "deleteAcls")]
    pub async fn delete_acls(
        &self,
        filters: impl IntoIterator<Item = impl Into<AclFilter>>,
    ) -> Outcomes<AclFilter, Vec<Acl>> {
        let filters = filters.into_iter().map(Into::into).collect();
        let call = |filter: &AclFilter| {
            AdminCall::new(Target::Controller, "delete ACLs").with_strings(filter.strings())
        };
        self.runner.each(CallKind::Change, filters, call, delete_matching).await
    }
}

async fn create_acl(connection: AdminConnection, acl: Acl) -> Result<()> {
    let creation = AclCreation::default()
        .with_resource_type(acl.resource as i8)
        .with_resource_name(text(&acl.name))
        .with_resource_pattern_type(acl.pattern_type())
        .with_principal(text(&acl.principal))
        .with_host(text(&acl.host))
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission_type());
    let request = CreateAclsRequest::default().with_creations(vec![creation]);
    let response = connection.send(request).await?;
    let result = only_entry(response.results)?;
    check(ApiKey::CreateAcls, result.error_code, &result.error_message)
}

async fn delete_matching(connection: AdminConnection, filter: AclFilter) -> Result<Vec<Acl>> {
    let request = DeleteAclsRequest::default().with_filters(vec![filter.0]);
    let response = connection.send(request).await?;
    let result = only_entry(response.filter_results)?;
    check(ApiKey::DeleteAcls, result.error_code, &result.error_message)?;

    let mut deleted = Vec::new();
    for entry in &result.matching_acls {
        check(ApiKey::DeleteAcls, entry.error_code, &entry.error_message)?;
        deleted.push(Acl {
            principal: entry.principal.to_string(),
            host: entry.host.to_string(),
            allows: entry.permission_type == ALLOW,
            operation: AclOperation::from_code(entry.operation),
            resource: AclResource::from_code(entry.resource_type),
            name: entry.resource_name.to_string(),
            is_prefix: entry.pattern_type == PREFIXED,
        });
    }
    Ok(deleted)
}
