//! Proxies, Azure's metadata service, and secrets from the environment.

use protocol_tests::mocks::{Proxy, WebServer};

use super::{Machine, make_keys};

fn token(_: &protocol_tests::mocks::WebRequest) -> (u16, String) {
    (200, r#"{"access_token":"hush-token"}"#.into())
}

fn oidc(endpoint: &str, more: &str) -> String {
    format!(
        "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url={endpoint}
         sasl.oauthbearer.client.id=id\nsasl.oauthbearer.client.secret=hush\n{more}"
    )
}

#[test]
fn a_proxy_that_the_settings_name_is_the_only_way() {
    let machine = Machine::new(token);
    let proxy = Proxy::to(&machine.web.address);
    let settings = oidc("http://idp.test/token?a=b", &format!("https.proxy={}", proxy.url()));
    assert_eq!(machine.log_in(&settings, &[]).unwrap(), "hush-token");
    assert_eq!(proxy.take_tunnels()[0], "CONNECT idp.test:80");
    let request = machine.web.take_requests().remove(0);
    assert_eq!((&*request.line, request.header("host")), ("POST /token?a=b", "idp.test"));

    let settings = oidc("WEB", &format!("https.proxy=http://pat:hush@{}", proxy.address));
    let error = machine.log_in(&settings, &[]).unwrap_err();
    assert!(error.contains("by the proxy") && error.contains("407"), "{error}");
    assert!(
        machine
            .log_in(&oidc("WEB", "https.proxy=socks5://pat:hush@proxy"), &[])
            .unwrap_err()
            .contains("https.proxy must")
    );
}

#[test]
#[ignore = "needs openssl: use `just test-kafka`"]
fn a_proxy_in_the_environment_is_tried_first() {
    let machine = Machine::new(token);
    let path = |name| machine.home.path().join(name).to_str().unwrap().to_owned();
    make_keys(machine.home.path());
    let provider = WebServer::start(Some(&path("identity.pem")), token);
    let proxy = Proxy::to(&provider.address);
    let is_proxied = |more: &str, variables: &[(&str, &str)]| {
        let settings =
            oidc(&provider.url, &format!("https.ca.location={}\n{more}", path("ca.pem")));
        assert_eq!(machine.log_in(&settings, variables).unwrap(), "hush-token");
        !proxy.take_tunnels().is_empty()
    };
    assert!(is_proxied("", &[("https_proxy", &proxy.url())]));
    assert!(!is_proxied("", &[("HTTPS_PROXY", &proxy.url()), ("NO_PROXY", "127.0.0.0/8")]));
    assert!(!is_proxied("https.proxy=none", &[("HTTPS_PROXY", &proxy.url())]));
    // Without the password, the proxy refuses.
    assert!(!is_proxied("", &[("HTTPS_PROXY", &proxy.address)]));
}

#[test]
fn azures_metadata_service_gives_a_token() {
    let machine = Machine::new(token);
    let settings = "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.method=oidc\nsasl.oauthbearer.token.endpoint.url=WEB/imds
        sasl.oauthbearer.metadata.authentication.type=azure_imds\nsasl.oauthbearer.config=query=api-version=1&resource=kafka";
    assert_eq!(machine.log_in(settings, &[]).unwrap(), "hush-token");
    let request = machine.web.take_requests().remove(0);
    assert_eq!(
        (&*request.line, request.header("metadata")),
        ("GET /imds?api-version=1&resource=kafka", "true")
    );
}

#[test]
fn a_login_module_takes_a_secret_from_the_environment() {
    let settings = r#"sasl.mechanism=OAUTHBEARER
        config.providers=env
        config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider
        sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required oauth.access.token="${env:TOKEN}";"#;
    assert_eq!(Machine::new(token).log_in(settings, &[("TOKEN", "hush")]).unwrap(), "hush");
}

#[test]
fn a_setting_that_cannot_be_honoured_gets_a_warning() {
    let (_, _, errors) =
        crate::attempt("", "metadata -X interceptor.classes=Audit -X log_level=3", "");
    let warnings = Vec::from_iter(errors.lines().filter(|line| line.contains("WARN")));
    assert!(
        matches!(warnings[..], [one] if one.contains("interceptor.classes has no effect, since")),
        "{errors}"
    );
}
