//! Finding a realm's KDCs, and getting a reply from one of them (RFC 4120, 7.2).

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::sleep;

use super::config::Config;
use super::dns;
use super::kdc_error::{RESPONSE_TOO_BIG, SERVICE_UNAVAILABLE, malformed, refused};
use super::messages::{KdcRep, KdcReq, KdcReqBody, Kind, KrbError, PaData, VERSION};
use super::transport::{HEAD_START, by_tcp, by_udp};
use crate::error::{Error, ErrorKind, Result};
use crate::net::race::{all_failed, race};
use crate::runtime::blocking;
use crate::types::Arrange;

const PORT: u16 = 88;
const LENGTH_WIDTH: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Transport {
    Udp,
    Tcp,
}

/// One way to reach one KDC.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Endpoint {
    host: String,
    port: u16,
    transport: Transport,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transport = if self.transport == Transport::Udp { "UDP" } else { "TCP" };
        write!(f, "{}:{} by {transport}", self.host, self.port)
    }
}

/// For each realm, what has replied last. It is asked first, so a dead KDC costs time only once.
pub(super) type LastReplied = Arc<Mutex<BTreeMap<String, Endpoint>>>;

pub(super) enum Reply {
    Ticket(Box<KdcRep>),
    Error(Box<KrbError>),
}

/// The KDCs of every realm, as one reading of `krb5.conf` has them.
pub(super) struct Kdcs {
    pub(super) config: Arc<Config>,
    pub(super) last_replied: LastReplied,
}

impl Kdcs {
    /// The request goes to the realm that `req_body` names.
    pub(super) async fn request(
        &self,
        kind: Kind,
        padata: Vec<PaData>,
        req_body: KdcReqBody,
    ) -> Result<Reply> {
        let realm = req_body.realm.text();
        let padata = (!padata.is_empty()).then_some(padata);
        let request = KdcReq { pvno: VERSION, msg_type: kind as i32, padata, req_body };
        let request = &kind.encode(&request).map_err(malformed)?;

        let transports = if request.len() <= self.config.udp_limit() {
            [Transport::Udp, Transport::Tcp]
        } else {
            [Transport::Tcp, Transport::Udp]
        };
        let mut endpoints = self.endpoints(&realm, transports).await?;
        let last = self.last_replied.lock().get(&realm).cloned();
        if let Some(last) = last {
            // TCP carries any request, so it stays first where it has been needed once.
            let needs_tcp = last.transport == Transport::Tcp;
            endpoints.arrange_by_key(|own| {
                let is_same_kdc = own.host == last.host && own.port == last.port;
                (!is_same_kdc, needs_tcp && own.transport != Transport::Tcp)
            });
        }
        let mut attempts = Vec::new();
        for endpoint in endpoints {
            let attempt = async move {
                let reply =
                    exchange(&endpoint, request).await.map_err(|error| error.context(&endpoint))?;
                Ok((endpoint, reply))
            };
            attempts.push((|| sleep(HEAD_START), attempt));
        }
        let (endpoint, reply) = race(attempts).await.map_err(|failures| {
            all_failed("each has failed", failures)
                .context(format_args!("cannot reach a KDC of {realm}"))
        })?;
        tracing::debug!(realm, %endpoint, "a KDC has replied");
        self.last_replied.lock().insert(realm, endpoint);
        Ok(reply)
    }

    async fn endpoints(&self, realm: &str, transports: [Transport; 2]) -> Result<Vec<Endpoint>> {
        let mut endpoints = Vec::new();
        let mut failure = None;
        for name in self.config.kdcs(realm) {
            match parse_kdc(name, transports) {
                Ok(own) => endpoints.extend(own),
                Err(error) => failure = Some(error),
            }
        }
        if let Some(error) = failure.filter(|_| endpoints.is_empty()) {
            return Err(error);
        }
        if endpoints.is_empty() && self.config.finds_kdcs_in_dns() {
            let name_servers = blocking(dns::system_name_servers).await.unwrap_or_default();
            if !name_servers.is_empty() {
                endpoints = find_in_dns(&name_servers, realm, transports).await?;
            }
        }
        if endpoints.is_empty() {
            return Err(refused(format_args!(
                "no KDC is known for the realm {realm:?}; check its case, and name one under [realms] in \
                 krb5.conf, whose path is taken from KRB5_CONFIG"
            )));
        }
        Ok(endpoints)
    }
}

