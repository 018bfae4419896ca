//! Tokens for IAM access to Amazon MSK: a presigned `kafka-cluster:Connect` URL, in base64.

use std::fmt;
use std::time::{Duration, UNIX_EPOCH};

use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::{Token, TokenContext, TokenProvider};
use crate::error::{BoxError, Error, ErrorKind, UserFuture};
use crate::runtime::since_epoch;

const LIFE: Duration = Duration::from_secs(900);

/// Signs OAUTHBEARER tokens for Amazon MSK. It needs the cargo feature `msk-iam`.
///
/// ```
/// use ottla::{Client, MskIam, Sasl, Tls};
///
/// let builder = Client::builder(["b-1.example.kafka.eu-west-1.amazonaws.com:9098"])
///     .tls(Tls::new())
///     .sasl(Sasl::oauth_bearer(MskIam::from_env("eu-west-1")));
/// ```
#[derive(Clone)]
pub struct MskIam {
    region: String,
    provider: Option<SharedCredentialsProvider>,
}

impl MskIam {
    /// Reads `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and `AWS_SESSION_TOKEN` for each token.
    /// It looks nowhere else: for profiles and roles use `from_aws_provider`, or properties with the
    /// cargo feature `aws-credentials`.
    pub fn from_env(region: impl Into<String>) -> Self {
        Self { region: region.into(), provider: None }
    }

    /// Takes credentials from a provider of `aws-credential-types` 1.x. The AWS SDK's own is
    /// `aws_config::load_from_env().await.credentials_provider()`. It needs the cargo feature
    /// `aws-credential-types-1`.
    #[cfg(any(feature = "aws-credential-types-1", test))]
    pub fn from_aws_provider(
        region: impl Into<String>,
        provider: impl ProvideCredentials + 'static,
    ) -> Self {
        Self { region: region.into(), provider: Some(SharedCredentialsProvider::new(provider)) }
    }

    pub(super) fn sign(&self, credentials: Credentials, now: Duration) -> Result<Token, BoxError> {
        let time = UNIX_EPOCH + now;
        let left = credentials.expiry().map(|at| at.duration_since(time).unwrap_or_default());
        let mut settings = SigningSettings::default();
        (settings.signature_location, settings.expires_in) =
            (SignatureLocation::QueryParams, Some(LIFE));
        let identity = credentials.into();
        let params =
            SigningParams::builder().identity(&identity).region(&self.region).name("kafka-cluster");
        let params = params.time(time).settings(settings).build()?.into();

        let mut url =
            format!("https://kafka.{}.amazonaws.com/?Action=kafka-cluster%3AConnect", self.region);
        let request =
            SignableRequest::new("GET", url.clone(), [].into_iter(), SignableBody::empty())?;
        // The signer traces what it signs, and that includes the session token.
        let quiet = tracing::subscriber::NoSubscriber::new();
        let signed = tracing::subscriber::with_default(quiet, || sign(request, &params))?;
        let agent = concat!("ottla/", env!("CARGO_PKG_VERSION"));
        let fields = signed.output().params().iter().map(|(name, value)| (*name, &**value));
        for (name, value) in fields.chain([("User-Agent", agent)]) {
            url += &format!("&{name}={}", escape(value));
        }
        Ok(Token::new(BASE64_URL_SAFE_NO_PAD.encode(url))
            .expires_in(left.unwrap_or(LIFE).min(LIFE)))
    }
}

/// As RFC 3986 has it, which differs from a form's encoding in three characters.
fn escape(value: &str) -> String {
    let form: String = form_urlencoded::byte_serialize(value.as_bytes()).collect();
    form.replace('+', "%20").replace('*', "%2A").replace("%7E", "~")
}

fn from_variables(get: impl Fn(&str) -> Option<String>) -> Result<Credentials, Error> {
    let get = |name: &str| get(name).filter(|value| !value.is_empty());
    let need = |name| {
        get(name).ok_or_else(|| Error::new(ErrorKind::Authentication, format!("{name} is not set")))
    };
    let id = need("AWS_ACCESS_KEY_ID")?;
    let secret = need("AWS_SECRET_ACCESS_KEY")?;
    Ok(Credentials::new(id, secret, get("AWS_SESSION_TOKEN"), None, "environment"))
}

