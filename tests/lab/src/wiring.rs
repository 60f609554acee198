//! Cables, addresses and switches.
//!
//! ```text
//!                    outside: 203.0.113.7, and one bridge for each network
//!   nodes     192.0.2.0/24     eth0 of control and of each node
//!   external  198.51.100.0/24  eth1, the parent of macvlan attachments
//!   tunnels   198.18.0.0/24    eth2, inside the userspace bridge br-phy
//! ```

use anyhow::Result;

use crate::addresses::{CONTROL, ELSEWHERE_V4, ELSEWHERE_V6, Host, NODES, OUTSIDE_V4, OUTSIDE_V6};
use crate::component::{CHASSIS, SWITCH};
use crate::faults::Link;
use crate::machine::{Machine, OUTSIDE};
use crate::process::Run;
use crate::state::State;
use crate::zone::NAMED_NETWORKS;

/// Leaves room for Geneve.
pub const POD_MTU: u16 = 1400;

/// A new namespace copies some of the host's settings, so these are all stated.
const SETTINGS: &str = "
    for scope in all default; do
        sysctl -q net.ipv4.conf.$scope.rp_filter=0 net.ipv4.conf.$scope.arp_ignore=1 \
            net.ipv4.conf.$scope.send_redirects=0 net.ipv6.conf.$scope.accept_dad=0 \
            net.ipv6.conf.$scope.keep_addr_on_down=1
    done
    sysctl -qe net.bridge.bridge-nf-call-iptables=0 net.bridge.bridge-nf-call-ip6tables=0
    ip link set lo up";

pub fn outside(machine: Machine) -> Result<()> {
    machine.shell(&format!(
        "{SETTINGS}
        sysctl -q net.ipv4.ip_forward=0
        number=0
        for bridge in nodes external tunnels; do
            number=$((number + 1))
            ip link add $bridge address 02:00:00:00:01:0$number up type bridge mcast_snooping 0
        done
        ip address add 192.0.2.1/24 dev nodes
        ip address add 2001:db8::1/64 dev nodes
        ip address add 198.51.100.1/24 dev external
        ip address add 2001:db8:1::1/64 dev external
        for address in {OUTSIDE_V4} {OUTSIDE_V6} {ELSEWHERE_V4} {ELSEWHERE_V6}; do ip address add $address dev lo; done
        for network in {}; do ip route add local $network dev lo; done",
        NAMED_NETWORKS.join(" ")
    ))?;
    Ok(())
}

/// Plugs a machine in.
pub fn cables(state: &State, host: Host) -> Result<()> {
    let (machine, Host { name, number }) = (state.machine(host.name), host);
    machine.shell(SETTINGS)?;
    let outside = state.machine(OUTSIDE).net()?;
    let ip = |line: String| outside.enter(|| std::process::Command::new(state.tool("ip")).args(line.split(' ')).run());
    for (index, (interface, bridge)) in Link::ALL.map(Link::ends).into_iter().enumerate() {
        // The kernel takes its time over the cables of a halted machine.
        ip(format!("link delete {name}-{interface}")).ok();
        let peer = format!("{interface} address 02:00:00:00:{number:02x}:0{index} netns {}", machine.init()?);
        ip(format!("link add {name}-{interface} master {bridge} up type veth peer name {peer}"))?;
    }
    machine.shell(&format!(
        "sysctl -q net.ipv6.conf.eth1.disable_ipv6=1 net.ipv6.conf.eth2.disable_ipv6=1
        for interface in eth0 eth1 eth2; do ip link set $interface up; done
        ip address add {}/24 dev eth0
        ip address add {}/64 dev eth0
        ip route add default via 192.0.2.1
        ip route add default via 2001:db8::1",
        host.v4(),
        host.v6()
    ))?;
    Ok(())
}

/// Makes a machine an OVN chassis.
pub fn chassis(machine: Machine, Host { name, number }: Host) -> Result<()> {
    machine.shell("ovsdb-tool create /run/openvswitch/conf.db /usr/share/openvswitch/vswitch.ovsschema")?;
    machine.start(SWITCH)?;
    // The userspace datapath drops a packet while it resolves the tunnel's far end, so it is told beforehand.
    let peers = NODES.iter().chain([&CONTROL]).filter(|peer| peer.number != number);
    let peers =
        peers.map(|peer| format!("ovs-appctl tnl/neigh/set br-phy 198.18.0.{0} 02:00:c6:12:00:{0:02x}", peer.number));
    machine.shell(&format!(
        "ovs-vsctl --timeout=60 \
            -- set open . external_ids:system-id={name} external_ids:ovn-remote=tcp:{}:6642 \
                external_ids:ovn-encap-type=geneve external_ids:ovn-encap-ip=198.18.0.{number} \
                external_ids:ovn-bridge-datapath-type=netdev other_config:n-handler-threads=1 \
                other_config:n-revalidator-threads=1 \
            -- add-br br-int -- set bridge br-int datapath_type=netdev fail_mode=secure \
            -- add-br br-phy -- set bridge br-phy datapath_type=netdev other_config:hwaddr=02:00:c6:12:00:{number:02x} \
            -- add-port br-phy eth2
        ip address add 198.18.0.{number}/24 dev br-phy
        ip link set br-phy up
        ovs-appctl tnl/neigh/aging 3600
        {}",
        CONTROL.v4(),
        peers.collect::<Vec<_>>().join("\n")
    ))?;
    machine.start(CHASSIS)
}

/// The node's port in the stand-in's default VPC. Every private range leads there, so new Subnets need no new routes.
/// Every node masquerades the default Subnet, whichever node a pod is on.
pub fn join(machine: Machine, node: Host) -> Result<()> {
    let [v4, v6] = node.join();
    machine.shell(&format!(
        "ip link add ovn0 address {} mtu {POD_MTU} type veth peer name ovn0-ovs mtu {POD_MTU}
        sysctl -q net.ipv6.conf.ovn0-ovs.disable_ipv6=1
        ethtool -K ovn0 tx off
        ip link set ovn0-ovs up
        ip link set ovn0 up
        ip address add {v4}/16 dev ovn0
        ip address add {v6}/112 dev ovn0
        for range in 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16; do ip route add $range via 100.64.0.1; done
        ip route add fc00::/7 via fd00:100:64::1
        nft add rule inet lab exit iifname ovn0 oifname eth0 ip saddr 10.16.0.0/16 masquerade
        nft add rule inet lab exit iifname ovn0 oifname eth0 ip6 saddr fd00:10:16::/112 masquerade
        ovs-vsctl --timeout=60 add-port br-int ovn0-ovs -- set interface ovn0-ovs external_ids:iface-id=node-{}",
        node.join_mac(),
        node.name
    ))?;
    Ok(())
}
