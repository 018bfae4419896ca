//! What a connection goes through before it is served: TLS, and a login.

mod login;
mod scram;
mod tls;

pub(crate) use login::{Accounts, log_in};
pub(crate) use tls::{Tls, TlsFiles};
