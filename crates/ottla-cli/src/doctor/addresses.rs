//! What the steps at each address mean, and what to do about one that has failed.

use ottla::{ConnectionCheck, ConnectionStep, Diagnosis, Error, ErrorKind};

use super::report::{Check, Report, Status};

const UNSUPPORTED_SASL_MECHANISM: i16 = 33;
const ILLEGAL_SASL_STATE: i16 = 34;

pub(super) fn check(diagnoses: &[Diagnosis], are_controllers: bool, report: &mut Report) {
    let node = if are_controllers { "controller" } else { "broker" };
    let is_any_reached = diagnoses.iter().any(|diagnosis| diagnosis.failure().is_none());
    for diagnosis in diagnoses {
        let subject = match diagnosis.broker {
            Some(id) => format!("{node} {id} at {}", diagnosis.address),
            None => format!("bootstrap server {}", diagnosis.address),
        };
        let sockets = diagnosis.checks.iter().filter(|check| check.step == ConnectionStep::Tcp);
        let has_several_ips = sockets.count() > 1;
        for step in &diagnosis.checks {
            let mut check = Check::passed(&subject, name(step.step), step.findings.clone());
            check.took = Some(step.took);
            if let Some(ip) =
                step.ip.filter(|_| has_several_ips && step.step == ConnectionStep::Tcp)
            {
                check.findings.push(format!("at {ip}"));
            }
            if let Some(error) = &step.error {
                let is_decisive =
                    diagnosis.failure().is_some_and(|worst| std::ptr::eq(worst, step));
                // A client needs only one of its bootstrap servers, unless another leads it astray.
                let is_spare = diagnosis.broker.is_none()
                    && is_any_reached
                    && error.kind() != ErrorKind::WrongCluster;
                let status = if is_spare { Status::Warning } else { Status::Broken };
                check = match is_decisive {
                    true => check.with_problem(
                        status,
                        error.to_string(),
                        remedy(diagnosis, step, error),
                    ),
                    // A client goes on to the name's other IP addresses.
                    false => {
                        Check { status: Status::Warning, problem: Some(error.to_string()), ..check }
                    }
                };
            }
            report.add(check);
        }
        // Brokers before 4.4 cannot say which of them has answered, so each of these seems to work.
        let shares_it = |other: &&Diagnosis| {
            other.address == diagnosis.address && other.broker < diagnosis.broker
        };
        if let Some(other) = diagnoses.iter().find(shares_it).and_then(|other| other.broker) {
            report.add(Check::passed(&subject, "address", Vec::new()).with_problem(
                Status::Broken,
                format!("broker {other} advertises the same address"),
                "give each broker a host or a port of its own in advertised.listeners".to_owned(),
            ));
        }
    }
}

fn name(step: ConnectionStep) -> &'static str {
    match step {
        ConnectionStep::Dns => "DNS",
        ConnectionStep::Tcp => "TCP",
        ConnectionStep::Tls => "TLS",
        ConnectionStep::Versions => "versions",
        ConnectionStep::Login => "login",
        ConnectionStep::Metadata => "metadata",
        _ => "other",
    }
}

fn remedy(diagnosis: &Diagnosis, check: &ConnectionCheck, error: &Error) -> String {
    use ConnectionStep::{Dns, Login, Metadata, Tcp, Tls, Versions};
    let has_tls = diagnosis.checks.iter().any(|own| own.step == Tls);
    let (with_sasl, without_sasl) =
        if has_tls { ("SASL_SSL", "SSL") } else { ("SASL_PLAINTEXT", "PLAINTEXT") };
    let has_login = diagnosis.checks.iter().any(|own| own.step == Login);
    let is_refusal = error.kind() == ErrorKind::Authentication;
    let advice = match (check.step, diagnosis.broker) {
        (Dns, Some(id)) => {
            &format!("set broker {id}'s advertised.listeners to a name that this machine resolves")
        }
        (Tcp, Some(id)) => &format!(
            "start broker {id} if it is down; otherwise set its advertised.listeners to an address that this \
             machine reaches, or open the firewall"
        ),
        (Dns, None) => "check the bootstrap server's name, and this machine's DNS",
        (Tcp, None) => "check the port, that the server runs, and any firewall between",
        (Versions, _) if error.kind() == ErrorKind::Protocol && !has_tls => {
            "if the peer answered in TLS, set security.protocol=SSL or SASL_SSL; otherwise use Kafka's port"
        }
        (Metadata, _) if error.kind() == ErrorKind::Unsupported => {
            "give a broker of Kafka 2.1 or later to -b, or a controller to -X bootstrap.controllers"
        }
        (Tls, _) if !check.findings.is_empty() => {
            "compare the certificates above with this host's name, the date, and the authority in \
             ssl.ca.location or ssl.truststore.location"
        }
        // Under TLS 1.3 a client's certificate is refused only after the handshake.
        (Tls | Versions, _) if is_refusal => {
            "check the ssl.* settings, and give a client certificate in ssl.keystore.location or \
             ssl.certificate.location if the listener wants one"
        }
        (Tls, _) => {
            "if this listener has no TLS, use another port, or security.protocol=PLAINTEXT or SASL_PLAINTEXT"
        }
        (Versions, _) if has_tls => {
            "give a client certificate if the listener wants one, and check that this port is Kafka's"
        }
        (Versions, _) => {
            "if this listener has TLS, set security.protocol=SSL or SASL_SSL; otherwise check that this port is Kafka's"
        }
        (Login, _) => match error.broker_code() {
            Some(UNSUPPORTED_SASL_MECHANISM) => {
                "set sasl.mechanism to one that the listener offers"
            }
            Some(ILLEGAL_SASL_STATE) => {
                &format!("this listener has no SASL, so set security.protocol={without_sasl}")
            }
            _ => {
                "check the user and the password, or the token, and that the user has credentials for this sasl.mechanism"
            }
        },
        (Metadata, Some(id)) if error.kind() == ErrorKind::WrongCluster => {
            &format!("set broker {id}'s advertised.listeners to an address that leads to it")
        }
        (Metadata, None) if error.kind() == ErrorKind::WrongCluster => {
            "give the bootstrap servers of one cluster only"
        }
        (Metadata, _) if error.kind() == ErrorKind::Connection && !has_login => &format!(
            "if this listener needs a login, set security.protocol={with_sasl} and the sasl.* settings"
        ),
        _ => "look in this broker's log",
    };
    advice.to_owned()
}
