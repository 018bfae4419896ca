//! SCRAM users (KIP-554).

use ottla_wire::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use ottla_wire::messages::*;
use ottla_wire::text;

use super::errand::{Contact, Effect, Target, check, only};
use super::{Admin, Outcomes};
use crate::error::{Error, Result};
use crate::net::sasl::scram::{self, Hash};
use crate::types::Secret;

/// Kafka allows 4,096 to 16,384.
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
    pub async fn list_scram_users(&self) -> Result<Vec<ScramUser>> {
        let call = async |contact: Contact| {
            let answer = contact
                .ask(DescribeUserScramCredentialsRequest::default().with_users(None))
                .await?;
            check(ApiKey::DescribeUserScramCredentials, answer.error_code, &answer.error_message)?;
            Ok(answer.results)
        };
        let found = self.one(Effect::Reads, Target::Any.to("list SCRAM users"), call).await?;
        let users = found.iter().flat_map(|user| {
            user.credential_infos.iter().filter_map(|credential| {
                let mut mechanisms = [ScramMechanism::Sha256, ScramMechanism::Sha512].into_iter();
                let mechanism = mechanisms.find(|known| *known as i8 == credential.mechanism)?;
                Some(ScramUser {
                    name: user.user.to_string(),
                    mechanism,
                    iterations: credential.iterations,
                })
            })
        });
        let mut users: Vec<_> = users.collect();
        users.sort();
        Ok(users)
    }

    /// Creates or replaces the credential of each name, from its password. Only a salted hash of
    /// that leaves this process, but send it over TLS all the same: it is enough to log in with.
    pub async fn set_scram_users(
        &self,
        mechanism: ScramMechanism,
        users: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Outcomes<String> {
        type Item = (String, Secret);
        let users = users
            .into_iter()
            .map(|(name, password)| (name.as_ref().to_owned(), Secret::new(password)))
            .collect();
        let errand = |(name, _): &Item| {
            Target::Controller.to(format!("set SCRAM user {name:?}")).carrying([name])
        };
        let call = async |contact: Contact, (name, password): Item| {
            if password.expose().is_empty() {
                return Err(Error::invalid("the password is empty"));
            }
            let hash =
                if mechanism == ScramMechanism::Sha256 { Hash::Sha256 } else { Hash::Sha512 };
            let (salt, salted) = self
                .cluster
                .runtime()
                .job(true, move || scram::salt(hash, &password, ITERATIONS))
                .await??;
            let upsertion = ScramCredentialUpsertion::default()
                .with_name(text(&name))
                .with_mechanism(mechanism as i8)
                .with_iterations(ITERATIONS as i32)
                .with_salt(salt.into())
                .with_salted_password(salted.into());
            alter(
                contact,
                AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]),
            )
            .await
        };
        self.each(Effect::Changes, users, errand, call).await.keyed(|(name, _)| name)
    }

    /// Deletes the credential of each name. Connections that are logged in stay open.
    pub async fn delete_scram_users(
        &self,
        mechanism: ScramMechanism,
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Outcomes<String> {
        let errand = |name: &String| {
            Target::Controller.to(format!("delete SCRAM user {name:?}")).carrying([name])
        };
        let call = |contact, name: String| {
            let deletion = ScramCredentialDeletion::default()
                .with_name(text(&name))
                .with_mechanism(mechanism as i8);
            alter(
                contact,
                AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]),
            )
        };
        self.each(Effect::Changes, super::strings(names), errand, call).await
    }
}

async fn alter(contact: Contact, request: AlterUserScramCredentialsRequest) -> Result<()> {
    let result = only(contact.ask(request).await?.results)?;
    check(ApiKey::AlterUserScramCredentials, result.error_code, &result.error_message)
}
