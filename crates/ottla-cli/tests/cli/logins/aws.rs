//! Each place where AWS's tools find credentials.

use protocol_tests::mocks::{WebRequest, jwt_part};

use super::Machine;

const ROLE: &str = "arn:aws:iam::123456789012:role/kafka";
const KEYS: [(&str, &str); 2] =
    [("AWS_ACCESS_KEY_ID", "ENVIRONMENT"), ("AWS_SECRET_ACCESS_KEY", "hush")];

fn credentials(id: &str) -> String {
    format!(
        r#"{{"Version":1,"Code":"Success","AccessKeyId":"{id}","SecretAccessKey":"hush","Token":"hush","SessionToken":"hush","Expiration":"2099-01-01T00:00:00Z"}}"#
    )
}

/// STS, a container's agent, and with `is_ec2` the instance metadata service.
fn aws(is_ec2: bool) -> Machine {
    Machine::new(move |request| match &*request.line {
        "POST /" => sts(request),
        "GET /container" if request.header("authorization") == "hush-pod" => {
            (200, credentials("CONTAINER"))
        }
        _ if !is_ec2 => (403, "not EC2".into()),
        "PUT /latest/api/token" => (200, "hush-session".into()),
        _ if request.header("x-aws-ec2-metadata-token") != "hush-session" => {
            (401, "no token".into())
        }
        "GET /latest/meta-data/iam/security-credentials/" => (200, "node".into()),
        "GET /latest/meta-data/iam/security-credentials/node" => (200, credentials("INSTANCE")),
        _ => (404, "not found".into()),
    })
}

fn sts(request: &WebRequest) -> (u16, String) {
    let form = request.form();
    if form["RoleArn"] != ROLE {
        let error = "<Error><Code>AccessDenied</Code><Message>not this role</Message></Error>";
        return (403, format!("<ErrorResponse>{error}</ErrorResponse>"));
    }
    let action = &form["Action"];
    let keys = format!(
        "<AccessKeyId>{action}</AccessKeyId><SecretAccessKey>hush</SecretAccessKey>\
         <SessionToken>hush</SessionToken><Expiration>2099-01-01T00:00:00Z</Expiration>"
    );
    (
        200,
        format!(
            "<{action}Response><{action}Result><Credentials>{keys}</Credentials></{action}Result></{action}Response>"
        ),
    )
}

fn settings(options: &str) -> String {
    format!(
        "sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required {options};\n\
         sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler"
    )
}

/// The access key id that signed the token.
fn signer(machine: &Machine, options: &str, variables: &[(&str, &str)]) -> Result<String, String> {
    let token = machine
        .log_in(&settings(options), &[variables, &[("AWS_REGION", "eu-west-1")]].concat())?;
    let url = String::from_utf8(jwt_part(&token, 0)).unwrap();
    assert!(url.starts_with("https://kafka.eu-west-1.amazonaws.com/"), "{url}");
    Ok(url.split_once("X-Amz-Credential=").unwrap().1.split('%').next().unwrap().to_owned())
}

