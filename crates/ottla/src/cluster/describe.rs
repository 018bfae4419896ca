//! Asking one node what the cluster looks like, whether that is a broker or a KRaft controller.

use ottla_wire::messages::{DescribeClusterRequest, MetadataRequest, MetadataResponse};

use crate::error::{Error, ErrorKind, Result};
use crate::net::Connection;
use crate::rpc::metadata;

/// From this version DescribeCluster can list controllers (KIP-919).
const FIRST_WITH_CONTROLLERS: i16 = 1;

/// Gives the response, and the version of Metadata that it is to be read as.
pub(super) async fn describe(
    connection: &Connection,
    request: &MetadataRequest,
    wants_controllers: bool,
) -> Result<(MetadataResponse, i16)> {
    let address = connection.address();
    let unsupported =
        |why: &str| Err(Error::new(ErrorKind::Unsupported, format!("{address} {why}")));
    let is_controller = connection.accepts::<DescribeClusterRequest>(0)
        && connection.version::<MetadataRequest>().is_err();
    match (wants_controllers, is_controller) {
        (false, false) => {
            let version = connection.version::<MetadataRequest>()?;
            Ok((connection.send(request, version, Default::default()).await?, version))
        }
        (false, true) => unsupported(
            "is a KRaft controller; give a broker, or for admin calls bootstrap.controllers",
        ),
        (true, _) if !connection.accepts::<DescribeClusterRequest>(FIRST_WITH_CONTROLLERS) => {
            unsupported(
                "cannot serve as one of bootstrap.controllers, which needs Kafka 3.7 or later",
            )
        }
        (true, false) => unsupported("is a broker, so it belongs in bootstrap.servers"),
        (true, true) if request.topics.as_ref().is_none_or(|topics| !topics.is_empty()) => {
            unsupported(
                "is a KRaft controller, and only brokers describe topics; give bootstrap.servers",
            )
        }
        (true, true) => {
            let response = connection.call(|_| metadata::describe_cluster(true)).await?;
            Ok((metadata::from_controller(response)?, 0))
        }
    }
}
