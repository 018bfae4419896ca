//! What the client itself may do with a topic, a group or the cluster (KIP-430).

use ottla_wire::messages::metadata_request::MetadataRequestTopic;
use ottla_wire::messages::{ApiKey, DescribeClusterRequest, MetadataRequest};
use ottla_wire::text;

use super::call::{AdminCall, AdminConnection, CallKind, Target};
use super::groups::authorized_operations;
use super::response::{check, check_code, only_entry};
use super::{AclOperation, AclResource, Admin, Outcomes};
use crate::error::{Error, ErrorKind, Result};
use crate::rpc::metadata;

const FIRST_METADATA_WITH_OPERATIONS: i16 = 8;
/// What a broker gives if it was not asked, or is too old to say.
const NOT_GIVEN: i32 = i32::MIN;

/// The client's own rights.
impl Admin {
    /// The operations that the client may do on each topic, group or cluster. The cluster's name does not
    /// matter. A topic or a group that the client may not describe is an error. It needs Kafka 2.3.
    #[doc(alias = "includeAuthorizedOperations")]
    pub async fn authorized_operations(
        &self,
        resources: impl IntoIterator<Item = (AclResource, impl AsRef<str>)>,
    ) -> Outcomes<(AclResource, String), Vec<AclOperation>> {
        let resources =
            resources.into_iter().map(|(kind, name)| (kind, name.as_ref().to_owned())).collect();
        let call = |(kind, name): &(AclResource, String)| {
            let target = match kind {
                AclResource::Group => Target::GroupCoordinator(name.clone()),
                _ => Target::AnyBroker,
            };
            AdminCall::new(target, format!("find the operations allowed on {kind:?} {name:?}"))
                .with_strings([name])
        };
        self.runner.each(CallKind::Read, resources, call, operations).await
    }
}

async fn operations(
    connection: AdminConnection,
    (kind, name): (AclResource, String),
) -> Result<Vec<AclOperation>> {
    let bits = match kind {
        AclResource::Topic => on_topic(&connection, &name).await?,
        AclResource::Group => authorized_operations(&connection, &name).await?,
        AclResource::Cluster => on_cluster(&connection).await?,
        _ => return Err(Error::invalid("Kafka says that only of topics, groups and the cluster")),
    };
    if bits == NOT_GIVEN {
        return Err(Error::new(ErrorKind::Unsupported, "that needs Kafka 2.3 or later"));
    }
    // Each bit stands for the operation with that code.
    Ok((0..31).filter(|code| bits & 1 << code != 0).map(AclOperation::from_code).collect())
}

async fn on_topic(connection: &AdminConnection, name: &str) -> Result<i32> {
    let topic = MetadataRequestTopic::default().with_name(Some(text(name)));
    let can_say = connection.version::<MetadataRequest>()? >= FIRST_METADATA_WITH_OPERATIONS;
    let request = metadata::request(Some(vec![topic]), false)
        .with_include_topic_authorized_operations(can_say);
    let topic = only_entry(connection.send(request).await?.topics)?;
    check_code(ApiKey::Metadata, topic.error_code)?;
    Ok(topic.topic_authorized_operations)
}

/// Kafka 2.8 moved this from Metadata to DescribeCluster (KIP-700).
async fn on_cluster(connection: &AdminConnection) -> Result<i32> {
    if connection.version::<DescribeClusterRequest>().is_ok() {
        let is_controller = connection.version::<MetadataRequest>().is_err();
        let request = metadata::describe_cluster(is_controller)
            .with_include_cluster_authorized_operations(true);
        let response = connection.send(request).await?;
        check(ApiKey::DescribeCluster, response.error_code, &response.error_message)?;
        return Ok(response.cluster_authorized_operations);
    }
    let can_say = connection.version::<MetadataRequest>()? >= FIRST_METADATA_WITH_OPERATIONS;
    let request = metadata::request(Some(Vec::new()), false)
        .with_include_cluster_authorized_operations(can_say);
    Ok(connection
        .send_up_to(FIRST_METADATA_WITH_OPERATIONS, request)
        .await?
        .cluster_authorized_operations)
}
