//! A registry's URL and login. They are parted here, so that no message can show a password.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ottla::Properties;
use percent_encoding::percent_decode_str;
use ureq::http::Uri;

const LOGIN_SETTINGS: [&str; 2] = ["schema.registry.basic.auth.user.info", "basic.auth.user.info"];

pub(super) struct Endpoint {
    /// It has no login, and no slash at its end.
    pub(super) url: String,
    /// The value of the `Authorization` header.
    pub(super) authorization: Option<String>,
}

impl Endpoint {
    /// Reads one URL, or several with commas between them.
    pub(super) fn parse_list(urls: &str, properties: &Properties) -> Result<Vec<Self>, String> {
        let login = LOGIN_SETTINGS
            .iter()
            .find_map(|name| properties.get(name).filter(|login| !login.is_empty()));
        let mut endpoints = Vec::new();
        let mut start = 0;
        // A comma that no scheme follows may be in a password.
        for (comma, _) in urls.match_indices(',') {
            let next = urls[comma + 1..].trim_start();
            if next.starts_with("http://") || next.starts_with("https://") {
                endpoints.push(Self::parse(urls[start..comma].trim(), login)?);
                start = comma + 1;
            }
        }
        endpoints.push(Self::parse(urls[start..].trim(), login)?);
        Ok(endpoints)
    }

    fn parse(url: &str, default_login: Option<&str>) -> Result<Self, String> {
        // As for curl, and so for kcat, the scheme may be left out.
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        // A comma after an @ may begin another URL, which must not be sent this one's password.
        if rest.split_once('@').is_some_and(|(_, after)| after.contains(',')) {
            return Err("in a list of registries, each URL must start with http:// or https://; \
                        in a password, write a comma as %2C"
                .into());
        }
        // It is the last @, because cloud secrets have slashes that people do not percent-encode.
        let (login, address) = match rest.rsplit_once('@') {
            Some((login, address)) => (Some(percent_decode_str(login).collect()), address),
            None => (default_login.map(|login| login.as_bytes().to_vec()), rest),
        };
        let url = format!("{}://{}", scheme.to_ascii_lowercase(), address.trim_end_matches('/'));
        if !is_usable(&url) {
            return Err(
                "the registry's URL must be http[s]://[USER:PASSWORD@]HOST[:PORT][/PATH]".into()
            );
        }
        let authorization = login.map(|login| format!("Basic {}", STANDARD.encode(login)));
        Ok(Self { url, authorization })
    }
}

fn is_usable(url: &str) -> bool {
    let Ok(uri) = url.parse::<Uri>() else { return false };
    let Some(authority) = uri.authority() else { return false };
    // What follows a colon and is no port may be a password whose host was forgotten.
    let has_valid_port = authority.port().is_some() || authority.as_str() == authority.host();
    matches!(uri.scheme_str(), Some("http" | "https"))
        && !authority.host().is_empty()
        && has_valid_port
        && !url.contains(['?', '#'])
}