#[test]
fn the_environment_comes_before_a_profile_unless_the_file_names_one() {
    let machine = aws(true);
    let profile = |name, id| {
        format!("[{name}]\r\naws_access_key_id = {id}\r\naws_secret_access_key = hush\r\n")
    };
    machine
        .write(".aws/credentials", &(profile("default", "DEFAULT") + &profile("other", "OTHER")));
    assert_eq!(signer(&machine, "", &KEYS).unwrap(), "ENVIRONMENT");
    assert_eq!(signer(&machine, "", &[]).unwrap(), "DEFAULT");
    assert_eq!(signer(&machine, "", &[("AWS_PROFILE", "other")]).unwrap(), "OTHER");
    assert_eq!(signer(&machine, r#"awsProfileName="other""#, &KEYS).unwrap(), "OTHER");
    assert_eq!(signer(&machine, r#"awsProfileName="third""#, &KEYS).unwrap(), "ENVIRONMENT");
    let error = signer(&machine, r#"awsProfileName="third" awsAddDefaultProviders="false""#, &KEYS)
        .unwrap_err();
    assert!(error.contains("third"), "{error}");
    assert!(machine.web.take_requests().is_empty());
}

#[test]
fn a_profile_gives_the_region_runs_a_program_and_assumes_a_role() {
    let machine = aws(false);
    let output = machine.write("output.json", &credentials("PROGRAM"));
    let config = format!(
        "[default]\nregion=sa-east-1\ncredential_process=cat {output}\n[profile kafka]\nrole_arn={ROLE}\nsource_profile=default\n"
    );
    machine.write(".aws/config", &config);
    let url = String::from_utf8(jwt_part(&machine.log_in(&settings(""), &[]).unwrap(), 0)).unwrap();
    assert!(url.contains("kafka.sa-east-1.") && url.contains("=PROGRAM%2F"), "{url}");
    assert_eq!(signer(&machine, r#"awsProfileName="kafka""#, &[]).unwrap(), "AssumeRole");
    assert!(machine.web.take_requests()[0].header("authorization").contains("Credential=PROGRAM/"));
}

#[test]
fn the_file_names_a_role() {
    let machine = aws(false);
    let options = format!(
        r#"awsRoleArn="{ROLE}" awsRoleExternalId="hush-id" awsStsRegion="us-west-2" awsMaxRetries="7""#
    );
    assert_eq!(signer(&machine, &options, &KEYS).unwrap(), "AssumeRole");
    let request = machine.web.take_requests().remove(0);
    assert_eq!(
        (&*request.form()["ExternalId"], &*request.form()["RoleSessionName"]),
        ("hush-id", "aws-msk-iam-auth")
    );
    let signature = request.header("authorization");
    assert!(
        signature.contains("Credential=ENVIRONMENT/") && signature.contains("/us-west-2/sts/"),
        "{signature}"
    );

    let options = format!(
        r#"awsRoleArn="{ROLE}" awsRoleAccessKeyId="OWN" awsRoleSecretAccessKey="hush" awsRoleSessionName="app""#
    );
    assert_eq!(signer(&machine, &options, &[]).unwrap(), "AssumeRole");
    let request = machine.web.take_requests().remove(0);
    assert!(
        request.header("authorization").contains("Credential=OWN/")
            && request.form()["RoleSessionName"] == "app"
    );

    let options = format!(r#"awsProfileName="missing" awsRoleArn="{ROLE}""#);
    assert_eq!(signer(&machine, &options, &KEYS).unwrap(), "AssumeRole");

    let error = signer(&machine, r#"awsRoleArn="arn:aws:iam::123456789012:role/admin""#, &KEYS)
        .unwrap_err();
    assert!(error.contains("AccessDenied") && error.contains("not this role"), "{error}");
}

#[test]
fn web_identity_a_container_and_an_instance_give_roles() {
    let machine = aws(true);
    let token = machine.write("token", "hush-pod");
    let web_identity = [("AWS_WEB_IDENTITY_TOKEN_FILE", &*token), ("AWS_ROLE_ARN", ROLE)];
    assert_eq!(signer(&machine, "", &web_identity).unwrap(), "AssumeRoleWithWebIdentity");
    assert_eq!(machine.web.take_requests()[0].form()["WebIdentityToken"], "hush-pod");
    let url = format!("{}/container", machine.web.url);
    let container = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*url),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", &token),
    ];
    assert_eq!(signer(&machine, "", &container).unwrap(), "CONTAINER");
    assert_eq!(signer(&machine, "", &[]).unwrap(), "INSTANCE");
    assert_eq!(signer(&machine, r#"awsProfileName="missing""#, &container).unwrap(), "CONTAINER");

    let profile = "[default]\naws_access_key_id=DEFAULT\naws_secret_access_key=hush\n";
    machine.write(".aws/credentials", profile);
    assert_eq!(signer(&machine, "", &web_identity).unwrap(), "AssumeRoleWithWebIdentity");
    assert_eq!(signer(&machine, r#"awsProfileName="missing""#, &[]).unwrap(), "DEFAULT");
    machine.write(".aws/credentials", &format!("\u{feff}{profile}"));
    let error = signer(&machine, "", &[]).unwrap_err();
    assert!(error.contains("byte-order mark"), "{error}");
}

#[test]
fn a_machine_without_credentials_or_a_region_is_told_so() {
    let machine = aws(false);
    let error = signer(&machine, "", &[("AWS_EC2_METADATA_DISABLED", "true")]).unwrap_err();
    assert!(error.contains("there are no AWS credentials"), "{error}");
    assert!(machine.log_in(&settings(""), &KEYS).unwrap_err().contains("set AWS_REGION"));
}
