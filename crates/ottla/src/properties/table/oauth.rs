//! Where OAUTHBEARER tokens come from.

use super::row::{Row, table};
use crate::net::sasl::credential::Credential;
use crate::properties::tls::TlsInput;
use crate::properties::values::*;

/// Each with whether it uses the JWT bearer grant, as are the grants.
const RETRIEVERS: &[(&str, bool)] = &[
    ("DefaultJwtRetriever", false),
    ("ClientCredentialsJwtRetriever", false),
    ("FileJwtRetriever", false),
    ("JwtBearerJwtRetriever", true),
];
const GRANTS: &[(&str, bool)] =
    &[("client_credentials", false), ("urn:ietf:params:oauth:grant-type:jwt-bearer", true)];

fn is_azure_imds(value: &str) -> Parsed<bool> {
    let known = choice(value, &[("none", false), ("azure_imds", true)]);
    known.map_err(|expected| format!("{expected}; for Amazon MSK give sasl.mechanism=AWS_MSK_IAM"))
}

table! { |draft, value|
    ["sasl.oauthbearer.method"] = "by the endpoint",
        "`oidc`, or `default` for a provider that is given in code."
        => choice(value, &[("oidc", ()), ("default", ())])?;
    ["sasl.oauthbearer.token.endpoint.url"] = "none",
        "The OIDC token endpoint, or `file:PATH` for a file that holds a token."
        => draft.security.sasl.oauth.endpoint = optional(value);
    ["sasl.oauthbearer.client.credentials.client.id", "sasl.oauthbearer.client.id"] = "none",
        "The OIDC client id."
        => draft.security.sasl.oauth.client_id = optional(value);
    ["sasl.oauthbearer.client.credentials.client.secret", "sasl.oauthbearer.client.secret"] = "none",
        "The OIDC client secret."
        => draft.security.sasl.oauth.client_secret = optional(value);
    ["sasl.oauthbearer.scope"] = "none",
        "The scope to request."
        => draft.security.sasl.oauth.scope = optional(value);
    ["sasl.oauthbearer.header.urlencode"] = "`false`",
        "Whether the id and secret are URL-encoded."
        => draft.security.sasl.oauth.encodes_credentials = flag(value)?;
    ["sasl.oauthbearer.extensions"] = "none",
        "SASL extensions, as `NAME=VALUE` pairs separated by commas."
        => draft.security.sasl.oauth.extensions = pairs(value)?;
    ["sasl.oauthbearer.jwt.retriever.class"] = "by the endpoint",
        "`JwtBearerJwtRetriever` selects the JWT bearer grant (KIP-1139). With Kafka's other retrievers, the endpoint decides."
        => draft.security.sasl.oauth.has_jwt_bearer_retriever = class(value, RETRIEVERS)? == Some(true);
    ["sasl.oauthbearer.grant.type"] = "`client_credentials`",
        "`urn:ietf:params:oauth:grant-type:jwt-bearer` selects that grant too."
        => draft.security.sasl.oauth.has_jwt_bearer_grant = choice(value, GRANTS)?;
    ["sasl.oauthbearer.assertion.file"] = "none",
        "A file that holds a signed assertion. It is the grant, or else it takes the client secret's place."
        => draft.security.sasl.oauth.assertion.ready = optional(value).map(Credential::File);
    ["sasl.oauthbearer.assertion.private.key.file"] = "none",
        "Without such a file, the key to sign assertions with."
        => TlsInput::File(value.into()).store_in(&mut draft.security.sasl.oauth.assertion.key);
    ["sasl.oauthbearer.assertion.private.key.pem"] = "none",
        "The same, as PEM text."
        => TlsInput::Text(value.into()).store_in(&mut draft.security.sasl.oauth.assertion.key);
    ["sasl.oauthbearer.assertion.private.key.passphrase"] = "none",
        "The password of that key."
        => draft.security.sasl.oauth.assertion.passphrase = optional(value);
    ["sasl.oauthbearer.assertion.algorithm"] = "`RS256`",
        "`RS256` or `ES256`."
        => draft.security.sasl.oauth.assertion.is_es256 = choice(value, &[("RS256", false), ("ES256", true)])?;
    ["sasl.oauthbearer.assertion.claim.aud"] = "none",
        "The assertion's audience."
        => draft.security.sasl.oauth.assertion.audience = optional(value);
    ["sasl.oauthbearer.assertion.claim.iss"] = "none",
        "Its issuer."
        => draft.security.sasl.oauth.assertion.issuer = optional(value);
    ["sasl.oauthbearer.assertion.claim.sub"] = "none",
        "Its subject."
        => draft.security.sasl.oauth.assertion.subject = optional(value);
    ["sasl.oauthbearer.assertion.claim.exp.seconds"] = "300",
        "For how long it is valid."
        => draft.security.sasl.oauth.assertion.valid_after = Some(number(value)?);
    ["sasl.oauthbearer.assertion.claim.nbf.seconds"] = "60",
        "How long ago it became valid."
        => draft.security.sasl.oauth.assertion.valid_before = Some(number(value)?);
    ["sasl.oauthbearer.assertion.claim.jti.include"] = "`false`",
        "Whether it has a random id."
        => draft.security.sasl.oauth.assertion.has_id = flag(value)?;
    ["sasl.oauthbearer.assertion.template.file"] = "none",
        "A JSON file with more fields under `header` and `payload`, which win over those claims."
        => draft.security.sasl.oauth.assertion.java_template = optional(value);
    ["sasl.oauthbearer.assertion.jwt.template.file"] = "none",
        "The same, but those claims win."
        => draft.security.sasl.oauth.assertion.librdkafka_template = optional(value);
    ["sasl.oauthbearer.metadata.authentication.type"] = "`none`",
        "`azure_imds` gets tokens from Azure's instance metadata service."
        => draft.security.sasl.oauth.is_azure_imds = is_azure_imds(value)?;
    ["sasl.oauthbearer.config"] = "none",
        "For that, `query=` and the query to send."
        => draft.security.sasl.oauth.config = optional(value);
    ["sasl.login.connect.timeout.ms", "sasl.login.read.timeout.ms"] = "the connection's",
        "The time to get a token. It raises `socket.connection.setup.timeout.ms`, which covers that."
        => draft.security.sasl.oauth.timeout = draft.security.sasl.oauth.timeout.max(unless_empty(value, millis)?.unwrap_or_default());
    ["https.ca.location"] = "the system's roots",
        "The certificates to trust for the token endpoint, or for AWS's or Google's."
        => TlsInput::File(value.into()).store_in(&mut draft.security.sasl.oauth.tls.trust);
    ["https.ca.pem"] = "none",
        "The same, as PEM text."
        => TlsInput::Text(value.into()).store_in(&mut draft.security.sasl.oauth.tls.trust);
    ["https.proxy"] = "that of `HTTPS_PROXY`",
        "The [proxy](security.md#proxies) for those endpoints, as a URL, or `none`."
        => draft.security.sasl.oauth.proxy = optional(value);
}
