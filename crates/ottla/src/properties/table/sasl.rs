//! The SASL mechanism, passwords and Kerberos.

use super::row::{Row, table};
use crate::net::sasl::scram::Hash;
use crate::properties::jaas;
use crate::properties::sasl::{Cloud, Mechanism};
use crate::properties::values::*;

const MECHANISMS: &[(&str, Mechanism)] = &[
    ("PLAIN", Mechanism::Plain),
    ("SCRAM-SHA-256", Mechanism::Scram(Hash::Sha256)),
    ("SCRAM-SHA-512", Mechanism::Scram(Hash::Sha512)),
    ("OAUTHBEARER", Mechanism::OAuthBearer),
    ("GSSAPI", Mechanism::Gssapi),
    ("AWS_MSK_IAM", Mechanism::MskIam),
];
const HANDLERS: &[(&str, Option<Cloud>)] = &[
    ("OAuthBearerLoginCallbackHandler", None),
    ("JaasClientOauthLoginCallbackHandler", None),
    ("IAMOAuthBearerLoginCallbackHandler", Some(Cloud::Aws)),
    ("IAMClientCallbackHandler", Some(Cloud::Aws)),
    ("GcpLoginCallbackHandler", Some(Cloud::Google)),
];

table! { |draft, value|
    ["sasl.mechanism", "sasl.mechanisms"] = "`GSSAPI` beside Kerberos settings",
        "`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512`, `OAUTHBEARER`, `GSSAPI` or `AWS_MSK_IAM`."
        => draft.security.sasl.mechanism = unless_empty(value, |name| choice(name, MECHANISMS))?;
    ["sasl.username"] = "none",
        "For PLAIN and SCRAM, or the principal for a Kerberos password."
        => draft.security.sasl.username = Some(value.to_owned());
    ["sasl.password"] = "none",
        "For PLAIN, SCRAM and Kerberos."
        => draft.security.sasl.password = Some(value.to_owned());
    ["sasl.jaas.config"] = "none",
        "One login module, whose [options](security.md#login-modules) win over the settings of their own."
        => draft.security.sasl.jaas = unless_empty(value, jaas::parse)?;
    ["sasl.login.callback.handler.class"] = "none",
        "Kafka's or Strimzi's handler for OAuth, or AWS's or Google's, which selects IAM."
        => draft.security.sasl.cloud = class(value, HANDLERS)?.flatten().or(draft.security.sasl.cloud);
    ["sasl.client.callback.handler.class"] = "none",
        "Likewise."
        => draft.security.sasl.cloud = class(value, HANDLERS)?.flatten().or(draft.security.sasl.cloud);
    ["sasl.kerberos.service.name"] = "`kafka`",
        "The first part of the brokers' principals."
        => draft.security.sasl.kerberos.service_name = optional(value);
    ["sasl.kerberos.principal"] = "the keytab's first",
        "The principal that a keytab or a password is for."
        => draft.security.sasl.kerberos.principal = optional(value);
    ["sasl.kerberos.keytab"] = "none",
        "The keytab. With neither this nor a password, the ticket cache is used."
        => draft.security.sasl.kerberos.keytab = optional(value);
    ["sasl.kerberos.ticket.cache"] = "that of `KRB5CCNAME`",
        "The ticket cache. This name is ottla's own."
        => draft.security.sasl.kerberos.ticket_cache = optional(value);
    ["java.security.krb5.conf"] = "that of `KRB5_CONFIG`",
        "The path of `krb5.conf`, which Java takes as a system property of this name."
        => draft.security.sasl.kerberos.config_file = optional(value);
    ["sasl.kerberos.kinit.cmd"] = "none",
        "In librdkafka's dialect, a shell command that is run when the ticket cache needs filling. A keytab needs none."
        => draft.security.sasl.kerberos.kinit_command = optional(value);
    ["sasl.kerberos.min.time.before.relogin"] = "60000",
        "0 keeps that command from running. Other values have no effect."
        => draft.security.sasl.kerberos.never_runs_kinit = millis(value)?.is_zero();
}