impl TokenProvider for MskIam {
    fn token<'a>(&'a self, _: &'a TokenContext) -> UserFuture<'a, Token> {
        Box::pin(async {
            let credentials = match &self.provider {
                Some(provider) => provider.provide_credentials().await?,
                None => from_variables(|name| std::env::var(name).ok())?,
            };
            self.sign(credentials, since_epoch())
        })
    }
}

impl fmt::Debug for MskIam {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MskIam").field("region", &self.region).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// 2030-01-01.
    const NOW: Duration = Duration::from_secs(1_893_456_000);

    /// The order of the fields is free, and the agent is not signed.
    fn fields(url: &str) -> BTreeSet<&str> {
        url.split(['?', '&']).filter(|field| !field.starts_with("User-Agent=")).collect()
    }

    /// The URLs are what aws-msk-iam-sasl-signer-python 1.0.2 gives for these made-up
    /// credentials, with botocore's clock fixed.
    #[test]
    fn tokens_match_those_of_the_python_signer() {
        for (region, id, secret, session, expected) in [
            (
                "us-east-1",
                "AKIDEXAMPLE",
                "not/a+real=secret",
                "",
                "https://kafka.us-east-1.amazonaws.com/?Action=kafka-cluster%3AConnect&X-Amz-Algorithm=AWS4-HMAC-SHA256\
              &X-Amz-Credential=AKIDEXAMPLE%2F20300101%2Fus-east-1%2Fkafka-cluster%2Faws4_request\
              &X-Amz-Date=20300101T000000Z&X-Amz-Expires=900&X-Amz-SignedHeaders=host\
              &X-Amz-Signature=abc24429602c1ced766cb68370e887591d7c38733b5dabba4614f07e3857863b",
            ),
            (
                "eu-west-3",
                "ASIAEXAMPLE",
                "another-secret",
                "a session/token+with=signs~*",
                "https://kafka.eu-west-3.amazonaws.com/?Action=kafka-cluster%3AConnect&X-Amz-Algorithm=AWS4-HMAC-SHA256\
              &X-Amz-Credential=ASIAEXAMPLE%2F20300101%2Feu-west-3%2Fkafka-cluster%2Faws4_request\
              &X-Amz-Date=20300101T000000Z&X-Amz-Expires=900&X-Amz-SignedHeaders=host\
              &X-Amz-Security-Token=a%20session%2Ftoken%2Bwith%3Dsigns~%2A\
              &X-Amz-Signature=af6e801da58ab32507bccb87c289d8524f265b387e91d628dfc87fee39bf99c6",
            ),
        ] {
            let credentials = from_variables(|name| {
                let values = [
                    ("AWS_ACCESS_KEY_ID", id),
                    ("AWS_SECRET_ACCESS_KEY", secret),
                    ("AWS_SESSION_TOKEN", session),
                ];
                Some(values.into_iter().find(|(known, _)| *known == name)?.1.to_owned())
            });
            let token = MskIam::from_env(region).sign(credentials.unwrap(), NOW).unwrap();
            let url =
                String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token.value.expose()).unwrap())
                    .unwrap();
            assert_eq!((fields(&url), token.life), (fields(expected), Some(LIFE)));
        }
    }

    #[tokio::test]
    async fn a_token_does_not_outlive_the_credentials_of_its_provider() {
        let expiry = UNIX_EPOCH + since_epoch() + LIFE / 3;
        let provider = Credentials::new("id", "secret", None, Some(expiry), "test");
        assert!(
            MskIam::from_aws_provider("us-east-1", provider)
                .token(&TokenContext {})
                .await
                .unwrap()
                .life
                <= Some(LIFE / 3)
        );
        assert_eq!(
            from_variables(|_| None).unwrap_err().to_string(),
            "AWS_ACCESS_KEY_ID is not set"
        );
    }
}
