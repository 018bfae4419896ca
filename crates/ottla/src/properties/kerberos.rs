//! Kerberos as Java's `Krb5LoginModule` and librdkafka's `sasl.kerberos.*` settings describe it.

use std::collections::BTreeMap;

use super::settings::Dialect;
use crate::error::{Error, Result};
use crate::net::sasl::Sasl;
use crate::types::Gather;

/// Options of the login module that change nothing here: they are about prompts, Java's own
/// debugging and JAAS's shared state, or ask for what ottla always does.
const IDLE_OPTIONS: [&str; 12] = [
    "storekey",
    "donotprompt",
    "debug",
    "refreshkrb5config",
    "renewtgt",
    "renewticket",
    "client",
    "isinitiator",
    "usefirstpass",
    "tryfirstpass",
    "storepass",
    "clearpass",
];

#[derive(Clone, Default)]
#[cfg_attr(test, derive(Debug))]
pub(super) struct KerberosDraft {
    pub(super) service_name: Option<String>,
    pub(super) principal: Option<String>,
    /// Empty for the default one, as is `ticket_cache`.
    pub(super) keytab: Option<String>,
    pub(super) ticket_cache: Option<String>,
    pub(super) config_file: Option<String>,
    pub(super) kinit_command: Option<String>,
    /// librdkafka runs no command if `sasl.kerberos.min.time.before.relogin` is 0.
    pub(super) never_runs_kinit: bool,
    pub(super) has_login_module: bool,
}

impl KerberosDraft {
    pub(super) fn is_given(&self) -> bool {
        let names = [&self.service_name, &self.principal, &self.keytab, &self.ticket_cache];
        self.has_login_module || names.iter().any(|name| name.is_some())
    }

    /// As in Java, a keytab and a cache count only if their switches are on.
    pub(super) fn apply_login_module(&mut self, options: BTreeMap<String, String>) -> Result<()> {
        let mut options: BTreeMap<_, _> =
            options.into_iter().map(|(name, value)| (name.to_lowercase(), value)).gather();
        let mut file = |switch: &str, name: &str| {
            let is_on =
                options.remove(switch).is_some_and(|value| value.eq_ignore_ascii_case("true"));
            Some(options.remove(name).unwrap_or_default()).filter(|_| is_on)
        };
        let keytab = file("usekeytab", "keytab");
        let ticket_cache = file("useticketcache", "ticketcache");
        self.keytab = keytab.or(self.keytab.take());
        self.ticket_cache = ticket_cache.or(self.ticket_cache.take());
        self.principal = options.remove("principal").or(self.principal.take());
        self.has_login_module = true;

        if let Some(name) = options.remove("servicename")
            && *self.service_name.get_or_insert_with(|| name.clone()) != name
        {
            return Err(Error::invalid(
                "serviceName in sasl.jaas.config and sasl.kerberos.service.name differ",
            ));
        }
        match options.keys().find(|name| !IDLE_OPTIONS.contains(&name.as_str())) {
            None => Ok(()),
            Some(_) => Err(Error::invalid(
                "sasl.jaas.config has an option that Krb5LoginModule lacks; it takes principal, useKeyTab, \
                 keyTab, useTicketCache, ticketCache and serviceName",
            )),
        }
    }

    #[cfg(not(feature = "kerberos"))]
    pub(super) fn build(self, _: Dialect, _: Option<String>, _: Option<String>) -> Result<Sasl> {
        Err(super::values::missing_feature("GSSAPI", "kerberos"))
    }

    #[cfg(feature = "kerberos")]
    pub(super) fn build(
        self,
        dialect: Dialect,
        username: Option<String>,
        password: Option<String>,
    ) -> Result<Sasl> {
        let mut kerberos = crate::net::sasl::Kerberos::new();
        kerberos.kinit_command = self.command(dialect).map(crate::types::Secret::new);
        let password = password.filter(|password| !password.is_empty());
        let principal = self.principal.or(username.filter(|_| password.is_some()));
        // librdkafka passes its principal to kinit alone, and then uses whatever is in the cache.
        let names_the_login = self.has_login_module || self.keytab.is_some() || password.is_some();
        if let Some(principal) = principal.filter(|_| names_the_login) {
            kerberos = kerberos.principal(principal);
        }
        if let Some(password) = password {
            kerberos = kerberos.password(password);
        }
        if let Some(path) = self.keytab {
            kerberos = kerberos.keytab(path);
        }
        if let Some(path) = self.ticket_cache {
            kerberos = kerberos.ticket_cache(path);
        }
        if let Some(name) = self.service_name {
            kerberos = kerberos.service_name(name);
        }
        if let Some(path) = self.config_file {
            kerberos = kerberos.config_file(path);
        }
        Ok(Sasl::kerberos(kerberos))
    }

    /// To Java the setting is only the path of `kinit`, for renewing a ticket, which ottla does itself.
    #[cfg(feature = "kerberos")]
    fn command(&self, dialect: Dialect) -> Option<String> {
        let is_run =
            dialect == Dialect::Librdkafka && !self.never_runs_kinit && !self.has_login_module;
        let mut command = self.kinit_command.clone().filter(|_| is_run)?;
        for (name, value, default) in [
            ("principal", &self.principal, "kafkaclient"),
            ("keytab", &self.keytab, ""),
            ("service.name", &self.service_name, "kafka"),
        ] {
            command = command.replace(
                &format!("%{{sasl.kerberos.{name}}}"),
                value.as_deref().unwrap_or(default),
            );
        }
        Some(command)
    }
}
