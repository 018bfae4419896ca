//! Delegation tokens (KIP-48): short-lived SCRAM credentials that a user who has logged in hands to its jobs.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use ottla_wire::messages::create_delegation_token_request::CreatableRenewers;
use ottla_wire::messages::{
    ApiKey, CreateDelegationTokenRequest, DescribeDelegationTokenRequest,
    ExpireDelegationTokenRequest, RenewDelegationTokenRequest,
};
use ottla_wire::{StrBytes, text};

use super::Admin;
use super::call::{AdminCall, AdminConnection, CallKind, Target};
use super::response::check_code;
use crate::error::{Error, ErrorKind, Result};
use crate::types::{Arrange, Secret};

/// From this version a token can be made for another user (KIP-373).
const FIRST_WITH_OWNER: i16 = 3;
/// In place of a time, it stands for the broker's own limit, or for an expiry for "now".
const BROKERS_CHOICE: i64 = -1;

/// A delegation token. `Debug` does not show its HMAC. Times are in milliseconds since the Unix epoch.
///
/// To log in with it, give [`Properties`](crate::Properties) a `sasl.jaas.config` for SCRAM with the option
/// `tokenauth="true"`, its id as the user name and its HMAC as the password.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct DelegationToken {
    /// Its id.
    pub id: String,
    /// The principal that it acts for, such as `User:alice`.
    pub owner: String,
    /// The other principals that may renew it.
    pub renewers: Vec<String>,
    /// When it was made.
    pub issued: i64,
    /// When it ends, unless it is renewed.
    pub expires: i64,
    /// When it ends in any case.
    pub renewable_until: i64,
    hmac: Secret,
}

impl DelegationToken {
    /// Its password, in base64.
    pub fn hmac(&self) -> &str {
        self.hmac.expose()
    }
}

/// A delegation token to create. By default it is the client's own, and nobody else may renew it.
#[derive(Debug, Clone, Default)]
pub struct NewDelegationToken {
    owner: Option<String>,
    renewers: Vec<String>,
    max_life: Option<Duration>,
}

impl NewDelegationToken {
    /// The principal that it is to act for, such as `User:alice`. It needs Kafka 3.3.
    #[must_use]
    pub fn owner(self, principal: impl Into<String>) -> Self {
        Self { owner: Some(principal.into()), ..self }
    }

    /// Adds a principal that may renew it.
    #[must_use]
    pub fn renewer(mut self, principal: impl Into<String>) -> Self {
        self.renewers.push(principal.into());
        self
    }

    /// For how long it can be renewed. The brokers' `delegation.token.max.lifetime.ms` is the default
    /// and the limit.
    #[must_use]
    pub fn max_life(self, life: Duration) -> Self {
        Self { max_life: Some(life), ..self }
    }
}

/// Delegation tokens. The brokers need a `delegation.token.secret.key`, and the client must have logged
/// in by SASL or a certificate, and not with a token.
impl Admin {
    /// Makes a token. If a response is lost, the retry makes a second one, and the first lasts until it expires.
    #[doc(alias = "createDelegationToken")]
    pub async fn create_delegation_token(
        &self,
        new: NewDelegationToken,
    ) -> Result<DelegationToken> {
        let call = AdminCall::new(Target::Controller, "create a delegation token")
            .with_strings(&new.owner)
            .with_strings(&new.renewers);
        self.runner.one(CallKind::Change, call, |connection| create(connection, &new)).await
    }

    /// The tokens that the client owns, may renew or may describe, in order of id.
    #[doc(alias = "describeDelegationToken")]
    pub async fn list_delegation_tokens(&self) -> Result<Vec<DelegationToken>> {
        self.runner
            .one(
                CallKind::Read,
                AdminCall::new(Target::AnyBroker, "list the delegation tokens"),
                list,
            )
            .await
    }

    /// Lets the token with this HMAC last so long from now, or by default for the brokers'
    /// `delegation.token.expiry.time.ms`. Gives the time at which it now ends.
    #[doc(alias = "renewDelegationToken")]
    pub async fn renew_delegation_token(
        &self,
        hmac: &str,
        period: Option<Duration>,
    ) -> Result<i64> {
        let request = RenewDelegationTokenRequest::default()
            .with_hmac(decode(hmac)?)
            .with_renew_period_ms(millis(period));
        let send = async |connection: AdminConnection| {
            let response = connection.send(request.clone()).await?;
            check_code(ApiKey::RenewDelegationToken, response.error_code)?;
            Ok(response.expiry_timestamp_ms)
        };
        self.runner
            .one(
                CallKind::Change,
                AdminCall::new(Target::Controller, "renew a delegation token"),
                send,
            )
            .await
    }

