//! Values from `config.providers`.

use super::{error, settings};
use crate::Dialect;

const PROVIDERS: &str = "config.providers=file, dir,env,vault
    config.providers.file.class=org.apache.kafka.common.config.provider.FileConfigProvider
    config.providers.dir.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider
    config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider
    config.providers.vault.class=com.example.VaultProvider";

fn with_secrets(test: impl FnOnce(&dyn Fn(&str) -> String)) {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir(directory.path().join("allowed")).unwrap();
    std::fs::write(
        directory.path().join("secrets"),
        "\u{feff}# ours\r\nid = hush\r\nid=hush ${env:HOME}\r\n",
    )
    .unwrap();
    std::fs::write(directory.path().join("token"), "hush\n").unwrap();
    test(&|line| {
        format!("{}\n{PROVIDERS}", line.replace("DIR", directory.path().to_str().unwrap()))
    });
}

#[test]
fn files_directories_and_the_environment_give_values() {
    with_secrets(|text| {
        let id = |value: &str| {
            settings(&text(&format!("client.id={value}")), Dialect::Java).net.client_id
        };
        assert_eq!(id("${file:DIR/secrets:id}"), "hush ${env:HOME}");
        assert_eq!(id("<${dir:DIR:token}> of ${env:CARGO_PKG_NAME}"), "<hush> of ottla");
        assert_eq!(id("$${other:a}${a}${"), "$${other:a}${a}${");
    });
    assert_eq!(settings("client.id=${env:HOME}", Dialect::Java).net.client_id, "${env:HOME}");
}

#[test]
fn a_value_that_cannot_be_had_is_an_error_that_shows_no_secret() {
    with_secrets(|text| {
        for (line, why) in [
            ("client.id=${file:DIR/secrets:other}", "the file has no such key"),
            ("client.id=${file:DIR/none:id}", "cannot read"),
            (
                "sasl.password=${env:OTTLA_UNSET}",
                "sasl.password has ${env:OTTLA_UNSET}: it is not set",
            ),
            ("client.id=${vault:a:b}", "config.providers.vault.class must be"),
            ("linger.ms=${dir:DIR:token}", "expected a number"),
            (
                "client.id=${env:HOME}\nconfig.providers.env.param.allowlist.pattern=HO",
                "allowlist.pattern",
            ),
            (
                "client.id=${dir:DIR/allowed:../token}\nconfig.providers.dir.param.allowed.paths=DIR/allowed",
                "allowed.paths",
            ),
        ] {
            let error = error(&text(line));
            assert!(error.contains(why) && !error.contains("hush"), "{error}");
        }
    });
}
