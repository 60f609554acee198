//! A gateway as its user sees it: spec, status, pods and metrics.

use std::collections::BTreeSet;
use std::net::IpAddr;

use lab::RELEASE_NAMESPACE;
use postern::api::gateway::status::{BfdState, Member, Status};
use serde_json::{Value, json};

use super::cluster::{kubectl, nbctl};
use super::net::{Net, ip};
use super::wait::until_some;

/// The timers of the published failover times.
pub fn fast_bfd() -> Value {
    json!({"enabled": true, "minRX": 100, "minTX": 100, "multiplier": 3})
}

/// For tests that share the machine, where a late packet must not be a failure.
pub fn patient_bfd() -> Value {
    json!({"enabled": true, "minRX": 200, "minTX": 200, "multiplier": 10})
}

#[derive(Clone)]
pub struct Gateway {
    pub namespace: String,
    pub name: String,
    object: lab::Gateway,
}

impl Gateway {
    pub fn new(object: lab::Gateway) -> Self {
        Self { namespace: object.namespace.clone(), name: object.name.clone(), object }
    }

    pub fn kubectl(&self, arguments: &[&str]) -> String {
        kubectl(&[&["--namespace", &self.namespace], arguments].concat())
    }

    pub fn edit(&self, spec: &Value) {
        self.object.patch(spec).unwrap();
    }

    pub fn scale(&self, replicas: u8) {
        self.kubectl(&["scale", "pveg", &self.name, &format!("--replicas={replicas}")]);
    }

    /// The status, if it describes the present spec.
    pub fn status(&self) -> Option<Status> {
        let mut object = self.object.get().unwrap();
        let status: Status = serde_json::from_value(object["status"].take()).ok()?;
        (object["metadata"]["generation"] == status.observed_generation).then_some(status)
    }

    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Status {
        until_some(&format!("{}: {what}", self.name), || self.status().filter(&holds))
    }

    /// Waits until the gateway is Ready with just so many replicas, each with its BFD up if it has any.
    #[track_caller]
    pub fn ready(&self, count: usize) -> Vec<Replica> {
        let serves = |member: &Member| member.serving && matches!(member.bfd, BfdState::Up | BfdState::Disabled);
        let status = self.until(&format!("{count} replicas serve"), |status| {
            status.ready && status.members.len() == count && status.members.iter().all(serves)
        });
        let mut replicas: Vec<_> = status.members.iter().map(Replica::new).collect();
        replicas.sort_by_key(Replica::exit);
        replicas
    }

    #[track_caller]
    pub fn until_out(&self, replica: &Replica) -> Status {
        self.until(&format!("{} does not serve", replica.pod), |status| {
            !status.members.iter().any(|member| member.pod == replica.pod && member.serving)
        })
    }

    /// Waits until the gateway is not Ready, and a condition says why in these words.
    #[track_caller]
    pub fn until_blamed_on(&self, cause: &str) -> Status {
        self.until(&format!("the status says {cause:?}"), |status| {
            !status.ready && status.conditions.iter().any(|it| it.status != "True" && it.message.contains(cause))
        })
    }

    pub fn pods(&self) -> Vec<Value> {
        self.object.pods().unwrap()
    }

    pub fn deployment(&self) -> Value {
        self.object.deployment().unwrap().unwrap()
    }

    /// Differs once any pod has been replaced, or any agent restarted.
    pub fn incarnations(&self) -> BTreeSet<String> {
        let describe = |pod: &Value| {
            let (metadata, agent) = (&pod["metadata"], &pod["status"]["containerStatuses"][0]);
            format!("{} {} {}", metadata["name"], metadata["deletionTimestamp"], agent["restartCount"])
        };
        self.pods().iter().map(describe).collect()
    }

    /// One line for each of the gateway's rows in a northbound table, sorted.
    pub fn rows(&self, table: &str, columns: &str) -> Vec<String> {
        let owner = format!(r#"external_ids:vpc-egress-gateway="{}/{}""#, self.namespace, self.name);
        let columns = format!("--columns={columns}");
        let found = nbctl(&["--format=csv", "--data=bare", "--no-headings", &columns, "find", table, &owner]);
        let mut rows: Vec<_> = found.lines().map(str::to_owned).collect();
        rows.sort();
        rows
    }

    pub fn has_next_hop(&self, replica: &Replica) -> bool {
        let rows = self.rows("Logical_Router_Policy", "nexthops");
        rows.iter()
            .flat_map(|row| row.split(' '))
            .filter_map(|hop| hop.parse().ok())
            .any(|hop| replica.internal.contains(&hop))
    }
}

#[derive(Clone)]
pub struct Replica {
    pub pod: String,
    pub node: String,
    pub internal: Vec<IpAddr>,
    pub exits: Vec<IpAddr>,
    /// The gateway's egress addresses, if the status says that it holds them.
    pub held: Vec<IpAddr>,
    pub net: Net,
}

impl Replica {
    /// Removes the pod with no grace period.
    pub fn destroy(&self) {
        kubectl(&["delete", "pod", &self.pod, "--namespace", RELEASE_NAMESPACE, "--force", "--grace-period=0"]);
    }

    fn new(member: &Member) -> Self {
        let parse = |listed: &[String]| {
            let mut addresses: Vec<_> = listed.iter().flat_map(|entry| entry.split(',')).map(ip).collect();
            addresses.sort();
            addresses
        };
        Self {
            pod: member.pod.clone(),
            node: member.node.clone(),
            internal: parse(&member.internal_ips),
            exits: parse(&member.external_ips),
            held: parse(&member.egress_ips),
            net: Net::of(&format!("{}/{}", member.namespace, member.pod)),
        }
    }

    /// The IPv4 exit, if there is one.
    pub fn exit(&self) -> IpAddr {
        self.exits[0]
    }

    pub fn internal_link(&self) -> String {
        self.net.link_with(self.internal[0])
    }

    pub fn external_link(&self) -> String {
        self.net.link_with(self.exit())
    }

    /// The value of a series, named without `postern_agent_`.
    pub fn metric(&self, series: &str) -> Option<u64> {
        self.net.0.agent_metric(series)
    }

    /// A BFD series for IPv4 and IPv6.
    pub fn bfd_metric(&self, name: &str) -> [Option<u64>; 2] {
        ["ipv4", "ipv6"].map(|family| self.metric(&format!(r#"bfd_{name}{{family="{family}"}}"#)))
    }
}

pub fn exits<'a>(replicas: impl IntoIterator<Item = &'a Replica>) -> Vec<IpAddr> {
    replicas.into_iter().flat_map(|replica| replica.exits.clone()).collect()
}

/// The exits of all replicas but one.
pub fn exits_without(replicas: &[Replica], absent: &Replica) -> Vec<IpAddr> {
    exits(replicas.iter().filter(|replica| replica.pod != absent.pod))
}
