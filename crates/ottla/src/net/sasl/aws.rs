//! IAM access to Amazon MSK with credentials from wherever AWS's tools find them. AWS's own crates do
//! the finding, over ottla's HTTP client, since theirs compiles C.

use std::fmt;
use std::time::Duration;

use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::imds::region::ImdsRegionProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::credential_fn::provide_credentials_fn;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use tokio::sync::OnceCell;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use super::aws_options::{AwsOptions, AwsRole};
use super::{MskIam, Token, TokenContext, TokenProvider};
use crate::error::{Error, ErrorKind, Result, UserFuture};
use crate::net::http::{HttpClient, Proxy};
use crate::net::tls::Tls;
use crate::runtime::since_epoch;

pub(crate) struct AwsIam {
    /// `None` if the bootstrap servers do not show it.
    region: Option<String>,
    options: AwsOptions,
    http: HttpClient,
    /// Setting it up reads files, so that waits for the first login.
    source: OnceCell<(MskIam, SharedCredentialsProvider)>,
}

impl AwsIam {
    pub(crate) fn new(region: Option<String>, options: AwsOptions, http: HttpClient) -> Self {
        Self { region, options, http, source: OnceCell::new() }
    }

    async fn set_up(&self) -> Result<(MskIam, SharedCredentialsProvider)> {
        let http = sdk_client(self.http.clone());
        let mut providers = ProviderConfig::default()
            .with_behavior_version(Some(BehaviorVersion::latest()))
            .with_use_fips(self.options.uses_fips.then_some(true))
            .with_http_client(http.clone());
        let region = self.region(&providers).await?;
        providers = providers.with_region(Some(region.clone()));
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(http)
            .region(region.clone());
        if self.options.uses_fips {
            loader = loader.use_fips(true);
        }
        let chain = self.chain(&loader.load().await, &providers).await;
        Ok((MskIam::from_env(region.as_ref()), SharedCredentialsProvider::new(chain)))
    }

    async fn region(&self, providers: &ProviderConfig) -> Result<Region> {
        let mut profile = ProfileFileRegionProvider::builder().configure(providers);
        if let Some(name) = &self.options.profile {
            profile = profile.profile_name(name);
        }
        let chain = RegionProviderChain::first_try(self.region.clone().map(Region::new))
            .or_else(profile.build())
            .or_else(ProfileFileRegionProvider::builder().configure(providers).build())
            .or_else(ImdsRegionProvider::builder().configure(providers).build());
        chain.region().await.ok_or_else(|| {
            Error::invalid(
                "neither the bootstrap servers nor the profile show the AWS region, so set AWS_REGION",
            )
        })
    }

    /// The order is that of AWS's library for Java: the profile, the role, the environment, a web
    /// identity, and then whatever else AWS's tools would find.
    async fn chain(
        &self,
        config: &SdkConfig,
        providers: &ProviderConfig,
    ) -> CredentialsProviderChain {
        let mut usual = CredentialsProviderChain::first_try(
            "the environment",
            EnvironmentVariableCredentialsProvider::new(),
        )
        .or_else(
            "a web identity",
            WebIdentityTokenCredentialsProvider::builder().configure(providers).build(),
        );
        if let Some(default) = config.credentials_provider() {
            usual = usual.or_else("the default providers", default);
        }
        let fallback = match &self.options.role {
            Some(role) => Some(assume(role, config, usual).await),
            None if self.options.profile.is_some() && self.options.skips_default_providers => None,
            None => Some(SharedCredentialsProvider::new(usual)),
        };
        let profile = self.options.profile.as_ref().map(|name| {
            let profile = ProfileFileCredentialsProvider::builder().configure(providers);
            SharedCredentialsProvider::new(profile.profile_name(name).build())
        });
        let nothing =
            provide_credentials_fn(|| async { Err(CredentialsError::not_loaded_no_source()) });
        let chain = CredentialsProviderChain::first_try("nothing", nothing);
        profile
            .into_iter()
            .chain(fallback)
            .fold(chain, |chain, next| chain.or_else("the settings", next))
    }
}

