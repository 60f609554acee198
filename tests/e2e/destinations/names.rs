//! Names, looked up through CoreDNS. Each answer has an address that no other had, and a TTL of 0 to 5 seconds.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::{Context, Result, ensure};
use lab::{CLUSTER_DNS, ECHO_PORT, Gateway, Lookup, Net, OUTSIDE_V4, OUTSIDE_V6, Pod, eventually};
use nix::sys::signal::{Signal, kill};
use serde_json::json;

use super::{SOURCES, assert_denied, explained, metric};
use crate::turn;

const DESTINATIONS: &str = "names: [api.bank.example, '*.pay.example'], ports: [{port: 8080}], otherwise: Drop";
const SERVICE: &str = "kubernetes.default.svc.cluster.local";

/// Looks a listed name up in the `round`th way, and connects at once. Returns the address, and how the server saw the client.
fn first_connection(client: &Net, server: IpAddr, round: usize) -> Result<(IpAddr, IpAddr)> {
    let name = ["api.bank.example", "alias.pay.example", "dual.eu.pay.example", "API.Bank.example"][round % 4];
    let name = if round % 100 == 1 { "many.pay.example" } else { name };
    let lookup = Lookup { server, name, is_v6: name.starts_with("dual"), is_over_tcp: round.is_multiple_of(5) };
    let address = client.enter(|| lookup.run())?;
    Ok((address, client.seen_as(address).with_context(|| format!("the first connection after {lookup:?}"))?))
}

/// Asserts that each had an address of its own, and left with one of `exits`.
#[track_caller]
fn assert_left_by(connections: &[(IpAddr, IpAddr)], exits: &[IpAddr]) {
    assert_eq!(connections.iter().map(|it| it.0).collect::<BTreeSet<_>>().len(), connections.len());
    assert_eq!(connections.iter().find(|(_, seen)| !exits.contains(seen)), None);
}

fn exits(gateway: &Gateway) -> Result<Vec<IpAddr>> {
    Ok([gateway.external_like(OUTSIDE_V4)?, gateway.external_like(OUTSIDE_V6)?].concat())
}

fn look_up(pod: &Pod, name: &str) -> Result<IpAddr> {
    pod.net()?.enter(|| Lookup::new(CLUSTER_DNS, name).run())
}

