//! `ottla quotas`.

use ottla::admin::{Admin, QuotaEntity};
use serde_json::json;

use crate::connection::pair;
use crate::failure::{Failure, Result};
use crate::output::Output;

/// Kafka's own tools print it for the default of a kind.
const DEFAULT: &str = "<default>";

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  ottla quotas list -b localhost:9092
  ottla quotas set --user alice producer_byte_rate=1000000 -b localhost:9092
  ottla quotas unset --client-id '<default>' consumer_byte_rate -b localhost:9092")]
pub(crate) enum Command {
    /// List every quota
    List,
    /// Set quotas
    Set {
        #[command(flatten)]
        entity: Entity,
        /// Such as producer_byte_rate, consumer_byte_rate or request_percentage, each with its limit
        #[arg(required = true, value_name = "NAME=LIMIT", value_parser = limit)]
        limits: Vec<(String, f64)>,
    },
    /// Lift quotas
    Unset {
        #[command(flatten)]
        entity: Entity,
        /// The quotas
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
}

#[derive(clap::Args)]
#[group(required = true)]
pub(crate) struct Entity {
    /// A user, or `<default>` for each that has none of its own
    #[arg(long)]
    user: Option<String>,
    /// A client id, likewise; with --user, that user's
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// An IP address, likewise
    #[arg(long, conflicts_with_all = ["user", "client_id"])]
    ip: Option<String>,
}

fn limit(text: &str) -> std::result::Result<(String, f64), &'static str> {
    let (name, limit) = pair(text)?;
    Ok((
        name,
        limit
            .parse()
            .ok()
            .filter(|limit: &f64| limit.is_finite() && *limit > 0.0)
            .ok_or("the limit must be a number above 0")?,
    ))
}

impl Entity {
    fn build(&self) -> QuotaEntity {
        type Part = fn(QuotaEntity, Option<&str>) -> QuotaEntity;
        let parts: [(_, Part); 3] = [
            (&self.user, QuotaEntity::user),
            (&self.client_id, QuotaEntity::client_id),
            (&self.ip, QuotaEntity::ip),
        ];
        parts.into_iter().fold(QuotaEntity::new(), |entity, (name, with)| match name.as_deref() {
            Some(name) => with(entity, Some(name).filter(|name| *name != DEFAULT)),
            None => entity,
        })
    }
}

pub(super) async fn run(admin: &Admin, command: Command, output: Output) -> Result<()> {
    let (entity, limits): (_, Vec<_>) = match command {
        Command::List => return list(admin, output).await,
        Command::Set { entity, limits } => {
            (entity.build(), limits.into_iter().map(|(name, limit)| (name, Some(limit))).collect())
        }
        Command::Unset { entity, names } => {
            // A broker reports success for lifting a quota that is not there.
            let set = admin.describe_quotas().await?.remove(&entity.build()).unwrap_or_default();
            if let Some(name) = names.iter().find(|name| !set.contains_key(*name)) {
                return Err(Failure::Failed(format!(
                    "{} has no quota {name:?}; `quotas list` shows them",
                    describe(&entity.build())
                )));
            }
            (entity.build(), names.into_iter().map(|name| (name, None)).collect())
        }
    };
    let outcomes = admin
        .alter_quotas(limits.into_iter().map(|(name, limit)| (entity.clone(), name, limit)))
        .await;
    output.changed(outcomes, |(entity, name)| format!("changed {name} of {}", describe(entity)))
}

fn describe(entity: &QuotaEntity) -> String {
    let parts = entity.parts().map(|(kind, name)| format!("{kind} {}", name.unwrap_or(DEFAULT)));
    Vec::from_iter(parts).join(" and ")
}

async fn list(admin: &Admin, output: Output) -> Result<()> {
    let mut rows = Vec::new();
    for (entity, limits) in admin.describe_quotas().await? {
        let part = |wanted| {
            entity
                .parts()
                .find(|(kind, _)| *kind == wanted)
                .map(|(_, name)| name.unwrap_or(DEFAULT))
        };
        for (name, limit) in limits {
            rows.push(json!({ "user": part("user"), "client_id": part("client-id"), "ip": part("ip"), "quota": name, "limit": limit }));
        }
    }
    output.rows(rows, "there are no quotas")
}
