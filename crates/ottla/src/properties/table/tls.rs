//! The security protocol, and TLS towards brokers.

use super::row::{Row, table};
use crate::properties::security::Protocol;
use crate::properties::tls::TlsInput;
use crate::properties::values::*;

const SECURITY: &[(&str, Protocol)] = &[
    ("plaintext", Protocol { tls: false, sasl: false }),
    ("ssl", Protocol { tls: true, sasl: false }),
    ("sasl_plaintext", Protocol { tls: false, sasl: true }),
    ("sasl_ssl", Protocol { tls: true, sasl: true }),
];

table! { |draft, value|
    ["security.protocol"] = "`plaintext`",
        "`plaintext`, `ssl`, `sasl_plaintext` or `sasl_ssl`."
        => draft.security.protocol = Some(choice(value, SECURITY)?);
    ["ssl.truststore.location", "ssl.ca.location"] = "the system's roots",
        "The trusted certificates: a file in any format, or a directory of PEM files."
        => TlsInput::File(value.into()).store_in(&mut draft.security.tls.trust);
    ["ssl.truststore.certificates", "ssl.ca.pem"] = "none",
        "The same, as PEM text."
        => TlsInput::Text(value.into()).store_in(&mut draft.security.tls.trust);
    ["ssl.truststore.password"] = "none",
        "The password of that file."
        => draft.security.tls.trust_password = optional(value);
    ["ssl.crl.location"] = "none",
        "Revocation lists: a file in PEM or DER, or a directory of PEM files."
        => draft.security.tls.revocation_lists = optional(value);
    ["ssl.keystore.location"] = "none",
        "The client's key and chain, in one file of any format."
        => TlsInput::File(value.into()).store_in(&mut draft.security.tls.store);
    ["ssl.keystore.password"] = "none",
        "The password of that file."
        => draft.security.tls.store_password = optional(value);
    ["ssl.certificate.location"] = "none",
        "The client's chain, in a file of its own."
        => TlsInput::File(value.into()).store_in(&mut draft.security.tls.certificate);
    ["ssl.keystore.certificate.chain", "ssl.certificate.pem"] = "none",
        "The same, as PEM text."
        => TlsInput::Text(value.into()).store_in(&mut draft.security.tls.certificate);
    ["ssl.key.location"] = "none",
        "The client's key, in a file of its own."
        => TlsInput::File(value.into()).store_in(&mut draft.security.tls.key);
    ["ssl.keystore.key", "ssl.key.pem"] = "none",
        "The same, as PEM text."
        => TlsInput::Text(value.into()).store_in(&mut draft.security.tls.key);
    ["ssl.key.password"] = "the store's",
        "The password of the key."
        => draft.security.tls.key_password = optional(value);
    ["ssl.truststore.type", "ssl.keystore.type"] = "by content",
        "`PEM`, `PKCS12` or `JKS`. The content decides, whatever this says."
        => unless_empty(value, |kind| choice(kind, &[("PEM", ()), ("PKCS12", ()), ("JKS", ())]))?;
    ["ssl.enabled.protocols"] = "`TLSv1.2,TLSv1.3`",
        "The versions that may be used. Older ones never are."
        => draft.security.tls.versions = tls_versions(value)?;
    ["ssl.protocol"] = "`TLSv1.3`",
        "`TLS`, `TLSv1.2` or `TLSv1.3`. It rules no version out."
        => choice(value, &[("TLS", ()), ("TLSv1.2", ()), ("TLSv1.3", ())])?;
    ["ssl.endpoint.identification.algorithm"] = "`https`",
        "Empty or `none` accepts a trusted certificate for any host name, **which is unsafe**."
        => draft.security.tls.any_host_name = !host_name_check(value)?;
    ["enable.ssl.certificate.verification"] = "`true`",
        "`false` accepts any certificate, **which is unsafe**."
        => draft.security.tls.any_certificate = !flag(value)?;
    ["ssl.cipher.suites"] = "all of ottla's",
        "The suites that may be used: IANA's names with commas between them, or a list in OpenSSL's syntax, which leaves TLS 1.3 alone."
        => draft.security.tls.cipher_suites = optional(value);
    ["ssl.curves.list"] = "all of ottla's",
        "The key exchanges that may be used, such as `X25519:P-256`."
        => draft.security.tls.curves = optional(value);
}
