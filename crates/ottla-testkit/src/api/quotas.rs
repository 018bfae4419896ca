//! AlterClientQuotas. Only a client id can have a quota.

use ottla_wire::ResponseError;
use ottla_wire::messages::alter_client_quotas_response::{EntityData, EntryData};
use ottla_wire::messages::*;

use super::{Call, code};
use crate::authorizer::{CLUSTER_NAME, Resource};
use crate::quota::Quota;
use crate::state::State;

pub(super) fn alter(
    state: &mut State,
    call: &Call<'_>,
    request: AlterClientQuotasRequest,
) -> AlterClientQuotasResponse {
    let mut response = AlterClientQuotasResponse::default();
    for entry in request.entries {
        let result = call
            .admit_to(state, Resource::Cluster, CLUSTER_NAME)
            .and_then(|()| apply(state, &entry, request.validate_only));
        let entity = entry.entity.into_iter().map(|part| {
            EntityData::default()
                .with_entity_type(part.entity_type)
                .with_entity_name(part.entity_name)
        });
        let result = EntryData::default().with_error_code(code(&result)).with_error_message(None);
        response.entries.push(result.with_entity(entity.collect()));
    }
    response
}

fn apply(
    state: &mut State,
    entry: &alter_client_quotas_request::EntryData,
    validate_only: bool,
) -> Result<(), ResponseError> {
    let client_id = match &entry.entity[..] {
        [only] if only.entity_type.as_str() == "client-id" => only.entity_name.as_deref(),
        _ => return Err(ResponseError::InvalidRequest),
    };
    let mut changes = Vec::new();
    for op in &entry.ops {
        let quota = Quota::named(&op.key).filter(|_| op.remove || op.value > 0.0);
        let limit = (!op.remove).then_some(op.value);
        changes.push((quota.ok_or(ResponseError::InvalidRequest)?, limit));
    }
    if !validate_only {
        for (quota, limit) in changes {
            state.quotas.set(client_id, quota, limit);
        }
    }
    Ok(())
}
