//! The server's side of SCRAM (RFC 5802). Its salt and nonce are fixed, since it guards nothing.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{EagerHash, Hmac, KeyInit, Mac};
use sha2::Digest;

const SALT: &[u8] = b"ottla-testkit";
const ITERATIONS: u32 = 4096;

/// An exchange that waits for the client's proof.
pub(super) struct Challenge {
    pub(super) user: String,
    /// The server's first message.
    pub(super) text: String,
    client_first: String,
}

impl Challenge {
    /// The client's first message is `n,,n=USER,r=NONCE`, with perhaps more at its end.
    pub(super) fn new(message: &str) -> Option<Self> {
        let client_first = message.splitn(3, ',').nth(2)?;
        let mut fields = client_first.split(',');
        let user = fields.next()?.strip_prefix("n=")?.replace("=2C", ",").replace("=3D", "=");
        let nonce = fields.next()?.strip_prefix("r=")?;
        let text = format!("r={nonce}testkit,s={},i={ITERATIONS}", BASE64_STANDARD.encode(SALT));
        Some(Self { user, text, client_first: client_first.to_owned() })
    }

    /// Gives the server's last message if the proof is right.
    pub(super) fn verify<H: EagerHash + Digest>(
        &self,
        password: &str,
        client_final: &str,
    ) -> Option<String> {
        let (without_proof, proof) = client_final.rsplit_once(",p=")?;
        let transcript = format!("{},{},{without_proof}", self.client_first, self.text);
        let mut salted = vec![0; <H as Digest>::output_size()];
        pbkdf2::pbkdf2_hmac::<H>(password.as_bytes(), SALT, ITERATIONS, &mut salted);
        let client_key = hmac::<H>(&salted, b"Client Key")?;
        let mask = hmac::<H>(&H::digest(&client_key), transcript.as_bytes())?;
        let expected: Vec<_> = client_key.iter().zip(mask).map(|(key, mask)| key ^ mask).collect();
        let signature = hmac::<H>(&hmac::<H>(&salted, b"Server Key")?, transcript.as_bytes())?;
        (BASE64_STANDARD.encode(expected) == proof)
            .then(|| format!("v={}", BASE64_STANDARD.encode(signature)))
    }
}

fn hmac<H: EagerHash>(key: &[u8], data: &[u8]) -> Option<Vec<u8>> {
    Some(Hmac::<H>::new_from_slice(key).ok()?.chain_update(data).finalize().into_bytes().to_vec())
}