#[test]
fn no_first_connection_to_a_listed_name_fails_even_through_takeovers() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let (_dns, scope) = (lab.cluster_dns()?, lab.scope("names")?);
    let gateway = scope.gateway(
        "exit",
        &format!(
            "{{replicas: 2, external: {{subnet: external}}, egressIPs: [198.51.100.62, '2001:db8:1::62'], {SOURCES},
               destinations: {{{DESTINATIONS}}}, bfd: {{enabled: true, minRX: 300, minTX: 300}}}}"
        ),
    )?;
    gateway.ready()?;
    let (pod, exits) = (scope.pod("client").label("exit", "gateway").start()?, exits(&gateway)?);
    let (client, leaks) = (pod.net()?, pod.leaks()?);
    let oldest = look_up(&pod, "api.bank.example")?;
    let mut open = client.connect(oldest)?;

    let connections: Vec<_> =
        (0..1000).map(|round| first_connection(&client, CLUSTER_DNS, round)).collect::<Result<_>>()?;
    assert_left_by(&connections, &exits);
    // The C library tries each search domain first, and asks for both families.
    let script = "grep -q ^search /etc/resolv.conf; for name in api.bank alias.pay dual.pay; do wget -qO- http://$name.example:8080; done";
    let seen = scope.kubectl(&["exec", "client", "--", "sh", "-ec", script])?;
    assert_eq!(seen.lines().filter(|line| line.parse().is_ok_and(|it| exits.contains(&it))).count(), 3, "{seen}");
    assert_eq!(metric(&gateway, "denied_packets_total")?, 0);

    // One address is looked up under each holder, and first used under the next.
    let is_over = AtomicBool::new(false);
    let connections = thread::scope(|threads| {
        let rounds = (0..).take_while(|_| !is_over.load(Ordering::Relaxed));
        let connecting =
            threads.spawn(|| rounds.map(|it| first_connection(&client, CLUSTER_DNS, it)).collect::<Result<Vec<_>>>());
        let takeovers = [false, true].into_iter().try_for_each(|is_planned| {
            let (unused, replicas) = (look_up(&pod, "api.bank.example")?, gateway.replicas()?);
            if is_planned {
                lab.api().delete(lab::Kind::POD, lab::RELEASE_NAMESPACE, &replicas[0].0)?;
            } else {
                kill(replicas[0].1.agent()?, Signal::SIGKILL)?;
            }
            eventually("the standby holds", || {
                (replicas[1].1.agent_metric("holder") == Some(1)).then_some(()).context("no")
            })?;
            ensure!(exits.contains(&client.seen_as(unused)?));
            gateway.until("is Ready with the new holder", |it| {
                let message = lab::Json::text(&lab::Json::condition(it, "Ready")["message"]);
                it["status"]["ready"] == true
                    && message.contains(&replicas[1].0)
                    && !(is_planned && it.to_string().contains(&replicas[0].0))
            })?;
            Ok(())
        });
        is_over.store(true, Ordering::Relaxed);
        takeovers.and(connecting.join().map_err(|_| anyhow::anyhow!("a client panicked"))?)
    })?;
    println!("{} first connections during the takeovers", connections.len());
    assert_left_by(&connections, &exits);

    assert_eq!(look_up(&pod, SERVICE)?.to_string(), "10.96.0.1");
    let listed = look_up(&pod, "api.bank.example")?;
    for (to, port) in [
        (look_up(&pod, "other.example")?, ECHO_PORT),
        (look_up(&pod, "pay.example")?, ECHO_PORT),
        (listed, 80),
        (OUTSIDE_V4, 53),
    ] {
        assert_denied(&gateway, &client, (to, port))?;
    }
    assert_eq!(explained(&pod, "--to eu.pay.example:8080", OUTSIDE_V4)?, ["eu.pay.example at 8080/tcp: gateway"]);
    assert_eq!(explained(&pod, "--to pay.example:8080", OUTSIDE_V4)?, ["pay.example at 8080/tcp: dropped"]);

    eventually("the oldest address has expired", || assert_denied(&gateway, &client, (oldest, ECHO_PORT)))?;
    assert!(exits.contains(&open.seen_as()?));
    gateway.patch(&json!({"destinations": {"names": ["*.pay.example"]}}))?;
    let removed = gateway.ready().and_then(|_| look_up(&pod, "api.bank.example"))?;
    [listed, removed].into_iter().try_for_each(|to| assert_denied(&gateway, &client, (to, ECHO_PORT)))?;
    assert_eq!(leaks.packets()?, 0);
    Ok(())
}

#[test]
fn replicas_in_a_source_subnet_share_what_they_learn_and_dns_outlives_them() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("shared")?;
    scope.apply("{apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS}, spec: {cidrBlock: '10.71.0.0/24,fd00:10:71::/112', natOutgoing: true}}")?;
    let spec = "replicas: 2, balancing: ECMP, external: {subnet: external}, internal: {subnet: $NS}, sources: [{subnets: [$NS]}]";
    let gateway = scope.gateway("exit", &format!("{{{spec}, destinations: {{{DESTINATIONS}}}}}"))?;
    gateway.until_false("Ready", "there is no Service kube-system/kube-dns")?;
    let _dns = lab.cluster_dns()?;
    gateway.ready()?;
    let pod = scope.pod("client").subnet(&scope.name).start()?;
    let (client, leaks) = (pod.net()?, pod.leaks()?);
    let connections: Vec<_> =
        (0..200).map(|round| first_connection(&client, CLUSTER_DNS, round)).collect::<Result<_>>()?;
    assert_left_by(&connections, &exits(&gateway)?);
    assert_eq!(metric(&gateway, "denied_packets_total")?, 0);
    let learnt: Vec<_> = gateway.replicas()?.iter().map(|(_, net)| net.agent_metric("learnt_addresses")).collect();
    assert!(learnt[0] >= Some(200) && learnt[0] == learnt[1], "{learnt:?}");

    gateway.patch(&json!({"replicas": 0}))?;
    gateway.ready()?;
    assert_eq!(look_up(&pod, SERVICE)?.to_string(), "10.96.0.1");
    assert!(pod.seen_as(look_up(&pod, "api.bank.example")?).is_err_and(|it| format!("{it:#}").contains("timed out")));
    assert_eq!(leaks.packets()?, 0);
    Ok(())
}

