//! SCRAM users: DescribeUserScramCredentials and AlterUserScramCredentials (KIP-554).

use ottla_wire::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use ottla_wire::messages::{
    AlterUserScramCredentialsRequest, ApiKey, DescribeUserScramCredentialsRequest,
};
use ottla_wire::text;

use super::call::{AdminCall, AdminConnection, CallKind, Target};
use super::handle::unique_names;
use super::response::{check, only_entry};
use super::{Admin, Outcomes};
use crate::error::{Error, Result};
use crate::net::sasl::scram::{self, Hash};
use crate::types::{Arrange, Secret};

/// How often a password is hashed. Kafka allows 4,096 to 16,384.
const ITERATIONS: u32 = 8192;

/// The hash of a SCRAM credential.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ScramMechanism {
    /// SCRAM-SHA-256.
    Sha256 = 1,
    /// SCRAM-SHA-512.
    Sha512 = 2,
}

impl ScramMechanism {
    fn from_code(code: i8) -> Option<Self> {
        [Self::Sha256, Self::Sha512].into_iter().find(|mechanism| *mechanism as i8 == code)
    }

    fn hash_function(self) -> Hash {
        match self {
            Self::Sha256 => Hash::Sha256,
            Self::Sha512 => Hash::Sha512,
        }
    }
}

/// One credential of one user.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct ScramUser {
    /// The user's name.
    pub name: String,
    /// Its hash.
    pub mechanism: ScramMechanism,
    /// How often its password was hashed.
    pub iterations: i32,
}

/// SCRAM users. They need Kafka 2.7.
impl Admin {
    /// Every credential, in order of name.
    #[doc(alias = "describeUserScramCredentials")]
    pub async fn list_scram_users(&self) -> Result<Vec<ScramUser>> {
        let call = AdminCall::new(Target::AnyBroker, "list SCRAM users");
        self.runner.one(CallKind::Read, call, list).await
    }

    /// Creates or replaces the credential of each name, from its password. Only a salted hash of
    /// that leaves this process, but send it over TLS all the same: it is enough to log in with.
    #[doc(alias = "alterUserScramCredentials")]
    pub async fn set_scram_users(
        &self,
        mechanism: ScramMechanism,
        users: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Outcomes<String> {
        let users = users
            .into_iter()
            .map(|(name, password)| (name.as_ref().to_owned(), Secret::new(password)))
            .collect();
        let call = |(name, _): &(String, Secret)| {
            AdminCall::new(Target::Controller, format!("set SCRAM user {name:?}"))
                .with_strings([name])
        };
        let send = async |connection: AdminConnection, (name, password): (String, Secret)| {
            if password.expose().is_empty() {
                return Err(Error::invalid("the password is empty"));
            }
            let hash = mechanism.hash_function();
            let salting = move || scram::salt(hash, &password, ITERATIONS);
            let (salt, salted_password) = self.runner.runtime().job(true, salting).await??;
            let upsertion = ScramCredentialUpsertion::default()
                .with_name(text(&name))
                .with_mechanism(mechanism as i8)
                .with_iterations(ITERATIONS as i32)
                .with_salt(salt.into())
                .with_salted_password(salted_password.into());
            let request =
                AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]);
            alter(connection, request).await
        };
        let outcomes = self.runner.each(CallKind::Change, users, call, send).await;
        outcomes.map_keys(|(name, _)| name)
    }

    /// Deletes the credential of each name. Connections that are logged in stay open.
    #[doc(alias = "alterUserScramCredentials")]
    pub async fn delete_scram_users(
        &self,
        mechanism: ScramMechanism,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String> {
        let call = |name: &String| {
            AdminCall::new(Target::Controller, format!("delete SCRAM user {name:?}"))
                .with_strings([name])
        };
        let send = |connection, name: String| {
            let deletion = ScramCredentialDeletion::default()
                .with_name(text(&name))
                .with_mechanism(mechanism as i8);
            let request =
                AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
            alter(connection, request)
        };
        self.runner.each(CallKind::Change, unique_names(names), call, send).await
    }
}

async fn list(connection: AdminConnection) -> Result<Vec<ScramUser>> {
    let request = DescribeUserScramCredentialsRequest::default().with_users(None);
    let response = connection.send(request).await?;
    check(ApiKey::DescribeUserScramCredentials, response.error_code, &response.error_message)?;

    let mut users = Vec::new();
    for result in &response.results {
        for credential in &result.credential_infos {
            // A mechanism that is newer than this client is left out.
            if let Some(mechanism) = ScramMechanism::from_code(credential.mechanism) {
                let name = result.user.to_string();
                users.push(ScramUser { name, mechanism, iterations: credential.iterations });
            }
        }
    }
    users.arrange();
    Ok(users)
}

async fn alter(
    connection: AdminConnection,
    request: AlterUserScramCredentialsRequest,
) -> Result<()> {
    let response = connection.send(request).await?;
    let result = only_entry(response.results)?;
    check(ApiKey::AlterUserScramCredentials, result.error_code, &result.error_message)
}
