//! A second interface for a running pod, on a switch port that the test made.

use anyhow::Result;
use ipnet::IpNet;

use crate::api::{Json, Kind};
use crate::faults::Undo;
use crate::pod::Pod;
use crate::process::quoted;
use crate::wiring::POD_MTU;

impl Pod {
    /// Connects a new interface to the logical switch port, and waits until OVN has installed the flows.
    pub fn plug(&self, port: &str, interface: &str, mac: &str, address: IpNet) -> Result<Undo> {
        let pod = self.lab.api().get(Kind::POD, &self.namespace, &self.name)?;
        let uid = pod["metadata"]["uid"].text();
        let (state, node) = (self.lab.state.clone(), self.node.name);
        let (outer, port, inner, mac) =
            (quoted(format!("{uid:.8}{interface}")), quoted(port), quoted(interface), quoted(mac));
        let unplug = format!("ovs-vsctl --timeout=30 --if-exists del-port {outer}; ip link delete {outer}");
        let undo = Undo::new(move || state.machine(node).shell(&unplug).map(drop));
        // The userspace datapath forwards frames as they are, so their checksums must be finished.
        self.lab.state.machine(node).shell(&format!(
            r#"netns=$(cat /run/lab/{uid}.netns)
            ip link add {outer} mtu {POD_MTU} up type veth peer name {inner} address {mac} mtu {POD_MTU} netns "$netns"
            echo 1 >/proc/sys/net/ipv6/conf/{outer}/disable_ipv6
            nsenter --net="$netns" ethtool -K {inner} tx off
            nsenter --net="$netns" ip link set {inner} up
            nsenter --net="$netns" ip address add {address} dev {inner}
            ovs-vsctl --timeout=30 --no-wait add-port br-int {outer} -- set interface {outer} external_ids:iface-id={port}
            ovs-vsctl --timeout=60 wait-until interface {outer} external_ids:ovn-installed=true"#
        ))?;
        Ok(undo)
    }
}
