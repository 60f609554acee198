use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use super::*;

const BASE: &str = "[Route]\nrouter-id=r\n[Global]\nauth-url=https://keystone.test\n";

/// The first file is the one that the chart names.
fn load(files: &[(&str, &str)], router: Option<&str>) -> Result<Settings, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let source = Source { file: folder.path().join(files[0].0), cloud: None, router: router.map(String::from) };
    source.load().map_err(|error| format!("{error:#}"))
}

fn with(lines: &str) -> Result<Settings, String> {
    load(&[("cloud.conf", &format!("{BASE}{}", lines.replace(' ', "\n")))], None)
}

fn login(lines: &str) -> Value {
    with(lines).unwrap().account.login["auth"].take()
}

#[test]
fn a_cloud_conf_is_read_as_people_write_it() {
    let text = "\u{feff}# Made by an installer\r\n[global]\r\n  Auth-URL = \"https://keystone.test:5000/v3/\" ; public\r\n\
                username=demo\r\npassword=\" a#b;c\\\"d\\\\ \"\r\ntenant-id=\r\ntenant-name = my project  \r\n\
                region=Region\\\r\nOne\r\nos-endpoint-type=internalURL\r\nca-file=/etc/kubernetes/ca.pem\r\n\
                [LoadBalancer]\r\nuse-octavia\r\n[LoadBalancerClass \"x\"]\r\npassword=other\r\n[Route]\r\nrouter-id=r-1";
    let Settings { account, router } = load(&[("cloud.conf", text), ("ca.pem", "PEM")], None).unwrap();
    assert_eq!([&router, &account.keystone, &account.interface], ["r-1", "https://keystone.test:5000/v3", "internal"]);
    assert_eq!((account.region.as_deref(), account.tls.ca.as_deref()), (Some("RegionOne"), Some("PEM")));
    assert_eq!(account.login["auth"]["identity"]["password"]["user"]["password"], " a#b;c\"d\\ ");
    assert_eq!(account.login["auth"]["scope"], json!({"project": {"name": "my project", "domain": {"id": "default"}}}));
}

#[test]
fn each_kind_of_credential_gives_its_own_request() {
    let split = login("username=u password=p tenant-name=t domain-id=d user-domain-name=ldap");
    assert_eq!(
        split["identity"]["password"]["user"],
        json!({"name": "u", "domain": {"name": "ldap"}, "password": "p"})
    );
    assert_eq!(split["scope"]["project"]["domain"], json!({"id": "d"}));

    let trust = login("user-id=u password=p tenant-id=t trust-id=x trustee-id=v trustee-password=q");
    assert_eq!(trust["identity"]["password"]["user"], json!({"id": "v", "password": "q"}));
    assert_eq!(trust["scope"], json!({"OS-TRUST:trust": {"id": "x"}}));

    let named = login("application-credential-name=n application-credential-secret=s user-id=u tenant-id=t");
    let proof = json!({"name": "n", "secret": "s", "user": {"id": "u"}});
    assert_eq!(named, json!({"identity": {"methods": ["application_credential"], "application_credential": proof}}));

    let both = login("user-id=u password=p application-credential-id=i application-credential-secret=s");
    assert_eq!(both["identity"]["methods"], json!(["password"]));
    assert_eq!(login("token=k")["identity"], json!({"methods": ["token"], "token": {"id": "k"}}));
}

const CLOUDS: &str = "
clouds:
  one:
    auth: {auth_url: 'https://one.test/identity/v2.0', username: u, password: 007, project_id: 1e3, domain_name: }
    region_name: east
    identity_api_version: 3
    verify: false
";

#[test]
fn a_clouds_yaml_stands_alone_and_its_numbers_stay_as_written() {
    let account = load(&[("clouds.yaml", CLOUDS)], Some("r")).unwrap().account;
    assert_eq!((&*account.keystone, account.tls.insecure), ("https://one.test/identity/v3", true));
    assert_eq!(account.login["auth"]["identity"]["password"]["user"]["password"], "007");
    assert_eq!(account.login["auth"]["scope"]["project"]["id"], "1e3");
}

#[test]
fn a_clouds_yaml_fills_only_what_cloud_conf_leaves_empty() {
    let conf = "[Global]\nuse-clouds=true\nclouds-file=/etc/openstack/all.yaml\ncloud=one\nregion=west\nauth-url=";
    let clouds = format!("{CLOUDS}  two: {{}}");
    let account = load(&[("cloud.conf", conf), ("all.yaml", &clouds)], Some("r")).unwrap().account;
    assert_eq!((&*account.keystone, account.region.as_deref()), ("https://one.test/identity/v3", Some("west")));
}

#[test]
fn a_mistake_is_named_without_quoting_a_secret() {
    let yaml = |text: &str| load(&[("clouds.yaml", text)], Some("r"));
    let cases = [
        (load(&[("cloud.conf", "[Global]\npassword=hunter2")], None), "there is no router id"),
        (with("password=\"hunter2"), "line 5: a quote is not closed"),
        (with("password:hunter2"), "line 5: expected name = value"),
        (with("password=hunter2"), "a password needs username or user-id"),
        (with("application-credential-secret=hunter2"), "needs application-credential-id"),
        (with("username=u"), "there are no credentials"),
        (with("auth-url=https://u:hunter2@keystone.test"), "auth-url: write it as"),
        (with("token=hunter2 ca-file=absent.pem"), "ca-file: cannot read it"),
        (with("token=hunter2 cert-file=cloud.conf"), "cert-file and key-file go together"),
        (with("token=hunter2 os-endpoint-type=private"), "choose public, internal or admin"),
        (with("[Route] router-id=../ports"), "the router id is not a UUID"),
        (yaml("clouds:\n  one:\n    auth: hunter2"), "line 3: expected YAML"),
        (yaml("clouds: {a: {}, b: {}}"), "it lists the clouds a, b; choose one"),
    ];
    for (result, wanted) in cases {
        let error = result.err().unwrap();
        assert!(error.contains(wanted) && !error.contains("hunter2"), "{error}");
    }
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_gives_values_or_names_one_of_its_lines(text in r#"(\[a\]\n)?(a=|[\[\]=#;"\\ \t\r\né]|\n|(?s:.)){0,60}"#) {
        match ini::parse(&text) {
            Ok(values) => prop_assert!(values.len() <= text.lines().count()),
            Err(error) => prop_assert!((1..=text.lines().count()).contains(&error.line)),
        }
    }

    #[test]
    fn any_quoted_password_arrives_unchanged(password in r#"([#;"\\ \t\n]|(?s:.)){0,30}"#, comment in ".{0,10}") {
        let quoted = password.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let values = ini::parse(&format!("[Global]\npassword = \"{quoted}\" #{comment}\nregion=x")).unwrap();
        prop_assert_eq!((&values["global.password"], &*values["global.region"]), (&password, "x"));
    }
}
