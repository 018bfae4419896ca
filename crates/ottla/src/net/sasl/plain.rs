//! PLAIN (RFC 4616): one message, with the user name and the password.

use super::{SaslContext, SaslMechanism, SaslSession};
use crate::error::UserFuture;
use crate::types::Secret;

#[derive(Clone)]
pub(super) struct Plain(Secret);

impl Plain {
    pub(super) fn new(username: &str, password: &str) -> Self {
        Self(Secret::new(format!("\0{username}\0{password}")))
    }
}

impl SaslMechanism for Plain {
    fn name(&self) -> &str {
        "PLAIN"
    }

    fn start(&self, _: &SaslContext<'_>) -> Box<dyn SaslSession> {
        Box::new(self.clone())
    }
}

impl SaslSession for Plain {
    fn step<'a>(&'a mut self, challenge: Option<&'a [u8]>) -> UserFuture<'a, Option<Vec<u8>>> {
        Box::pin(async move { Ok(challenge.is_none().then(|| self.0.expose().into())) })
    }
}
