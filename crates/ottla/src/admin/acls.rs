//! Access control lists.

use ottla_wire::messages::create_acls_request::AclCreation;
use ottla_wire::messages::delete_acls_request::DeleteAclsFilter;
use ottla_wire::messages::*;
use ottla_wire::text;

use super::errand::{Contact, Effect, Target, check, only};
use super::{Admin, Outcomes};
use crate::error::Result;

/// In a filter, this stands for every type, pattern, operation and permission.
const ANY: i8 = 1;
/// In a filter, every pattern that covers the name.
const MATCH: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;

macro_rules! coded {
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
            fn of(code: i8) -> Self {
                match code {
                    $($code => Self::$variant,)*
                    _ => Self::Unknown,
                }
            }
        }
    };
}

coded! {
    /// The type of resource that an [`Acl`] is about. The cluster's name is `kafka-cluster`.
    AclResource { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7 }
}

coded! {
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
        let (principal, name) = (principal.into(), name.into());
        Self {
            principal,
            host: "*".into(),
            allows: true,
            operation,
            resource,
            name,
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

    fn codes(&self) -> (i8, i8) {
        (if self.is_prefix { PREFIXED } else { LITERAL }, if self.allows { ALLOW } else { DENY })
    }
}

/// Selects ACLs. An [`Acl`] converts to the filter that selects it alone.
#[derive(Clone, PartialEq)]
#[must_use]
pub struct AclFilter(DeleteAclsFilter);

impl AclFilter {
    /// Selects every ACL.
    pub fn any() -> Self {
        let filter = DeleteAclsFilter::default()
            .with_resource_type_filter(ANY)
            .with_pattern_type_filter(ANY);
        let filter = filter.with_operation(ANY).with_permission_type(ANY).with_host_filter(None);
        Self(filter.with_resource_name_filter(None).with_principal_filter(None))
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

    fn texts(&self) -> impl Iterator<Item = &str> {
        let texts = [&self.0.principal_filter, &self.0.resource_name_filter, &self.0.host_filter];
        texts.into_iter().filter_map(|text| text.as_deref())
    }
}

impl std::fmt::Debug for AclFilter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AclFilter")
            .field("principal", &self.0.principal_filter.as_deref())
            .field("name", &self.0.resource_name_filter.as_deref())
            .finish_non_exhaustive()
    }
}

impl From<Acl> for AclFilter {
    fn from(acl: Acl) -> Self {
        let filter = Self::any().principal(&acl.principal).resource(acl.resource, &acl.name);
        let (filter, (pattern, permission)) = (filter.operation(acl.operation).0, acl.codes());
        Self(
            filter
                .with_pattern_type_filter(pattern)
                .with_permission_type(permission)
                .with_host_filter(Some(text(&acl.host))),
        )
    }
}

macro_rules! acl {
    ($resource:expr, $rule:expr) => {
        Acl {
            principal: $rule.principal.to_string(),
            host: $rule.host.to_string(),
            allows: $rule.permission_type == ALLOW,
            operation: AclOperation::of($rule.operation),
            resource: AclResource::of($resource.resource_type),
            name: $resource.resource_name.to_string(),
            is_prefix: $resource.pattern_type == PREFIXED,
        }
    };
}

/// ACLs. The cluster needs an authorizer.
impl Admin {
    /// The ACLs that a filter selects, in order.
    pub async fn describe_acls(&self, filter: AclFilter) -> Result<Vec<Acl>> {
        let errand = Target::Any.to("describe ACLs").carrying(filter.texts());
        let AclFilter(filter) = filter;
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(filter.resource_type_filter)
            .with_resource_name_filter(filter.resource_name_filter)
            .with_pattern_type_filter(filter.pattern_type_filter)
            .with_principal_filter(filter.principal_filter)
            .with_host_filter(filter.host_filter)
            .with_operation(filter.operation)
            .with_permission_type(filter.permission_type);
        let call = async |contact: Contact| {
            let answer = contact.ask(request.clone()).await?;
            check(ApiKey::DescribeAcls, answer.error_code, &answer.error_message)?;
            Ok(answer.resources)
        };
        let resources = self.one(Effect::Reads, errand, call).await?;
        let acls =
            resources.iter().flat_map(|found| found.acls.iter().map(move |rule| acl!(found, rule)));
        let mut acls: Vec<_> = acls.collect();
        acls.sort();
        Ok(acls)
    }

    /// Creates ACLs. One that exists already is no error.
    pub async fn create_acls(&self, acls: impl IntoIterator<Item = Acl>) -> Outcomes<Acl> {
        let errand = |acl: &Acl| {
            Target::Controller
                .to(format!("create an ACL for {} on {:?}", acl.principal, acl.name))
                .carrying([&acl.principal, &acl.name, &acl.host])
        };
        let call = async |contact: Contact, acl: Acl| {
            let (pattern, permission) = acl.codes();
            let creation = AclCreation::default()
                .with_resource_type(acl.resource as i8)
                .with_resource_name(text(&acl.name))
                .with_resource_pattern_type(pattern)
                .with_principal(text(&acl.principal))
                .with_host(text(&acl.host))
                .with_operation(acl.operation as i8)
                .with_permission_type(permission);
            let result = only(
                contact
                    .ask(CreateAclsRequest::default().with_creations(vec![creation]))
                    .await?
                    .results,
            )?;
            check(ApiKey::CreateAcls, result.error_code, &result.error_message)
        };
        self.each(Effect::Changes, Vec::from_iter(acls), errand, call).await
    }

    /// Deletes the ACLs that each filter selects, and gives them.
    pub async fn delete_acls(
        &self,
        filters: impl IntoIterator<Item = impl Into<AclFilter>>,
    ) -> Outcomes<AclFilter, Vec<Acl>> {
        let filters = filters.into_iter().map(Into::into).collect();
        let call = async |contact: Contact, AclFilter(filter)| {
            let result = only(
                contact
                    .ask(DeleteAclsRequest::default().with_filters(vec![filter]))
                    .await?
                    .filter_results,
            )?;
            check(ApiKey::DeleteAcls, result.error_code, &result.error_message)?;
            let deleted = result.matching_acls.iter();
            deleted
                .map(|one| {
                    check(ApiKey::DeleteAcls, one.error_code, &one.error_message)
                        .map(|()| acl!(one, one))
                })
                .collect()
        };
        let errand =
            |filter: &AclFilter| Target::Controller.to("delete ACLs").carrying(filter.texts());
        self.each(Effect::Changes, filters, errand, call).await
    }
}
