//! The AS exchange (RFC 4120, 3.1): a ticket-granting ticket, for a client that knows its own key.
//!
//! The first request proves nothing. Most KDCs refuse it, and say which key they want a timestamp
//! encrypted with, and how that key is made from the password.

use der::{Decode, Encode};

use super::crypto::{Enctype, Key, Usage};
use super::kdc::{Kdcs, Reply};
use super::kdc_error::{PREAUTH_REQUIRED, WRONG_KEY, explain, malformed, refused};
use super::messages::{
    EncryptedData, EtypeInfo2Entry, Kind, KrbError, PaData, PaEncTsEnc, PrincipalName, time,
};
use super::principal::Principal;
use super::ticket::{Ticket, request_body};
use crate::error::Result;
use crate::runtime::{blocking, since_epoch};
use crate::types::{Arrange, Secret};

/// What the client shares with the KDC.
pub(super) enum ClientSecret {
    Keys(Vec<Key>),
    Password(Secret),
}

pub(super) async fn log_in(
    kdcs: &Kdcs,
    client: &Principal,
    secret: &ClientSecret,
) -> Result<Ticket> {
    let server = Principal::tgs(&client.realm, &client.realm);
    let mut enctypes = kdcs.config.enctypes("default_tkt_enctypes")?;
    // The KDC takes the first type that it has a key of. The rest may still serve for the session key.
    enctypes.arrange_by_key(|&enctype| !secret.has(enctype));
    let request = async |padata| -> Result<(Reply, i64)> {
        let mut body = request_body(&server, &[], &enctypes).map_err(malformed)?;
        body.cname = Some(PrincipalName::of_client(client));
        let nonce = body.nonce;
        Ok((kdcs.request(Kind::AsReq, padata, body).await?, nonce))
    };

    let (mut reply, mut nonce) = request(Vec::new()).await?;
    let mut proven = None;
    if let Reply::Error(error) = &reply
        && error.error_code == PREAUTH_REQUIRED
    {
        let (padata, key) = pre_authenticate(error, client, secret).await?;
        (reply, nonce) = request(padata).await?;
        proven = Some(key);
    }
    let reply = match reply {
        Reply::Ticket(reply) => *reply,
        Reply::Error(error) => return Err(explain(&error, client, &server)),
    };
    let etype = reply.enc_part.etype;
    let key = match proven.filter(|key| key.enctype() as i32 == etype) {
        Some(key) => key,
        None => {
            let mut hints = etype_info(reply.padata.as_deref().unwrap_or_default());
            hints.retain(|hint| hint.etype == etype);
            hints.push(EtypeInfo2Entry { etype, salt: None, s2kparams: None });
            secret.key(client, &hints).await?
        }
    };
    let plain = reply.enc_part.decrypt(&key, Usage::AsReply);
    let plain =
        plain.ok_or_else(|| refused(format_args!("cannot log in as {client}: {WRONG_KEY}")))?;
    let ticket = Ticket::from_reply(reply, &plain, nonce)?;
    if ticket.server.tgs_realm().is_none() {
        return Err(refused(format_args!("the KDC has given a ticket for {}", ticket.server)));
    }
    Ok(ticket)
}

/// Gives what the second request carries, and the key that it is made with.
async fn pre_authenticate(
    error: &KrbError,
    client: &Principal,
    secret: &ClientSecret,
) -> Result<(Vec<PaData>, Key)> {
    let methods = error.e_data.as_ref().map(|data| Vec::<PaData>::from_der(data.as_bytes()));
    let mut methods = methods.transpose().map_err(malformed)?.unwrap_or_default();
    if methods.iter().all(|method| method.padata_type != PaData::ENC_TIMESTAMP) {
        return Err(refused(format_args!(
            "the KDC wants a kind of login from {client} that ottla lacks, such as a smart card, a one-time \
             password or FAST; log in with kinit, and use its ticket cache"
        )));
    }
    let key = secret.key(client, &etype_info(&methods)).await?;
    let timestamp = || {
        let now = since_epoch();
        let plain = PaEncTsEnc { patimestamp: time(now)?, pausec: now.subsec_micros() }.to_der()?;
        PaData::new(
            PaData::ENC_TIMESTAMP,
            EncryptedData::new(&key, Usage::Timestamp, &plain)?.to_der()?,
        )
    };
    methods.retain(|method| method.padata_type == PaData::FX_COOKIE);
    methods.push(timestamp().map_err(malformed)?);
    Ok((methods, key))
}

fn etype_info(padata: &[PaData]) -> Vec<EtypeInfo2Entry> {
    let info = padata.iter().find(|own| own.padata_type == PaData::ETYPE_INFO2);
    info.and_then(|info| Vec::from_der(info.padata_value.as_bytes()).ok()).unwrap_or_default()
}

impl ClientSecret {
    fn has(&self, enctype: Enctype) -> bool {
        match self {
            Self::Keys(keys) => keys.iter().any(|key| key.enctype() == enctype),
            Self::Password(_) => true,
        }
    }

    /// The key for the first of the KDC's hints that there is one for.
    async fn key(&self, client: &Principal, hints: &[EtypeInfo2Entry]) -> Result<Key> {
        for hint in hints {
            let Some(enctype) = Enctype::from_number(hint.etype) else { continue };
            match self {
                Self::Keys(keys) => {
                    if let Some(key) = keys.iter().find(|key| key.enctype() == enctype) {
                        return Ok(key.clone());
                    }
                }
                Self::Password(password) => return stretch(password, enctype, client, hint).await,
            }
        }
        Err(refused(format_args!(
            "the KDC and the client have no type of AES key for {client} in common; if there is a keytab, \
             export it again"
        )))
    }
}

async fn stretch(
    password: &Secret,
    enctype: Enctype,
    client: &Principal,
    hint: &EtypeInfo2Entry,
) -> Result<Key> {
    let password = password.clone();
    let salt = hint.salt.as_ref().map_or_else(|| client.default_salt(), |salt| salt.0.clone());
    let iterations = hint.s2kparams.as_ref().and_then(|count| count.as_bytes().try_into().ok());
    let iterations = iterations.map(u32::from_be_bytes);
    let key =
        blocking(move || Ok(Key::from_password(enctype, password.expose(), &salt, iterations)))
            .await;
    key.ok()
        .flatten()
        .ok_or_else(|| refused("the KDC asks for too few or too many iterations on the password"))
}