#[test]
fn network_policies_allow_and_deny_the_same_lookups_as_without_names() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let (_dns, scope) = (lab.cluster_dns()?, lab.scope("policed")?);
    scope.apply(
        "
        apiVersion: networking.k8s.io/v1
        kind: NetworkPolicy
        metadata: {name: closed}
        spec:
          podSelector: {}
          policyTypes: [Ingress, Egress]
          egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0}}, {ipBlock: {cidr: '::/0'}}], ports: [{port: 8080}]}]
        ---
        apiVersion: networking.k8s.io/v1
        kind: NetworkPolicy
        metadata: {name: 1-dns}
        spec:
          podSelector: {matchLabels: {dns: allowed}}
          policyTypes: [Egress]
          egress:
            - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}, podSelector: {matchLabels: {k8s-app: kube-dns}}}]
              ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]",
    )?;
    let gateway = scope
        .gateway("exit", &format!("{{external: {{subnet: external}}, {SOURCES}, destinations: {{{DESTINATIONS}}}}}"))?;
    let start = |name| scope.pod(name).label("exit", "gateway").label("dns", name).start();
    gateway.until("has a status", |_| true)?;
    let (allowed, denied) = (start("allowed")?, start("denied")?);
    gateway.ready()?;
    let (client, exits) = (allowed.net()?, exits(&gateway)?);
    let connections: Vec<_> =
        (0..12).map(|round| first_connection(&client, CLUSTER_DNS, round)).collect::<Result<_>>()?;
    assert_left_by(&connections, &exits);
    assert!(look_up(&denied, SERVICE).is_err_and(|error| error.to_string().contains("no answer")));
    Ok(())
}

#[test]
fn a_custom_vpc_asks_a_resolver_outside_from_the_egress_address() -> Result<()> {
    let _turn = turn::alone();
    let lab = turn::lab()?;
    let scope = lab.scope("vpc-names")?;
    scope.apply(
        "
        ---
        {apiVersion: kubeovn.io/v1, kind: Vpc, metadata: {name: $NS}, spec: {}}
        ---
        {apiVersion: kubeovn.io/v1, kind: Subnet, metadata: {name: $NS-pods}, spec: {vpc: $NS, cidrBlock: '10.72.0.0/24,fd00:10:72::/112'}}",
    )?;
    let spec = |more: &str| {
        format!(
            "{{vpc: $NS, replicas: 2, internal: {{subnet: $NS-pods}}, external: {{subnet: external}},
               egressIPs: [198.51.100.63, '2001:db8:1::63'], sources: [{{subnets: [$NS-pods]}}], destinations: {{{DESTINATIONS}{more}}}}}"
        )
    };
    let refusal = scope.refusal(&Gateway::manifest("exit", &spec("")))?;
    assert!(refusal.contains("is required with names in a custom VPC"), "{refusal}");
    let gateway = scope.gateway("exit", &spec(&format!(", resolvers: [{OUTSIDE_V4}]")))?;
    gateway.ready()?;
    let client = scope.pod("client").subnet(&format!("{}-pods", scope.name)).start()?.net()?;
    // The resolver ignores the replicas' own addresses.
    let own: Vec<_> = gateway.get()?["status"]["externalIPs"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|it| Some(it.as_str()?.split_once(',')?.0.to_owned()))
        .collect();
    let rules = format!(
        "add table ip resolver; add chain ip resolver input {{ type filter hook input priority 0; }}; add rule ip resolver input ip saddr {{ {} }} th dport 53 drop",
        own.join(",")
    );
    lab.on_machine("outside", &format!("nft '{rules}'"))?;
    let _rules = lab::Undo::new({
        let lab = lab.clone();
        move || lab.on_machine("outside", "nft delete table ip resolver").map(drop)
    });
    let connections: Vec<_> =
        (0..20).map(|round| first_connection(&client, OUTSIDE_V4, round)).collect::<Result<_>>()?;
    assert_left_by(&connections, &exits(&gateway)?);
    Ok(())
}
