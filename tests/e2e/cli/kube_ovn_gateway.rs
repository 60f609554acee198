//! A gateway of kube-ovn's, to migrate from. The stand-in runs none, so there the test plays its controller.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use lab::{DEFAULT_VPC, Json, Kind, Lab, OUTSIDE_V4, Pod, Run, Scope, Undo, eventually};
use serde_json::json;

const KIND: Kind = Kind("kubeovn.io/v1", "vpc-egress-gateways");
const RESOURCE: &str = "vpc-egress-gateways.kubeovn.io/exit";
const LABEL: &str = "ovn.kubernetes.io/vpc-egress-gateway";

/// kube-ovn names the set by a hash of the gateway. The namespace's unique end does as well.
fn address_set(namespace: &str) -> String {
    format!("VEG.a0b1c2{}.ipv4", namespace.rsplit('-').next().unwrap_or_default())
}

fn policy_match(namespace: &str) -> String {
    format!("ip4.src == ${}", address_set(namespace))
}

pub struct KubeOvnGateway<'a> {
    lab: &'a Lab,
    scope: &'a Scope,
    source: IpAddr,
    /// Empty for one replica with whichever address is free.
    addresses: &'a [&'a str],
    /// The pods that the test runs for it, on the stand-in.
    played: Vec<Pod>,
    _rows: Undo,
}

fn remove_played_rows(lab: &Lab, namespace: &str) -> Result<()> {
    let (set, expression) = (address_set(namespace), policy_match(namespace));
    let policy = ["--if-exists", "lr-policy-del", DEFAULT_VPC, "29100", &expression];
    lab.nbctl(&[&["--"][..], &policy, &["--", "--if-exists", "destroy", "Address_Set", &set]].concat()).map(drop)
}

impl<'a> KubeOvnGateway<'a> {
    /// Applies it, and does not wait for it.
    pub fn create(lab: &'a Lab, scope: &'a Scope, source: IpAddr, addresses: &'a [&'a str]) -> Result<Self> {
        let mut spec = json!({
            "replicas": addresses.len().max(1),
            "externalSubnet": "external",
            "policies": [{"ipBlocks": [source], "snat": true}],
        });
        if !addresses.is_empty() {
            spec["externalIPs"] = json!(addresses);
        }
        let object =
            json!({"apiVersion": KIND.0, "kind": "VpcEgressGateway", "metadata": {"name": "exit"}, "spec": spec});
        scope.apply(&object.to_string())?;
        let (again, namespace) = (lab.clone(), scope.name.clone());
        Ok(Self {
            lab,
            scope,
            source,
            addresses,
            played: Vec::new(),
            _rows: Undo::new(move || remove_played_rows(&again, &namespace)),
        })
    }

    /// Waits until it carries traffic, and returns its external IPv4 addresses.
    pub fn ready(&mut self) -> Result<Vec<IpAddr>> {
        if self.lab.has_real_kube_ovn() {
            eventually("kube-ovn's gateway is ready", || {
                let status = self.lab.api().get(KIND, &self.scope.name, "exit")?["status"].take();
                ensure!(status["ready"] == true, "its status is {status}");
                Ok(())
            })?;
        } else {
            self.play()?;
        }
        self.lab.settle()?;
        let pods = self.lab.api().list(Kind::POD, &self.scope.name, LABEL)?;
        let external = pods.iter().map(|pod| pod.annotation("external.kube-system.kubernetes.io/ip_address"));
        external.map(|list| Ok(list.split(',').next().unwrap_or_default().parse()?)).collect()
    }

    /// Scales it down to `replicas`, or with 0 deletes it.
    pub fn shrink_to(&mut self, replicas: usize) -> Result<()> {
        if replicas == 0 {
            self.scope.kubectl(&["delete", RESOURCE])?;
        } else {
            self.scope.kubectl(&["scale", RESOURCE, &format!("--replicas={replicas}")])?;
        }
        let Some(pod) = self.played.pop() else { return Ok(()) };
        if replicas == 0 {
            remove_played_rows(self.lab, &self.scope.name)?;
        }
        let expression = policy_match(&self.scope.name);
        for policy in self.lab.rows("Logical_Router_Policy")?.iter().filter(|policy| policy["match"] == expression) {
            self.lab.nbctl(&["set", "Logical_Router_Policy", policy["_uuid"].text(), &self.next_hops()?])?;
        }
        self.lab.settle()?;
        self.scope.kubectl(&["delete", "pod", &pod.name]).map(drop)
    }

    fn play(&mut self) -> Result<()> {
        let Self { lab, scope, source, addresses, .. } = *self;
        for index in 0..addresses.len().max(1) {
            let pod = (scope.pod(&format!("exit-{index}")).label(LABEL, "exit"))
                .annotation("k8s.v1.cni.cncf.io/networks", "kube-system/external")
                .annotation("external.kube-system.kubernetes.io/ip_pool", &addresses.join(";"))
                .start()?;
            lab.ip(&pod.target(), "route replace default via 198.51.100.1 dev net1")?;
            let nat =
                "table ip nat { chain out { type nat hook postrouting priority 100; oifname net1 masquerade; }; }";
            pod.net()?.enter(|| {
                std::fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
                lab.command("nft").args(["-f", "-"]).feed(nat)
            })?;
            self.played.push(pod);
        }
        let (set, expression) = (address_set(&scope.name), policy_match(&scope.name));
        let owner = format!("external_ids:vpc-egress-gateway={}/exit", scope.name);
        let ids = ["external_ids:vendor=kube-ovn", "external_ids:af=4", &owner];
        lab.nbctl(
            &[&["create", "Address_Set", &format!("name={set}"), &format!("addresses={source}")], &ids[..]].concat(),
        )?;
        let columns = ["priority=29100", &format!("match=\"{expression}\""), "action=reroute", &self.next_hops()?];
        let attach = ["--", "add", "Logical_Router", DEFAULT_VPC, "policies", "@policy"];
        lab.nbctl(&[&["--", "--id=@policy", "create", "Logical_Router_Policy"][..], &columns, &ids, &attach].concat())
            .map(drop)
    }

    fn next_hops(&self) -> Result<String> {
        let hops = self.played.iter().map(|pod| Ok(pod.address_like(OUTSIDE_V4)?.to_string()));
        Ok(format!("nexthops={}", hops.collect::<Result<Vec<_>>>()?.join(",")))
    }
}
