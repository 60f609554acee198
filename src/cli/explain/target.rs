//! The destination that `explain` is asked about.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use crate::{
    api::net::{NamePattern, NetSet, PortRange, Ports, Protocol},
    cli::destinations,
    egress::explain::{Question, Region},
};

#[derive(clap::Args)]
pub struct TargetArgs {
    /// One destination. A name is not looked up [default: every one outside the cluster]
    #[arg(long, value_parser = host, value_name = "ADDRESS|NAME[:PORT]")]
    to: Option<Target>,
    /// One port, as 443 or 5000/udp [default: every one]
    #[arg(long, value_parser = port, value_name = "PORT[/PROTOCOL]")]
    port: Option<PortRange>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    pub address: Option<IpAddr>,
    pub name: Option<NamePattern>,
    pub port: Option<PortRange>,
}

fn port(text: &str) -> Result<PortRange, String> {
    let (number, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let protocol = Protocol::ALL.into_iter().find(|it| protocol.eq_ignore_ascii_case(it.label()));
    let port = protocol.zip(number.parse().ok().filter(|number| *number != 0));
    port.map(|(protocol, number)| PortRange::one(protocol, number))
        .ok_or("a port is from 1 to 65535, and may end in /tcp, /udp or /sctp".into())
}

fn host(text: &str) -> Result<Target, String> {
    let text = text.trim();
    if let Ok(address) = text.parse() {
        return Ok(Target { address: Some(address), ..Target::default() });
    }
    let with_port = text.rsplit_once(':').filter(|_| !text.contains("//") && text.parse::<IpNet>().is_err());
    let (host, port) = match with_port {
        Some((host, number)) => (host, Some(port(number)?)),
        None => (text, None),
    };
    if let Ok(socket) = format!("{host}:1").parse::<SocketAddr>() {
        return Ok(Target { address: Some(socket.ip()), name: None, port });
    }
    match NamePattern::try_from(host.to_owned()) {
        _ if host.parse::<IpNet>().is_ok() => Err("it is a network; give one of its addresses".into()),
        _ if host.bytes().all(|it| it.is_ascii_digit() || it == b'.') => {
            Err("it is neither an address nor a name".into())
        }
        Ok(name) if name.is_wildcard() => Err("it is a wildcard; give one name below it".into()),
        Ok(_) if !host.contains('.') || host.split('.').nth(2) == Some("svc") => {
            Err("it is a Service's name; give its address or, for an ExternalName, the whole name that it leads to"
                .into())
        }
        Ok(name) => Ok(Target { address: None, name: Some(name), port }),
        Err(reason) => Err(format!("it {reason}")),
    }
}

impl TargetArgs {
    pub fn resolve(&self) -> anyhow::Result<Target> {
        let target = self.to.clone().unwrap_or_default();
        anyhow::ensure!(target.port.and(self.port).is_none(), "--to has a port, and so has --port; give one");
        Ok(Target { port: target.port.or(self.port), ..target })
    }
}

impl Target {
    pub fn question(&self, outside: &NetSet) -> Question {
        let addresses = self.address.map_or_else(|| outside.clone(), |to| NetSet::from_iter([IpNet::from(to)]));
        let region = Region::new(addresses, Ports::from(Vec::from_iter(self.port)));
        Question { region, name: self.name.clone(), is_one_address: self.address.is_some() }
    }

    /// A part of the question's region.
    pub fn describe(&self, part: &Region, outside: &NetSet) -> String {
        let place = match (self.address, &self.name) {
            (Some(address), _) => address.to_string(),
            (_, Some(name)) if part.addresses == *outside => name.to_string(),
            (_, Some(name)) => format!("{name} (if it leads to {})", destinations::addresses(&part.addresses, outside)),
            (None, None) => return destinations::describe(part, outside),
        };
        destinations::at_ports(place, part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_is_an_address_or_a_name_with_an_optional_port() {
        for (text, shown) in [
            ("203.0.113.7", "203.0.113.7"),
            ("2001:db8::7", "2001:db8::7"),
            ("203.0.113.7:443", "203.0.113.7 at 443/tcp"),
            ("[2001:db8::7]:5000/UDP", "2001:db8::7 at 5000/udp"),
            ("API.bank.example.:443", "api.bank.example at 443/tcp"),
        ] {
            let (target, outside) = (host(text).unwrap(), NetSet::everything());
            assert_eq!(target.describe(&target.question(&outside).region, &outside), shown);
        }
        for (text, reason) in [
            ("203.0.113.0/24", "a network"),
            ("203.0.113.700", "neither an address nor a name"),
            ("*.pay.example", "a wildcard"),
            ("bank:443", "a Service's name"),
            ("kubernetes.default.svc.cluster.local", "a Service's name"),
            ("https://bank.example", "no scheme"),
            ("bank.example:0", "from 1 to 65535"),
            ("bank.example:53/icmp", "/sctp"),
        ] {
            assert!(host(text).is_err_and(|refusal| refusal.contains(reason)), "{text}: {:?}", host(text));
        }
    }
}
