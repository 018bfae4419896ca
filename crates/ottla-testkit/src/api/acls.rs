//! Creating, describing and deleting ACLs. A change takes effect at once, on every broker.

use ottla_wire::messages::delete_acls_request::DeleteAclsFilter;
use ottla_wire::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use ottla_wire::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use ottla_wire::messages::*;
use ottla_wire::{ResponseError, StrBytes, text};

use super::{Call, code};
use crate::authorizer::{Acl, Authorizer, CLUSTER_NAME, Resource};
use crate::state::State;

const ANY: i8 = 1;
/// A filter's pattern type that selects every pattern that covers its name.
const MATCH: i8 = 2;

fn authorizer<'s>(
    state: &'s mut State,
    call: &Call<'_>,
) -> Result<&'s mut Authorizer, ResponseError> {
    call.admit_to(state, Resource::Cluster, CLUSTER_NAME)?;
    state.authorizer.as_mut().ok_or(ResponseError::SecurityDisabled)
}

pub(super) fn create(
    state: &mut State,
    call: &Call<'_>,
    request: CreateAclsRequest,
) -> CreateAclsResponse {
    let results = request.creations.into_iter().map(|asked| {
        let acl = Acl {
            resource: asked.resource_type,
            name: asked.resource_name.to_string(),
            pattern: asked.resource_pattern_type,
            principal: asked.principal.to_string(),
            host: asked.host.to_string(),
            operation: asked.operation,
            permission: asked.permission_type,
        };
        let outcome = authorizer(state, call).and_then(|authorizer| {
            let is_valid = acl.principal.contains(':') && !acl.name.is_empty();
            is_valid.then(|| authorizer.acls.insert(acl)).ok_or(ResponseError::InvalidRequest)
        });
        create_acls_response::AclCreationResult::default()
            .with_error_code(code(&outcome))
            .with_error_message(None)
    });
    CreateAclsResponse::default().with_results(results.collect())
}

pub(super) fn describe(
    state: &mut State,
    call: &Call<'_>,
    request: DescribeAclsRequest,
) -> DescribeAclsResponse {
    let filter = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let found = authorizer(state, call);
    let acls = found.iter().flat_map(|found| &found.acls).filter(|acl| selects(&filter, acl));
    let resources = acls.map(|acl| {
        let entry = AclDescription::default()
            .with_principal(text(&acl.principal))
            .with_host(text(&acl.host))
            .with_operation(acl.operation)
            .with_permission_type(acl.permission);
        DescribeAclsResource::default()
            .with_resource_type(acl.resource)
            .with_resource_name(text(&acl.name))
            .with_pattern_type(acl.pattern)
            .with_acls(vec![entry])
    });
    DescribeAclsResponse::default()
        .with_error_code(code(&found))
        .with_error_message(None)
        .with_resources(resources.collect())
}

pub(super) fn delete(
    state: &mut State,
    call: &Call<'_>,
    request: DeleteAclsRequest,
) -> DeleteAclsResponse {
    let results = request.filters.iter().map(|filter| {
        let deleted = authorizer(state, call)
            .map(|found| Vec::from_iter(found.acls.extract_if(.., |acl| selects(filter, acl))));
        let matching = deleted.iter().flatten().map(|acl| {
            DeleteAclsMatchingAcl::default()
                .with_error_message(None)
                .with_resource_type(acl.resource)
                .with_resource_name(text(&acl.name))
                .with_pattern_type(acl.pattern)
                .with_principal(text(&acl.principal))
                .with_host(text(&acl.host))
                .with_operation(acl.operation)
                .with_permission_type(acl.permission)
        });
        DeleteAclsFilterResult::default()
            .with_error_code(code(&deleted))
            .with_error_message(None)
            .with_matching_acls(matching.collect())
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

fn selects(filter: &DeleteAclsFilter, acl: &Acl) -> bool {
    let same_code = |wanted: i8, own: i8| wanted == ANY || wanted == own;
    let same_text =
        |wanted: &Option<StrBytes>, own: &str| wanted.as_deref().is_none_or(|wanted| wanted == own);
    let has_name = match filter.pattern_type_filter {
        MATCH => filter.resource_name_filter.as_deref().is_none_or(|name| acl.covers(name)),
        pattern => {
            same_code(pattern, acl.pattern) && same_text(&filter.resource_name_filter, &acl.name)
        }
    };
    has_name
        && same_code(filter.resource_type_filter, acl.resource)
        && same_code(filter.operation, acl.operation)
        && same_code(filter.permission_type, acl.permission)
        && same_text(&filter.principal_filter, &acl.principal)
        && same_text(&filter.host_filter, &acl.host)
}
