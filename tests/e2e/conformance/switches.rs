//! Switches: load balancers, network policies, private subnets, and other programs' rules.

use anyhow::{Result, ensure};
use lab::{DEFAULT_VPC, ECHO_PORT, Json, Kind, OUTSIDE_V4, Undo, eventually};
use serde_json::json;

use super::until_cut_off;
use crate::turn;

#[test]
fn a_services_address_is_rewritten_before_the_router() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("balancer")?;
    scope.pod("server").label("app", "server").create()?;
    let (client, server) = (scope.pod("client").start()?, scope.running("server")?);
    let _server = server.net()?.serve()?;
    let service =
        json!({"metadata": {"name": "echo"}, "spec": {"selector": {"app": "server"}, "ports": [{"port": ECHO_PORT}]}});
    let address = lab.api().create(Kind::SERVICE, &scope.name, &service)?["spec"]["clusterIP"].text().to_owned();

    let matches = format!("ip4.dst == {address}");
    lab.nbctl(&["--wait=hv", "lr-policy-add", DEFAULT_VPC, "29099", &matches, "drop"])?;
    let again = lab.clone();
    let _policy = Undo::new(move || again.nbctl(&["lr-policy-del", DEFAULT_VPC, "29099", &matches]).map(drop));
    client.until_seen_as(address.parse()?, client.addresses[0])?;
    assert_eq!(lab.api().get(Kind::SUBNET, "", "ovn-default")?["spec"]["enableLb"], true);
    Ok(())
}

#[test]
fn network_policies_are_enforced_in_both_directions() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("policies")?;
    ["server", "friend"].iter().try_for_each(|name| scope.pod(name).label("app", name).create())?;
    let (stranger, server, friend) =
        (scope.pod("stranger").start()?, scope.running("server")?, scope.running("friend")?);
    let (_server, address) = (server.net()?.serve()?, server.addresses[0]);
    stranger.until_seen_as(address, stranger.addresses[0])?;
    scope.apply(
        "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: server},
          spec: {podSelector: {matchLabels: {app: server}}, policyTypes: [Ingress, Egress],
                 ingress: [{from: [{podSelector: {matchLabels: {app: friend}}}]}]}}",
    )?;
    until_cut_off(&server)?;
    eventually("only the friend gets in", || {
        ensure!(stranger.seen_as(address).is_err(), "the stranger does too");
        friend.seen_as(address).map(drop)
    })
}

#[test]
fn a_private_subnet_reaches_only_what_it_allows() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let scope = lab.scope("private")?;
    scope.apply(
        "{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS},
          spec: {cidrBlock: 10.93.0.0/24, natOutgoing: true, private: true}}",
    )?;
    let pod = scope.pod("client").subnet(&scope.name).start()?;
    until_cut_off(&pod)?;
    lab.api().patch(Kind::SUBNET, "", &scope.name, &json!({"spec": {"allowSubnets": ["203.0.113.0/24"]}}))?;
    pod.until_seen_as_node(OUTSIDE_V4)
}

#[test]
fn a_restart_rewrites_foreign_acls_of_tier_0_and_leaves_other_rules_alone() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let acl = |tier: u8| {
        format!(
            "-- --id=@t{tier} create ACL direction=to-lport priority=7 match=0 action=drop tier={tier} name=t{tier}"
        )
    };
    let create = format!(
        "{} {} -- create Port_Group name=foreign acls=@t0,@t1 -- qos-add ovn-default from-lport 7 0 mark=1",
        acl(0),
        acl(1)
    );
    lab.nbctl(&create.split(' ').collect::<Vec<_>>())?;
    let again = lab.clone();
    let _rows = Undo::new(move || {
        again.nbctl(&["pg-del", "foreign", "--", "qos-del", "ovn-default", "from-lport", "7", "0"]).map(drop)
    });
    lab.restart_kube_ovn()?;
    let acls = lab.rows("ACL")?;
    let tiers = ["t0", "t1"].map(|name| acls.iter().find(|acl| acl["name"] == name).map(|acl| acl["tier"].clone()));
    assert_eq!(tiers, [Some(json!(2)), Some(json!(1))]);
    assert!(lab.rows("QoS")?.iter().any(|rule| rule["priority"] == 7));
    assert_eq!(lab.rows("NB_Global")?[0]["options"]["use_ct_inv_match"], "false");
    Ok(())
}
