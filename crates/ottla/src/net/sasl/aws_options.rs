//! Where AWS credentials are to come from, as the options of AWS's login module for Java say it.

use crate::types::Secret;

#[derive(Debug, Clone, Default)]
pub(crate) struct AwsOptions {
    pub(crate) profile: Option<String>,
    pub(crate) role: Option<AwsRole>,
    /// Whether nothing else is tried on a machine that lacks that profile.
    pub(crate) skips_default_providers: bool,
    pub(crate) uses_fips: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct AwsRole {
    pub(crate) arn: String,
    /// MSK refuses a new login on a connection if this has changed, so it is fixed.
    pub(crate) session_name: String,
    pub(crate) external_id: Option<Secret>,
    pub(crate) sts_region: Option<String>,
    /// The id and the secret to assume the role with, in place of the default credentials.
    pub(crate) access_key: Option<(String, Secret)>,
    pub(crate) session_token: Option<Secret>,
}
