//! What a signature covers, and what a status keeps.

use super::*;
use crate::{
    api::{
        gateway::APPROVAL,
        views::{KeySecret, SigningKey},
    },
    egress::admit::{Proposal, approval},
};

fn with_key(byte: u8) -> Cluster {
    let mut cluster = lab();
    cluster
        .key_secrets
        .insert(Key::new("postern-system", "postern-key"), KeySecret { data: SigningKey::new([byte; 32]) });
    cluster
}

/// As the API server stores it, after an administrator has written it in its version.
fn signed(mut manifest: Value, cluster: &Cluster) -> Value {
    defaults(&mut manifest, None, cluster, &Config::default());
    let signature = Proposal::new(&manifest, None).signed(Approval::Administrator, cluster);
    json_patch::merge(&mut manifest, &json!({"metadata": {"annotations": {APPROVAL: signature}}}));
    convert(manifest, V2).unwrap()
}

fn approval_of(stored: &Value, cluster: &Cluster) -> (Approval, String) {
    let config = Config { checks_approvals: true, ..Config::default() };
    approval::of(&serde_json::from_value(stored.clone()).unwrap(), cluster, &config)
}

#[test]
fn every_valid_gateway_keeps_its_signature_through_conversion() {
    let cluster = with_key(1);
    let ours = cases::all().into_iter().filter(|case| case.manifest["apiVersion"] != KUBE_OVN);
    let valid: Vec<_> = ours.filter(|case| !create(&case.manifest, &cluster).has_errors()).collect();
    assert!(valid.len() > 20);
    for Case { manifest, .. } in valid {
        assert_eq!(approval_of(&signed(manifest.clone(), &cluster), &cluster).0, Approval::Administrator, "{manifest}");
    }
}

#[test]
fn a_signature_holds_for_one_name_spec_and_key_at_any_scale() {
    let cluster = with_key(1);
    let stored = signed(gateway(&json!({"workload": {"nodeSelector": [{"matchLabels": {"edge": ""}}]}})), &cluster);
    assert_eq!(approval_of(&stored, &with_key(2)).0, Approval::Tenant);
    let lesser = stored["metadata"]["annotations"][APPROVAL].as_str().unwrap().replace("Administrator", "Inherited");
    for (patch, approval) in [
        (json!({"spec": {"replicas": 7}, "metadata": {"labels": {"a": "b"}}}), Approval::Administrator),
        (json!({"metadata": {"name": "copy"}}), Approval::Tenant),
        (json!({"metadata": {"generateName": "case"}}), Approval::Tenant),
        (json!({"metadata": {"namespace": "other"}}), Approval::Tenant),
        (json!({"metadata": {"annotations": {APPROVAL: lesser}}}), Approval::Tenant),
        (json!({"spec": {"precedence": 1}}), Approval::Tenant),
        (json!({"spec": {"whenUnavailable": "Bypass"}}), Approval::Tenant),
        (json!({"spec": {"workload": {"nodeSelector": [{"matchLabels": {}}]}}}), Approval::Tenant),
    ] {
        let mut edited = stored.clone();
        json_patch::merge(&mut edited, &patch);
        assert_eq!(approval_of(&edited, &cluster).0, approval, "{patch}");
    }
}

#[test]
fn a_status_of_format_1_approves_a_spec_that_it_has_not_seen_and_an_empty_one_none() {
    let mut stored = gateway(&json!({}));
    stored["metadata"]["generation"] = 4.into();
    for (observed, approval) in [(4, Approval::Inherited), (3, Approval::Inherited), (0, Approval::Tenant)] {
        stored["status"] = json!({"observedGeneration": observed});
        assert_eq!(approval_of(&stored, &lab()).0, approval);
    }
}

/// Signatures and statuses hold it, so another value would end every approval at an upgrade.
#[test]
fn the_digest_is_that_of_the_fields_which_are_not_defaults() {
    let spec = json!({
        "replicas": 2, "external": {"subnet": "external", "ips": []}, "balancing": "PerSource", "bfd": {"minRX": 1000},
        "sources": [{"pods": {"namespaceSelector": {}}, "snat": true}, {"cidrs": ["10.0.0.0/8"], "snat": false}],
    });
    let text = r#"{"external":{"subnet":"external"},"sources":[{},{"cidrs":["10.0.0.0/8"],"snat":false}]}"#;
    assert_eq!(approval_of(&json!({"spec": spec}), &lab()).1, crate::api::hash(text, 32));
}
