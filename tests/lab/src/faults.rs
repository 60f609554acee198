//! Breaking the lab on purpose, and noticing packets that take the wrong exit.

use std::net::IpAddr;

use anyhow::Result;
use serde_json::Value;

use crate::addresses::NODES;
use crate::api::Json;
use crate::handle::Lab;
use crate::machine::OUTSIDE;
use crate::pod::Pod;
use crate::process::Run;

/// Takes a change back when it is dropped, so that a failed test leaves a working lab.
#[must_use = "dropping this takes the change back"]
pub struct Undo(Option<Box<dyn FnOnce() -> Result<()> + Send>>);

impl Undo {
    pub fn new(undo: impl FnOnce() -> Result<()> + Send + 'static) -> Self {
        Self(Some(Box::new(undo)))
    }

    /// Takes them back from the last to the first, and goes on after one that fails.
    pub fn all(undos: impl IntoIterator<Item = Self>) -> Self {
        let undos: Vec<_> = undos.into_iter().collect();
        Self::new(move || undos.into_iter().rev().map(Self::now).collect::<Vec<_>>().into_iter().collect())
    }

    pub fn now(mut self) -> Result<()> {
        self.0.take().map_or(Ok(()), |undo| undo())
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.take().map(|undo| undo()) {
            eprintln!("cannot restore the lab: {error:#}");
        }
    }
}

/// One of a node's three cables.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// `eth0`: the API server, OVN's databases and the normal exit.
    Node,
    /// `eth1`: the external subnet.
    External,
    /// `eth2`: the tunnels that carry the pod network.
    Tunnel,
}

impl Link {
    pub(crate) const ALL: [Self; 3] = [Self::Node, Self::External, Self::Tunnel];

    /// The machine's interface, and the bridge of `outside` that it is plugged into.
    pub(crate) fn ends(self) -> (&'static str, &'static str) {
        match self {
            Self::Node => ("eth0", "nodes"),
            Self::External => ("eth1", "external"),
            Self::Tunnel => ("eth2", "tunnels"),
        }
    }
}

impl Lab {
    /// Stops a component, as [`Lab::stop`] does, until the result is dropped.
    pub fn outage(&self, component: &str) -> Result<Undo> {
        let (lab, name) = (self.clone(), component.to_owned());
        let undo = Undo::new(move || lab.start(&name));
        self.stop(component)?;
        Ok(undo)
    }

    /// Pulls a cable: the node's interface loses its carrier.
    pub fn unplug(&self, node: &str, link: Link) -> Result<Undo> {
        let port = format!("link set {node}-{}", link.ends().0);
        self.change_outside(&format!("{port} down"), format!("{port} up"))
    }

    /// Discards everything on a cable, which keeps its carrier.
    pub fn silence(&self, node: &str, link: Link) -> Result<Undo> {
        let (interface, bridge) = link.ends();
        let port = format!("link set {node}-{interface}");
        self.change_outside(&format!("{port} nomaster"), format!("{port} master {bridge}"))
    }

    /// Keeps two nodes from each other on one network, while both still reach everyone else.
    pub fn isolate(&self, nodes: [&str; 2], link: Link) -> Result<Undo> {
        let isolate = |node| {
            let port = format!("link set {node}-{} type bridge_slave isolated", link.ends().0);
            self.change_outside(&format!("{port} on"), format!("{port} off"))
        };
        Ok(Undo::all([isolate(nodes[0])?, isolate(nodes[1])?]))
    }

    /// Lets the outside host answer sources that keep their own address. `network` is an address or a CIDR.
    pub fn route_back(&self, network: &str, via: IpAddr) -> Result<Undo> {
        self.change_outside(&format!("route replace {network} via {via}"), format!("route del {network}"))
    }

    /// Makes OVN forget every connection that it tracks on a node, as a restart of Open vSwitch does.
    pub fn forget_connections(&self, node: &str) -> Result<()> {
        self.on_machine(node, "ovs-appctl dpctl/flush-conntrack").map(drop)
    }

    /// Runs a shell script with a machine's own programs, such as `ovs-ofctl`.
    pub fn on_machine(&self, machine: &str, script: &str) -> Result<String> {
        self.state.machine(machine).shell(script)
    }

    /// Keeps Postern from OVN's northbound database, which kube-ovn still reaches.
    pub fn without_northbound(&self) -> Result<Undo> {
        self.refuse("northbound", "tcp dport 6641")
    }

    /// Makes `control` reset the nodes' TCP connections that match an nftables expression. Its own still work.
    pub(crate) fn refuse(&self, name: &str, expression: &str) -> Result<Undo> {
        let nft = |lab: &Self, script: &str| lab.control().enter(|| lab.command("nft").args(["-f", "-"]).feed(script));
        let chain = format!("type filter hook input priority 0; iifname eth0 {expression} reject with tcp reset;");
        nft(self, &format!("table inet {name} {{ chain refuse {{ {chain} }}; }}\n"))?;
        let (lab, remove) = (self.clone(), format!("delete table inet {name}\n"));
        Ok(Undo::new(move || nft(&lab, &remove).map(drop)))
    }

    fn change_outside(&self, change: &str, back: String) -> Result<Undo> {
        self.ip(OUTSIDE, change)?;
        let lab = self.clone();
        Ok(Undo::new(move || lab.ip(OUTSIDE, &back).map(drop)))
    }

    /// Starts counting the packets from these pod addresses that leave the cluster by a node.
    pub fn leaks(&self, sources: &[IpAddr]) -> Result<Leaks> {
        let mut leaks =
            Leaks { lab: self.clone(), sources: sources.iter().map(IpAddr::to_string).collect(), before: [0; 3] };
        leaks.before = leaks.totals()?;
        Ok(leaks)
    }
}

impl Pod {
    /// Starts counting this pod's packets that leave the cluster by a node.
    pub fn leaks(&self) -> Result<Leaks> {
        self.lab.leaks(&self.addresses)
    }
}

/// Each node counts every packet that it forwards to the outside, answered or not. Halting it loses its count.
pub struct Leaks {
    lab: Lab,
    sources: Vec<String>,
    before: [u64; NODES.len()],
}

impl Leaks {
    pub fn packets(&self) -> Result<u64> {
        let since = |(now, before): (u64, u64)| now.checked_sub(before).unwrap_or(now);
        Ok(self.totals()?.into_iter().zip(self.before).map(since).sum())
    }

    fn totals(&self) -> Result<[u64; NODES.len()]> {
        let mut totals = [0; NODES.len()];
        for (total, node) in totals.iter_mut().zip(NODES) {
            let Ok(net) = self.lab.state.machine(node.name).net() else { continue };
            let table = net.run(self.lab.command("nft").args(["--json", "list", "table", "inet", "lab"]))?;
            let table: Value = serde_json::from_str(&table)?;
            let elements = table["nftables"].items().iter().flat_map(|object| object["set"]["elem"].items());
            *total = elements
                .map(|element| &element["elem"])
                .filter(|element| self.sources.iter().any(|source| element["val"] == **source))
                .filter_map(|element| element["counter"]["packets"].as_u64())
                .sum();
        }
        Ok(totals)
    }
}
