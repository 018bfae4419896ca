//! `ottla users` and `ottla tokens`.

use std::io::{IsTerminal, Read};
use std::time::Duration;

use ottla::admin::{Admin, DelegationToken, NewDelegationToken, ScramMechanism};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::files;
use crate::output::Output;
use crate::values::date_text;

/// No more of standard input is read for a password.
const LONGEST_INPUT: u64 = 64 << 10;

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  ottla users list -b localhost:9092
  ottla users set alice -b localhost:9092 < password.txt
  ottla users delete alice --mechanism scram-sha-256 -b localhost:9092")]
pub(crate) enum Users {
    /// List the users, with each of their mechanisms
    List,
    /// Add a user, or change its password. That is read from standard input
    Set(User),
    /// Take one mechanism away from a user
    Delete(User),
}

#[derive(clap::Args)]
pub(crate) struct User {
    /// The user, without `User:`
    name: String,
    /// The mechanism
    #[arg(long, default_value = "scram-sha-512", ignore_case = true)]
    mechanism: Mechanism,
}

#[derive(clap::ValueEnum, Clone, Copy)]
enum Mechanism {
    #[value(name = "scram-sha-256")]
    Sha256,
    #[value(name = "scram-sha-512")]
    Sha512,
}

impl User {
    fn mechanism(&self) -> ScramMechanism {
        match self.mechanism {
            Mechanism::Sha256 => ScramMechanism::Sha256,
            Mechanism::Sha512 => ScramMechanism::Sha512,
        }
    }
}

pub(super) async fn users(admin: &Admin, command: Users, output: Output) -> Result<()> {
    match command {
        Users::List => {
            let rows = admin.list_scram_users().await?.into_iter().map(|user| {
                let mechanism = if user.mechanism == ScramMechanism::Sha256 {
                    "SCRAM-SHA-256"
                } else {
                    "SCRAM-SHA-512"
                };
                json!({ "user": user.name, "mechanism": mechanism, "iterations": user.iterations })
            });
            output.rows(rows, "there are no SCRAM users")
        }
        Users::Set(user) => {
            let outcomes =
                admin.set_scram_users(user.mechanism(), [(&user.name, read_password()?)]).await;
            output.changed(outcomes, |name| format!("set the password of {name}"))
        }
        Users::Delete(user) => output
            .changed(admin.delete_scram_users(user.mechanism(), [&user.name]).await, |name| {
                format!("deleted the password of {name}")
            }),
    }
}

/// An argument would show in the list of processes, and in the shell's history.
fn read_password() -> Result<String> {
    let password = if std::io::stdin().is_terminal() {
        eprint!("password: ");
        console::Term::stderr().read_secure_line()?
    } else {
        let mut bytes = Vec::new();
        std::io::stdin().take(LONGEST_INPUT).read_to_end(&mut bytes)?;
        files::decode(&bytes).lines().next().unwrap_or_default().to_owned()
    };
    match &password[..] {
        "" => Err(Failure::Usage("the first line of standard input must be the password".into())),
        _ if password.contains('\0') => Err(Failure::Usage(
            "the password has a NUL in it; if the file is UTF-16, save it as UTF-8".into(),
        )),
        password => Ok(password.to_owned()),
    }
}

#[derive(clap::Subcommand)]
#[command(after_help = "Examples:
  ottla tokens create --life 12h --renewer User:scheduler -F client.properties
  ottla tokens list -F client.properties
  ottla tokens renew ID --for 6h -F client.properties
  ottla tokens expire ID -F client.properties")]
pub(crate) enum Tokens {
    /// List the tokens that this user may see, without their HMACs
    List,
    /// Make a token, and print it with its HMAC, which is its password
    Create {
        /// The default is this user
        #[arg(long, value_name = "PRINCIPAL")]
        owner: Option<String>,
        /// Who else may renew it; repeatable
        #[arg(long, value_name = "PRINCIPAL")]
        renewer: Vec<String>,
        /// How long it can be renewed for, such as 12h. The default is the brokers' limit
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        life: Option<Duration>,
    },
    /// Let a token last longer
    Renew {
        /// Its id
        #[arg(allow_hyphen_values = true)]
        id: String,
        /// How long from now. The default is the brokers'
        #[arg(long = "for", value_name = "DURATION", value_parser = humantime::parse_duration)]
        period: Option<Duration>,
    },
    /// End a token now
    Expire {
        /// Its id
        #[arg(allow_hyphen_values = true)]
        id: String,
    },
}

pub(super) async fn tokens(admin: &Admin, command: Tokens, output: Output) -> Result<()> {
    let find = async |id: &str| {
        let token = admin.list_delegation_tokens().await?.into_iter().find(|token| token.id == id);
        token.ok_or_else(|| {
            Failure::Failed(format!("there is no token {id:?} that this user may see"))
        })
    };
    match command {
        Tokens::List => output.rows(
            admin.list_delegation_tokens().await?.iter().map(token_row),
            "there are no tokens",
        ),
        Tokens::Create { owner, renewer, life } => {
            let mut new =
                renewer.iter().fold(NewDelegationToken::default(), NewDelegationToken::renewer);
            if let Some(owner) = owner {
                new = new.owner(owner);
            }
            if let Some(life) = life {
                new = new.max_life(life);
            }
            let token = admin.create_delegation_token(new).await?;
            let mut row = token_row(&token);
            row["hmac"] = token.hmac().into();
            output.rows([row], "")
        }
        Tokens::Renew { id, period } => {
            let expires = admin.renew_delegation_token(find(&id).await?.hmac(), period).await?;
            output.changed_one(Ok(()), format!("token {id} lasts until {}", date_text(expires)))
        }
        Tokens::Expire { id } => output.changed_one(
            admin.expire_delegation_token(find(&id).await?.hmac()).await,
            format!("token {id} has ended"),
        ),
    }
}

fn token_row(token: &DelegationToken) -> Value {
    json!({
        "id": token.id, "owner": token.owner, "renewers": token.renewers,
        "expires": date_text(token.expires), "renewable_until": date_text(token.renewable_until),
    })
}