/// `HOST`, `HOST:PORT` or `[IPV6]:PORT`. A prefix of `tcp/` or `udp/` allows only that.
fn parse_kdc(name: &str, transports: [Transport; 2]) -> Result<Vec<Endpoint>> {
    let (transports, address) = match name.split_once('/') {
        None => (&transports[..], name),
        Some(("tcp", address)) => (&[Transport::Tcp][..], address),
        Some(("udp", address)) => (&[Transport::Udp][..], address),
        Some(_) => {
            return Err(refused(format_args!(
                "krb5.conf has the KDC {name:?}, but ottla cannot use a KDC proxy; name a KDC as HOST:PORT"
            )));
        }
    };
    let (host, port) = match address.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
            let wrong = |_| {
                refused(format_args!("krb5.conf has the KDC {name:?}, whose port is no number"))
            };
            (host, port.parse().map_err(wrong)?)
        }
        _ => (address, PORT),
    };
    let host = host.trim_matches(['[', ']']);
    Ok(transports
        .iter()
        .map(|&transport| Endpoint { host: host.to_owned(), port, transport })
        .collect())
}

/// The two transports take turns, so one that a firewall drops costs a second, however many KDCs there are.
async fn find_in_dns(
    name_servers: &[SocketAddr],
    realm: &str,
    transports: [Transport; 2],
) -> Result<Vec<Endpoint>> {
    let mut ranked = Vec::new();
    let mut failure = None;
    for transport in transports {
        let label = if transport == Transport::Udp { "_udp" } else { "_tcp" };
        let name = format!("_kerberos.{label}.{realm}");
        let services = dns::look_up(name_servers, &name).await.unwrap_or_else(|error| {
            failure = Some(error.context(format_args!("cannot look up {name}")));
            Vec::new()
        });
        let endpoints =
            services.into_iter().map(|own| Endpoint { host: own.host, port: own.port, transport });
        ranked.extend(endpoints.enumerate());
    }
    if let Some(error) = failure.filter(|_| ranked.is_empty()) {
        return Err(error);
    }
    ranked.arrange_by_key(|(rank, _)| *rank);
    Ok(ranked.into_iter().map(|(_, endpoint)| endpoint).collect())
}

/// An error is a reason to try another endpoint. A refusal is a reply.
async fn exchange(endpoint: &Endpoint, request: &[u8]) -> Result<Reply> {
    let failed = |why: &dyn fmt::Display| Error::new(ErrorKind::Connection, why.to_string());
    let addresses = tokio::net::lookup_host((&*endpoint.host, endpoint.port)).await;
    let mut attempts = Vec::new();
    for address in addresses.map_err(|error| failed(&error))? {
        let attempt = async move {
            let reply = match endpoint.transport {
                Transport::Udp => by_udp(address, request).await,
                Transport::Tcp => by_tcp(address, LENGTH_WIDTH, request).await,
            };
            reply.map_err(|error| failed(&error))
        };
        // Each request that arrives counts against a wrong password, so a KDC gets time to reply.
        attempts.push((|| sleep(HEAD_START), attempt));
    }
    let reply =
        race(attempts).await.map_err(|failures| all_failed("no address answered", failures))?;

    if let Ok(error) = Kind::KrbError.decode::<KrbError>(&reply) {
        return match error.error_code {
            RESPONSE_TOO_BIG => Err(failed(&"its reply needs TCP")),
            SERVICE_UNAVAILABLE => Err(failed(&"it is not available")),
            _ => Ok(Reply::Error(error.into())),
        };
    }
    let reply = Kind::AsRep.decode(&reply).or_else(|_| Kind::TgsRep.decode(&reply));
    reply
        .map(|reply: KdcRep| Reply::Ticket(reply.into()))
        .map_err(|_| failed(&"its reply is not Kerberos"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOTH: [Transport; 2] = [Transport::Udp, Transport::Tcp];

    fn shown(endpoints: Vec<Endpoint>) -> String {
        Vec::from_iter(endpoints.iter().map(Endpoint::to_string)).join(", ")
    }

    #[test]
    fn a_kdc_is_named_in_each_of_the_usual_ways() {
        for (name, expected) in [
            ("a", "a:88 by UDP, a:88 by TCP"),
            ("tcp/a:750", "a:750 by TCP"),
            ("udp/[::1]:750", "::1:750 by UDP"),
            ("udp/[::1]", "::1:88 by UDP"),
        ] {
            assert_eq!(shown(parse_kdc(name, BOTH).unwrap()), expected);
        }
        assert!(
            parse_kdc("https://a/KdcProxy", BOTH).unwrap_err().to_string().contains("KDC proxy")
        );
    }

    #[tokio::test]
    async fn kdcs_are_found_in_dns_with_the_transports_in_turn() {
        let records = vec![
            ("_kerberos._udp.R", 1, 2),
            ("_kerberos._udp.R", 0, 1),
            ("_kerberos._tcp.R", 0, 3),
        ];
        let found =
            find_in_dns(&[dns::tests::name_server(records).await], "R", BOTH).await.unwrap();
        assert_eq!(shown(found), "localhost:1 by UDP, localhost:3 by TCP, localhost:2 by UDP");
    }
}
