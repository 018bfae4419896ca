//! IAM access to Amazon MSK, as the options of AWS's login module for Java describe it.

use std::collections::BTreeMap;

use super::oauth::OAuthDraft;
use crate::error::Result;
use crate::net::sasl::Sasl;
use crate::net::sasl::aws_options::{AwsOptions, AwsRole};
use crate::types::Secret;

/// Takes the options that are about AWS out of those of `sasl.jaas.config`.
pub(super) fn take_options(options: &mut BTreeMap<String, String>) -> AwsOptions {
    let mut take = |name: &str| options.remove(name).filter(|value| !value.is_empty());
    // Failures are retried as those of a connection are.
    for idle in ["awsDebugCreds", "awsMaxRetries", "awsMaxBackOffTimeMs"] {
        take(idle);
    }
    let role = AwsRole {
        arn: take("awsRoleArn").unwrap_or_default(),
        session_name: take("awsRoleSessionName").unwrap_or_else(|| "aws-msk-iam-auth".into()),
        external_id: take("awsRoleExternalId").map(Secret::new),
        sts_region: take("awsStsRegion"),
        access_key: take("awsRoleAccessKeyId").zip(take("awsRoleSecretAccessKey").map(Secret::new)),
        session_token: take("awsRoleSessionToken").map(Secret::new),
    };
    AwsOptions {
        profile: take("awsProfileName"),
        role: Some(role).filter(|role| !role.arn.is_empty()),
        skips_default_providers: take("awsAddDefaultProviders")
            .is_some_and(|value| value != "true"),
        uses_fips: take("awsShouldUseFips").is_some_and(|value| value == "true"),
    }
}

/// MSK takes OAUTHBEARER wherever it takes its own mechanism.
#[cfg(feature = "aws-credentials")]
pub(super) fn build(
    options: AwsOptions,
    mut oauth: OAuthDraft,
    bootstrap_servers: &[String],
) -> Result<Sasl> {
    if options.profile.is_some() && options.role.is_some() {
        tracing::warn!(
            "as in Java, awsRoleArn counts only where there is no profile awsProfileName; name the role in the profile"
        );
    }
    let region = region(bootstrap_servers);
    if let (None, Ok(path)) = (&oauth.tls.trust, std::env::var("AWS_CA_BUNDLE")) {
        super::tls::TlsInput::File(path).store_in(&mut oauth.tls.trust);
    }
    let http = super::oidc::http_client(&oauth)?;
    Ok(Sasl::oauth_bearer(crate::net::sasl::aws::AwsIam::new(region, options, http)))
}

#[cfg(not(feature = "aws-credentials"))]
pub(super) fn build(
    options: AwsOptions,
    _: OAuthDraft,
    bootstrap_servers: &[String],
) -> Result<Sasl> {
    use super::values::missing_feature;
    use crate::error::Error;

    if options.profile.is_some() || options.role.is_some() {
        return Err(missing_feature("an AWS profile or role", "aws-credentials"));
    }
    let Some(region) = region(bootstrap_servers) else {
        return Err(Error::invalid(
            "the bootstrap servers do not show the AWS region, so set AWS_REGION",
        ));
    };
    cfg_select! {
        feature = "msk-iam" => Ok(Sasl::oauth_bearer(crate::net::sasl::MskIam::from_env(region))),
        _ => Err(missing_feature(&format!("IAM access to MSK in {region}"), "msk-iam")),
    }
}

/// MSK's host names end in `REGION.amazonaws.com`, and those of AWS's endpoints and load balancers have
/// the region further to the left. Behind other names, the environment must say.
fn region(bootstrap_servers: &[String]) -> Option<String> {
    for server in bootstrap_servers {
        if let Some((prefix, _)) = server.split_once(".amazonaws.com")
            && let Some(region) = prefix.rsplit('.').find(|label| is_region(label))
        {
            return Some(region.to_owned());
        }
    }
    let variables = ["AWS_REGION", "AWS_DEFAULT_REGION"].into_iter().flat_map(std::env::var);
    variables.into_iter().find(|region| !region.is_empty())
}

/// Such as `eu-west-1` or `us-gov-east-1`.
fn is_region(label: &str) -> bool {
    let Some((words, number)) = label.rsplit_once('-') else { return false };
    let is_word = |word: &str| word.len() > 1 && word.bytes().all(|byte| byte.is_ascii_lowercase());
    words.contains('-') && words.split('-').all(is_word) && number.parse::<u8>().is_ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_region_is_found_wherever_a_name_of_aws_has_it() {
        for (server, region) in [
            ("b-1.demo.abc.c2.kafka.eu-west-1.amazonaws.com:9098", "eu-west-1"),
            ("vpce-0a.vpce-svc-1b.us-gov-east-1.vpce.amazonaws.com:9098", "us-gov-east-1"),
            ("kafka-1.cn-north-1.elb.amazonaws.com.cn:9098", "cn-north-1"),
        ] {
            assert_eq!(super::region(&[server.into()]).as_deref(), Some(region));
        }
    }
}
