//! Narrowing the cipher suites and the key exchanges to those that a setting lists.

use rustls::crypto::CryptoProvider;
use rustls::{NamedGroup, SupportedCipherSuite};

use crate::error::{Error, Result};

/// The value of `ssl.cipher.suites`.
#[derive(Debug, Clone)]
pub(crate) enum CipherList {
    /// IANA's names, separated by commas. They cover both versions of TLS.
    Java(String),
    /// The syntax of OpenSSL's `ciphers(1)`, which leaves TLS 1.3 alone.
    OpenSsl(String),
}

pub(super) fn keep_suites(provider: &mut CryptoProvider, list: &CipherList) -> Result<()> {
    let all = Vec::from_iter(provider.cipher_suites.iter().map(iana_name));
    provider.cipher_suites.retain(|suite| match list {
        CipherList::Java(names) => names.split(',').any(|name| name.trim() == iana_name(suite)),
        CipherList::OpenSsl(rules) => {
            suite.tls13().is_some() || is_selected(rules, &iana_name(suite))
        }
    });
    if provider.cipher_suites.is_empty() {
        let all = all.join(", ");
        return Err(Error::invalid(format!(
            "ssl.cipher.suites has none of ottla's, which are {all}"
        )));
    }
    Ok(())
}

/// `list` is the value of `ssl.curves.list`: OpenSSL's names, separated by colons.
pub(super) fn keep_groups(provider: &mut CryptoProvider, list: &str) -> Result<()> {
    provider.kx_groups.retain(|group| {
        let names: &[&str] = match group.name() {
            NamedGroup::X25519MLKEM768 => &["X25519MLKEM768"],
            NamedGroup::X25519 => &["X25519"],
            NamedGroup::secp256r1 => &["P-256", "prime256v1", "secp256r1"],
            NamedGroup::secp384r1 => &["P-384", "secp384r1"],
            NamedGroup::secp521r1 => &["P-521", "secp521r1"],
            _ => &[],
        };
        // Those marks say that a name may be unknown, or is to be tried first.
        let mut listed = list.split([':', '/']).map(|name| name.trim_matches(['?', '*', ' ']));
        listed.any(|given| names.iter().any(|name| name.eq_ignore_ascii_case(given)))
    });
    if provider.kx_groups.is_empty() {
        return Err(Error::invalid(
            "ssl.curves.list has none of ottla's, such as X25519, P-256, P-384 and X25519MLKEM768",
        ));
    }
    Ok(())
}

fn iana_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

/// Each rule adds the suites that match all of its words. After `-` it removes them, and after `!` for
/// good. A rule that begins with `+` or `@` only changes their order, and here matches nothing.
fn is_selected(rules: &str, suite: &str) -> bool {
    let matches = |rule: &str| rule.split('+').all(|word| describes(word, suite));
    let mut is_selected = false;
    for rule in rules.split([':', ',', ' ', ';']) {
        if rule.strip_prefix('!').is_some_and(matches) {
            return false;
        } else if rule.strip_prefix('-').is_some_and(matches) {
            is_selected = false;
        } else if matches(rule) {
            is_selected = true;
        }
    }
    is_selected
}

/// Whether a word of OpenSSL's covers one of ottla's suites for TLS 1.2, which are all ECDHE and AEAD.
fn describes(word: &str, suite: &str) -> bool {
    match word {
        "ALL" | "DEFAULT" | "HIGH" | "TLSv1.2" => true,
        "ECDH" | "ECDHE" | "EECDH" | "kECDHE" | "kEECDH" => true,
        "aRSA" => suite.contains("_RSA_"),
        "aECDSA" | "ECDSA" => suite.contains("_ECDSA_"),
        "AES" | "AESGCM" | "FIPS" => suite.contains("_AES_"),
        "AES128" => suite.contains("_AES_128_"),
        "AES256" => suite.contains("_AES_256_"),
        "CHACHA20" => suite.contains("_CHACHA20_"),
        _ => word == suite || word == openssl_name(suite),
    }
}

fn openssl_name(suite: &str) -> String {
    let name = suite.trim_start_matches("TLS_").replace("_WITH", "").replace("AES_", "AES");
    name.replace("POLY1305_SHA256", "POLY1305").replace('_', "-")
}

#[cfg(test)]
mod tests {
    use super::super::provider::provider;
    use super::super::settings::Checks;
    use super::*;

    fn kept(list: CipherList) -> Result<Vec<String>> {
        let mut provider = CryptoProvider::clone(&provider(Checks::All).unwrap());
        keep_suites(&mut provider, &list)?;
        Ok(provider.cipher_suites.iter().map(iana_name).collect())
    }

    #[test]
    fn javas_list_keeps_what_it_names() {
        let list = "TLS_AES_128_GCM_SHA256, TLS_RSA_WITH_AES_128_CBC_SHA,TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384";
        assert_eq!(
            kept(CipherList::Java(list.into())).unwrap(),
            ["TLS_AES_128_GCM_SHA256", "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384"]
        );
        let error = kept(CipherList::Java("TLS_RSA_WITH_AES_128_CBC_SHA".into())).unwrap_err();
        assert!(error.to_string().contains("TLS_CHACHA20_POLY1305_SHA256"), "{error}");
    }

    #[test]
    #[ignore = "needs openssl: use `just test-kafka`"]
    fn a_list_of_openssls_keeps_what_openssl_says() {
        let all = kept(CipherList::OpenSsl("ALL".into())).unwrap();
        for rules in [
            "HIGH:!aNULL:!MD5:@STRENGTH",
            "ECDHE-RSA-AES256-GCM-SHA384:ECDHE-ECDSA-CHACHA20-POLY1305",
            "ECDHE+AESGCM:!aECDSA",
            "DEFAULT:-AES128:ECDHE-RSA-AES128-GCM-SHA256",
            "DEFAULT:!AES128:ECDHE-RSA-AES128-GCM-SHA256",
            "ALL:!SHA256:!SHA384:!RSA:+CHACHA20",
            "AES256+aRSA,kRSA",
            "AES128-SHA",
        ] {
            let command =
                std::process::Command::new("openssl").args(["ciphers", "-stdname", rules]).output();
            let listed = String::from_utf8(command.unwrap().stdout).unwrap();
            let mut expected = all.clone();
            expected.retain(|name| listed.split_whitespace().any(|word| word == name));
            assert_eq!(kept(CipherList::OpenSsl(rules.into())).unwrap(), expected, "{rules}");
        }
    }
}