async fn assume(
    role: &AwsRole,
    config: &SdkConfig,
    usual: CredentialsProviderChain,
) -> SharedCredentialsProvider {
    let mut builder =
        AssumeRoleProvider::builder(&role.arn).configure(config).session_name(&role.session_name);
    if let Some(id) = &role.external_id {
        builder = builder.external_id(id.expose());
    }
    if let Some(region) = &role.sts_region {
        builder = builder.region(Region::new(region.clone()));
    }
    SharedCredentialsProvider::new(match &role.access_key {
        Some((id, secret)) => {
            let session = role.session_token.as_ref().map(|token| token.expose().to_owned());
            let own = Credentials::new(id, secret.expose(), session, None, "sasl.jaas.config");
            builder.build_from_provider(own).await
        }
        None => builder.build_from_provider(usual).await,
    })
}

impl TokenProvider for AwsIam {
    fn token<'a>(&'a self, _: &'a TokenContext) -> UserFuture<'a, Token> {
        let token = async {
            let (signer, provider) = self.source.get_or_try_init(|| self.set_up()).await?;
            let credentials = provider
                .provide_credentials()
                .await
                .map_err(|error| explain(&error, &self.options))?;
            signer.sign(credentials, since_epoch())
        };
        // AWS's crates trace whole responses, with the credentials in them.
        Box::pin(token.with_subscriber(NoSubscriber::new()))
    }
}

/// Only the texts are kept, since the errors hold whole responses too.
fn explain(error: &CredentialsError, options: &AwsOptions) -> Error {
    if let CredentialsError::CredentialsNotLoaded(_) = error {
        let places = match &options.profile {
            Some(name) => format!("awsProfileName is {name:?}, and there is no such profile with any"),
            None => "AWS_ACCESS_KEY_ID is not set, and there is no profile, web identity, container role or instance role".into(),
        };
        return Error::new(
            ErrorKind::Authentication,
            format!("there are no AWS credentials: {places}"),
        );
    }
    let first: &dyn std::error::Error = error;
    let links = std::iter::successors(Some(first), |link| link.source());
    let mut texts =
        Vec::from_iter(links.map(|link| link.to_string().replace(char::is_control, " ")));
    texts.dedup();
    if texts.iter().any(|text| text.contains("could not parse profile file")) {
        texts.push("AWS's files must be saved as UTF-8, with no byte-order mark".into());
    }
    let is_final =
        error.is_non_recoverable() || matches!(error, CredentialsError::InvalidConfiguration(_));
    let kind = if is_final { ErrorKind::Authentication } else { ErrorKind::Connection };
    Error::new(kind, format!("cannot get AWS credentials: {}", texts.join(": ")))
}

fn sdk_client(http: HttpClient) -> SharedHttpClient {
    http_client_fn(move |settings, _| {
        // These are short for the instance metadata service, which most machines do not have.
        let limit = settings.connect_timeout().zip(settings.read_timeout());
        let limit = limit.map_or(Duration::MAX, |(connect, read)| connect.saturating_add(read));
        SharedHttpConnector::new(Connector { http: http.clone(), limit })
    })
}

struct Connector {
    http: HttpClient,
    limit: Duration,
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        // What is reached in plain text is the machine's or the container's own, and no proxy's.
        let http = match request.uri().starts_with("https:") {
            true => self.http.clone(),
            false => HttpClient::new(Tls::new(), Proxy::None),
        };
        let limit = self.limit;
        HttpConnectorFuture::new(async move {
            let request =
                request.try_into_http1x().map_err(|error| ConnectorError::user(error.into()))?;
            let request =
                request.map(|body| Bytes::copy_from_slice(body.bytes().unwrap_or_default()));
            let response = tokio::time::timeout(limit, http.send(request)).await;
            let response = response.map_err(|error| ConnectorError::timeout(error.into()))?;
            let response = response.map_err(|error| ConnectorError::io(error.into()))?;
            HttpResponse::try_from(response.map(SdkBody::from))
                .map_err(|error| ConnectorError::other(error.into(), None))
        })
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").finish_non_exhaustive()
    }
}
