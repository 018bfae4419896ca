//! The security settings mean something only together, so they are gathered first, and then
//! turned into a `Tls` and a `Sasl`.

use super::sasl::SaslDraft;
use super::settings::Dialect;
use super::tls::TlsDraft;
use crate::error::{Error, Result};
use crate::net::NetSettings;

/// The value of `security.protocol`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Protocol {
    pub(super) tls: bool,
    pub(super) sasl: bool,
}

#[derive(Clone, Default)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct Security {
    pub(super) protocol: Option<Protocol>,
    pub(super) tls: TlsDraft,
    pub(super) sasl: SaslDraft,
}

impl Security {
    pub(super) fn apply(
        mut self,
        dialect: Dialect,
        net: &mut NetSettings,
        bootstrap_servers: &[String],
    ) -> Result<()> {
        let has_tls =
            self.tls.trust.is_some() || self.tls.store.is_some() || self.tls.key.is_some();
        let has_sasl = self.sasl.has_credentials();
        let Some(protocol) = self.protocol else {
            // Other clients would connect in plain text, and leave the reader to wonder.
            if has_tls || has_sasl {
                return Err(Error::invalid(
                    "there are TLS or SASL settings, but no security.protocol; set it to SSL, SASL_SSL or SASL_PLAINTEXT",
                ));
            }
            return Ok(());
        };
        if (has_tls && !protocol.tls) || (has_sasl && !protocol.sasl) {
            tracing::warn!("some TLS or SASL settings have no effect under this security.protocol");
        }
        if protocol.tls {
            cfg_select! {
                feature = "tls" => net.tls = Some(self.tls.build()?),
                _ => return Err(super::values::missing_feature("TLS", "tls")),
            }
        }
        if protocol.sasl {
            self.sasl.apply_jaas()?;
            net.connect_timeout = net.connect_timeout.max(self.sasl.timeout());
            // Missing credentials are no error yet, since `ClientBuilder::sasl` may still give them.
            net.sasl = self.sasl.build(dialect, bootstrap_servers)?.map(Some).ok_or_else(|| {
                Error::invalid(
                    "SASL needs sasl.mechanism with credentials: sasl.username and sasl.password, \
                     sasl.jaas.config or sasl.oauthbearer.token.endpoint.url, or else `ClientBuilder::sasl`",
                )
            });
        }
        Ok(())
    }
}