    /// Ends the token with this HMAC now.
    #[doc(alias = "expireDelegationToken")]
    pub async fn expire_delegation_token(&self, hmac: &str) -> Result<()> {
        let request = ExpireDelegationTokenRequest::default()
            .with_hmac(decode(hmac)?)
            .with_expiry_time_period_ms(BROKERS_CHOICE);
        let send = async |connection: AdminConnection| {
            check_code(
                ApiKey::ExpireDelegationToken,
                connection.send(request.clone()).await?.error_code,
            )
        };
        self.runner
            .one(
                CallKind::Change,
                AdminCall::new(Target::Controller, "expire a delegation token"),
                send,
            )
            .await
    }
}

async fn create(connection: AdminConnection, new: &NewDelegationToken) -> Result<DelegationToken> {
    let NewDelegationToken { owner, renewers, max_life } = new;
    let mut request =
        CreateDelegationTokenRequest::default().with_max_lifetime_ms(millis(*max_life));
    if connection.version::<CreateDelegationTokenRequest>()? >= FIRST_WITH_OWNER {
        (request.owner_principal_type, request.owner_principal_name) =
            owner.as_deref().map(split_principal).transpose()?.unzip();
    } else if owner.is_some() {
        return Err(Error::new(
            ErrorKind::Unsupported,
            "a token for another owner needs Kafka 3.3 or later",
        ));
    }
    for renewer in renewers {
        let (kind, name) = split_principal(renewer)?;
        request
            .renewers
            .push(CreatableRenewers::default().with_principal_type(kind).with_principal_name(name));
    }
    let token = connection.send(request).await?;
    check_code(ApiKey::CreateDelegationToken, token.error_code)?;
    Ok(DelegationToken {
        id: token.token_id.to_string(),
        owner: format!("{}:{}", token.principal_type, token.principal_name),
        renewers: renewers.clone(),
        issued: token.issue_timestamp_ms,
        expires: token.expiry_timestamp_ms,
        renewable_until: token.max_timestamp_ms,
        hmac: Secret::new(BASE64_STANDARD.encode(token.hmac)),
    })
}

async fn list(connection: AdminConnection) -> Result<Vec<DelegationToken>> {
    // A null list of owners stands for all of them.
    let response =
        connection.send(DescribeDelegationTokenRequest::default().with_owners(None)).await?;
    check_code(ApiKey::DescribeDelegationToken, response.error_code)?;
    let mut tokens = Vec::new();
    for token in response.tokens {
        let renewers = token
            .renewers
            .iter()
            .map(|one| format!("{}:{}", one.principal_type, one.principal_name));
        tokens.push(DelegationToken {
            id: token.token_id.to_string(),
            owner: format!("{}:{}", token.principal_type, token.principal_name),
            renewers: renewers.collect(),
            issued: token.issue_timestamp,
            expires: token.expiry_timestamp,
            renewable_until: token.max_timestamp,
            hmac: Secret::new(BASE64_STANDARD.encode(token.hmac)),
        });
    }
    tokens.arrange_by(|a, b| a.id.cmp(&b.id));
    Ok(tokens)
}

fn split_principal(principal: &str) -> Result<(StrBytes, StrBytes)> {
    match principal.split_once(':') {
        Some((kind, name)) => Ok((text(kind), text(name))),
        None => Err(Error::invalid(format!("{principal:?} is not a principal such as User:alice"))),
    }
}

fn decode(hmac: &str) -> Result<Bytes> {
    let bytes = BASE64_STANDARD.decode(hmac.trim());
    bytes.map(Bytes::from).or(Err(Error::invalid("a delegation token's HMAC must be in base64")))
}

fn millis(time: Option<Duration>) -> i64 {
    // A broker adds it to its clock, which the largest number would overflow.
    time.map_or(BROKERS_CHOICE, |time| time.as_millis().clamp(1, 1 << 60) as i64)
}
