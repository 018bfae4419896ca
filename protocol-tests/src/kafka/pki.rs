//! Certificates and key stores, made afresh by `openssl` and `keytool`.

use std::path::PathBuf;
use std::process::Command;

use super::process::scratch;

/// `ca` signs everything but `stranger`, which `other-ca` does, and `client`, which `intermediate`
/// does. Each NAME has `NAME.key`, `NAME.crt`, and both with the chain in `NAME.pem`.
const SCRIPT: &str = r#"
set -eu
key() { openssl genpkey -quiet -algorithm ${2:-EC -pkeyopt ec_paramgen_curve:P-256} -out $1.key; }
root() { key $1; openssl req -x509 -key $1.key -subj /CN=$1 -days 2 -out $1.crt ${2:-}; cat $1.key $1.crt >$1.pem; }
# NAME ISSUER EXTENSIONS [DAYS] [ALGORITHM] [SUBJECT]
issue() {
    key $1 "${5:-}"
    printf "$3" >$1.ext
    openssl req -new -key $1.key -subj /CN=${6:-$1} |
        openssl x509 -req -CA $2.crt -CAkey $2.key -days ${4:-2} ${3:+-extfile $1.ext} -out $1.crt
    cat $1.key $1.crt >$1.pem
}
here=subjectAltName=DNS:localhost,IP:127.0.0.1
user=extendedKeyUsage=clientAuth
root ca
root other-ca
root self-signed "-addext $here"
issue expired ca $here 0
issue broker ca $here
issue broker-rsa ca $here 2 RSA
issue elsewhere ca subjectAltName=DNS:elsewhere.invalid
issue intermediate ca basicConstraints=CA:TRUE
issue client intermediate $user
issue client-rsa ca $user 2 RSA client
issue client-v1 ca "" 2 "" client
issue client-p521 ca $user 2 "EC -pkeyopt ec_paramgen_curve:P-521" client
issue stranger other-ca $user
cat intermediate.crt >>client.pem
cat client.crt intermediate.crt >client-chain.crt
cat other-ca.crt ca.crt >bundle.crt
mkdir directory && cp other-ca.crt ca.crt ca.key directory

openssl x509 -in ca.crt -outform DER -out ca.der
openssl pkcs8 -topk8 -in client.key -passout "pass:$PASSWORD" -out client-encrypted.key
openssl rsa -in client-rsa.key -traditional -out client-pkcs1.key
openssl rsa -in client-rsa.key -traditional -aes128 -passout pass:whatever -out client-dek.key
openssl pkcs12 -export -in client.pem -passout "pass:$PASSWORD" -out client.p12
openssl pkcs12 -export -nokeys -in ca.crt -passout "pass:$PASSWORD" -out ca.p12
openssl pkcs12 -export -in client.pem -name client -passout pass:plain-ascii -out bridge.p12
keytool="keytool -J-XX:TieredStopAtLevel=1 -noprompt"
$keytool -importkeystore -srckeystore bridge.p12 -srcstorepass plain-ascii -srcalias client \
    -destkeystore client.jks -deststoretype JKS -deststorepass "$PASSWORD" -destkeypass key-password
$keytool -importcert -file ca.crt -keystore ca.jks -storetype JKS -storepass "$PASSWORD"
$keytool -importcert -file ca.crt -keystore ca-java.p12 -storetype PKCS12 -storepass plain-ascii
"#;

/// A directory of them.
pub struct Pki(PathBuf);

impl Pki {
    pub(super) fn make(password: &str) -> Self {
        let directory = tempfile::tempdir_in(scratch()).unwrap().keep();
        let mut shell = Command::new("bash");
        shell
            .args(["-c", SCRIPT])
            .current_dir(&directory)
            .env("PASSWORD", password)
            .env("LC_ALL", "C.UTF-8");
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Self(directory)
    }

    /// The path of one file.
    pub fn path(&self, name: &str) -> String {
        self.0.join(name).to_string_lossy().into_owned()
    }

    /// The text of one file.
    pub fn text(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }
}
