//! FRR on the outside host, as the router of the external network.

use std::net::IpAddr;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::api::Json;
use crate::faults::Undo;
use crate::handle::Lab;
use crate::machine::OUTSIDE;
use crate::wait::eventually;

pub const ROUTER_ASN: u32 = 65000;
/// It offers this and a default route to every peer.
pub const OFFERED: &str = "100.127.255.0/24";

impl Lab {
    /// Any host of the external network may connect to it, from any other autonomous system.
    pub fn start_router(&self, password: Option<&str>) -> Result<()> {
        self.stop_router()?;
        let peers = [("four", "198.51.100.0/24"), ("six", "2001:db8:1::/64")].map(|(group, range)| {
            let password = password.map(|it| format!("neighbor {group} password {it}\n")).unwrap_or_default();
            format!("neighbor {group} peer-group\nneighbor {group} remote-as external\n{password}bgp listen range {range} peer-group {group}\n")
        });
        let configuration = format!(
            "router bgp {ROUTER_ASN}\nbgp router-id 198.51.100.1\nno bgp ebgp-requires-policy\nno bgp network import-check
            no bgp default ipv4-unicast\n{}address-family ipv4 unicast\nneighbor four activate\nneighbor four default-originate
            network {OFFERED}\nexit-address-family\naddress-family ipv6 unicast\nneighbor six activate\nexit-address-family\n",
            peers.concat()
        );
        self.state.write("config/bgpd.conf", configuration)?;
        // With port 0 they listen for no terminal.
        self.on_machine(
            OUTSIDE,
            "mkdir -p /run/frr /var/lib/frr; : >/etc/frr/vtysh.conf; options='-d -u root -g root -P 0'
            /usr/lib/frr/zebra $options --log file:/lab/logs/outside.zebra.log >/dev/null 2>&1
            /usr/lib/frr/bgpd $options --log file:/lab/logs/outside.bgpd.log -f /lab/config/bgpd.conf >/dev/null 2>&1",
        )?;
        eventually("FRR listens", || self.on_machine(OUTSIDE, "ss -Htln | grep -q :179")).map(drop)
    }

    pub fn stop_router(&self) -> Result<()> {
        // `ip route flush` fails on a route that names a next-hop object. Such a route goes with its object.
        let script = "for name in bgpd zebra; do
                start-stop-daemon --stop --oknodo --retry=KILL/30 --remove-pidfile --pidfile=/run/frr/$name.pid
            done
            ip nexthop flush; ip route flush proto bgp; ip -6 route flush proto bgp";
        self.on_machine(OUTSIDE, script).map(drop)
    }

    /// Runs it until the result is dropped.
    pub fn router(&self, password: Option<&str>) -> Result<Undo> {
        let lab = self.clone();
        let undo = Undo::new(move || lab.stop_router());
        self.start_router(password).map(|()| undo)
    }

    /// The next hop of each path that it has learnt to exactly this prefix, sorted.
    pub fn announcers(&self, prefix: &str) -> Result<Vec<IpAddr>> {
        let family = if prefix.contains(':') { "ipv6" } else { "ipv4" };
        let shown: Value =
            serde_json::from_str(&self.on_machine(OUTSIDE, &format!("vtysh -c 'show bgp {family} {prefix} json'"))?)?;
        let hops =
            shown["paths"].items().iter().map(|path| path["nexthops"][0]["ip"].text().parse().context("no next hop"));
        let mut hops = hops.collect::<Result<Vec<IpAddr>>>()?;
        hops.sort();
        Ok(hops)
    }
}
