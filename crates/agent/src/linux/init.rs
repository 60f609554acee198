//! The privileged step: `/proc/sys` is read-only in any other container.

use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};

use crate::Family;
use crate::dataplane::firewall;

const NET: &str = "/proc/sys/net";

const GLOBAL: &[(&str, &str)] = &[
    // An ICMP error inherits the offending packet's mark, which routes it back to the side that the packet came from.
    ("ipv4/fwmark_reflect", "1"),
    // BGP listens on a low port, and resolvers are asked from low ones.
    ("ipv4/ip_unprivileged_port_start", "0"),
    // A router sees neither every segment nor finished checksums, and inherits connections from other replicas.
    ("netfilter/nf_conntrack_tcp_be_liberal", "1"),
    ("netfilter/nf_conntrack_tcp_loose", "1"),
    ("netfilter/nf_conntrack_checksum", "0"),
];

const EACH_IPV4_INTERFACE: &[(&str, &str)] = &[
    // Either side can hold any address.
    ("rp_filter", "0"),
    ("send_redirects", "0"),
    ("accept_redirects", "0"),
    // Keep each side's address out of the other side's ARP traffic.
    ("arp_ignore", "1"),
    ("arp_announce", "2"),
    ("forwarding", "1"),
];

const EACH_IPV6_INTERFACE: &[(&str, &str)] = &[
    ("accept_redirects", "0"),
    // Nobody would put the address back after a link flaps, and it must be usable at once.
    ("keep_addr_on_down", "1"),
    ("accept_dad", "0"),
    ("forwarding", "1"),
];

pub async fn run(has_egress_addresses: bool) -> anyhow::Result<()> {
    // First, so that nothing is forwarded untranslated before the agent has its settings.
    super::nft::load(&firewall::closed()).await?;
    let net = Path::new(NET);
    for (name, value) in GLOBAL {
        set(&net.join(name), value)?;
    }
    // Tells a departed pod's connections from those of the next pod at its address. A kernel may be built without it.
    let timestamps = net.join("netfilter/nf_conntrack_timestamp");
    if timestamps.exists() {
        set(&timestamps, "1")?;
    }
    if has_egress_addresses {
        // By default a connection that began while nobody listened reports nothing, not even its end.
        set(&net.join("netfilter/nf_conntrack_events"), "1")?;
    }
    set_on_each_interface(&net.join("ipv4/conf"), EACH_IPV4_INTERFACE)?;
    if net.join("ipv6").exists() {
        set(&net.join("ipv6/fwmark_reflect"), "1")?;
        set_on_each_interface(&net.join("ipv6/conf"), EACH_IPV6_INTERFACE)?;
    }
    Ok(())
}

/// Fails unless [`run`] has turned on forwarding for the family.
pub fn check(family: Family) -> anyhow::Result<()> {
    let path = format!("{NET}/{}/conf/all/forwarding", family.label());
    let value = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    ensure!(
        value.trim() != "0",
        "{family} forwarding is off; run `postern agent init` in a privileged container first"
    );
    Ok(())
}

fn set_on_each_interface(directory: &Path, values: &[(&str, &str)]) -> anyhow::Result<()> {
    for interface in fs::read_dir(directory).with_context(|| format!("cannot list {}", directory.display()))? {
        let interface = interface?.path();
        for (name, value) in values {
            set(&interface.join(name), value)?;
        }
    }
    Ok(())
}

fn set(path: &Path, value: &str) -> anyhow::Result<()> {
    fs::write(path, value).with_context(|| format!("cannot set {}, which needs a privileged container", path.display()))
}
