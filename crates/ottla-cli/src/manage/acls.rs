//! `ottla acls`.

use std::net::IpAddr;

use clap::builder::NonEmptyStringValueParser;
use ottla::admin::{Acl, AclFilter, AclOperation, AclResource, Admin};
use serde_json::json;

use crate::failure::{Failure, Result};
use crate::output::Output;

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  ottla acls grant User:billing read -t orders -g billing -b localhost:9092
  ottla acls grant User:shop write -t orders- --prefix -b localhost:9092
  ottla acls revoke User:billing read -g billing -b localhost:9092
  ottla acls list -t orders -b localhost:9092")]
pub(crate) enum Command {
    /// Show every ACL, or those that bear on the resources named
    List {
        /// Only this principal's
        #[arg(long, value_parser = principal)]
        principal: Option<String>,
        #[command(flatten)]
        resources: Resources,
    },
    /// Add an ACL for each operation on each resource
    Grant(Rule),
    /// Remove the ACLs that `grant` would add
    Revoke(Rule),
}

#[derive(clap::Args)]
pub(crate) struct Resources {
    /// A topic, or * for all; repeatable, as are the others
    #[arg(short, long, value_parser = NonEmptyStringValueParser::new())]
    topic: Vec<String>,
    /// A group
    #[arg(short, long, value_parser = NonEmptyStringValueParser::new())]
    group: Vec<String>,
    /// A transactional id
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    transactional_id: Vec<String>,
    /// The cluster
    #[arg(long)]
    cluster: bool,
    /// A delegation token
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    token: Vec<String>,
    /// A user, for whom tokens may be made or described
    #[arg(long, value_name = "PRINCIPAL", value_parser = NonEmptyStringValueParser::new())]
    user: Vec<String>,
}

#[derive(clap::Args)]
#[command(mut_group("Resources", |group| group.required(true)))]
pub(crate) struct Rule {
    /// Such as User:alice
    #[arg(value_parser = principal)]
    principal: String,
    /// all, read, write, create, delete, alter, describe, describe-configs, alter-configs, cluster-action, idempotent-write, create-tokens or describe-tokens
    #[arg(required = true, value_name = "OPERATION", value_parser = operation)]
    operations: Vec<AclOperation>,
    #[command(flatten)]
    resources: Resources,
    /// The names are prefixes
    #[arg(long)]
    prefix: bool,
    /// Only from this IP address
    #[arg(long, default_value = "*")]
    host: String,
    /// Forbid, in place of allowing
    #[arg(long)]
    deny: bool,
}

fn principal(text: &str) -> std::result::Result<String, String> {
    if text.contains(':') {
        Ok(text.to_owned())
    } else {
        Err(format!("it needs a type, as in User:{text}"))
    }
}

/// A broker takes any text, but compares it with a client's IP address as Java writes that.
fn host(text: &str) -> std::result::Result<String, &'static str> {
    match text.parse() {
        Ok(IpAddr::V4(_)) => Ok(text.to_owned()),
        Ok(IpAddr::V6(ip)) => Ok(ip.segments().map(|part| format!("{part:x}")).join(":")),
        // Newer brokers also take a network.
        Err(_)
            if text == "*"
                || text.split_once('/').is_some_and(|(ip, _)| ip.parse::<IpAddr>().is_ok()) =>
        {
            Ok(text.to_owned())
        }
        Err(_) => Err("it must be an IP address or *, since a broker never matches a host's name"),
    }
}

fn operation(text: &str) -> std::result::Result<AclOperation, &'static str> {
    use AclOperation::*;
    let known = [
        All,
        Read,
        Write,
        Create,
        Delete,
        Alter,
        Describe,
        DescribeConfigs,
        AlterConfigs,
        ClusterAction,
        IdempotentWrite,
        CreateTokens,
        DescribeTokens,
    ];
    let name = text.replace(['-', '_'], "");
    known
        .into_iter()
        .find(|known| format!("{known:?}").eq_ignore_ascii_case(&name))
        .ok_or("--help lists the operations")
}

impl Resources {
    fn all(self) -> Vec<(AclResource, String)> {
        let lists = [
            (AclResource::Topic, self.topic),
            (AclResource::Group, self.group),
            (AclResource::TransactionalId, self.transactional_id),
            (
                AclResource::Cluster,
                Vec::from_iter(self.cluster.then(|| "kafka-cluster".to_owned())),
            ),
            (AclResource::DelegationToken, self.token),
            (AclResource::User, self.user),
        ];
        lists
            .into_iter()
            .flat_map(|(kind, names)| names.into_iter().map(move |name| (kind, name)))
            .collect()
    }
}

impl Rule {
    fn acls(self) -> Vec<Acl> {
        let mut acls = Vec::new();
        for (kind, name) in self.resources.all() {
            for &operation in &self.operations {
                let mut acl = Acl::allow(&self.principal, operation, kind, &name).host(&self.host);
                acl.allows = !self.deny;
                acl.is_prefix = self.prefix && kind != AclResource::Cluster;
                acls.push(acl);
            }
        }
        acls
    }
}

pub(super) async fn run(admin: &Admin, command: Command, output: Output) -> Result<()> {
    match command {
        Command::List { principal, resources } => {
            let any =
                principal.iter().fold(AclFilter::any(), |filter, name| filter.principal(name));
            let mut filters = Vec::from_iter(
                resources.all().iter().map(|(kind, name)| any.clone().covering(*kind, name)),
            );
            if filters.is_empty() {
                filters.push(any);
            }
            let mut acls = std::collections::BTreeSet::new();
            for filter in filters {
                acls.extend(admin.describe_acls(filter).await?);
            }
            let rows = acls.iter().map(|acl| {
                json!({
                    "principal": acl.principal, "permission": permission(acl), "operation": format!("{:?}", acl.operation),
                    "resource": format!("{:?}", acl.resource), "name": acl.name, "prefix": acl.is_prefix, "host": acl.host,
                })
            });
            output.rows(rows, "there are no such ACLs")
        }
        Command::Grant(mut rule) => {
            rule.host = host(&rule.host).map_err(|why| Failure::Usage(format!("--host: {why}")))?;
            output.changed(admin.create_acls(rule.acls()).await, |acl| {
                format!("added {}", describe(acl))
            })
        }
        Command::Revoke(mut rule) => {
            // Another tool may have added an ACL with any text for its host.
            rule.host = host(&rule.host).unwrap_or(rule.host);
            let acls = rule.acls();
            let outcomes = acls.iter().zip(admin.delete_acls(acls.clone()).await).map(
                |(acl, (_, outcome))| match outcome {
                    // To say nothing would leave a right in place that is thought to be gone.
                    Ok(deleted) if deleted.is_empty() => (
                        acl,
                        Err(ottla::Error::new(
                            ottla::ErrorKind::Refused,
                            format!("there is no ACL {}", describe(acl)),
                        )),
                    ),
                    outcome => (acl, outcome),
                },
            );
            output.changed(outcomes, |acl| format!("removed {}", describe(acl)))
        }
    }
}

fn permission(acl: &Acl) -> &'static str {
    if acl.allows { "allow" } else { "deny" }
}

fn describe(acl: &Acl) -> String {
    let Acl { principal, operation, resource, name, host, .. } = acl;
    let more = if acl.is_prefix { "…" } else { "" };
    format!(
        "{} {principal} from {host} to {operation:?} {resource:?} {name}{more}",
        permission(acl)
    )
}
