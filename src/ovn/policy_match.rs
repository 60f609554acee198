//! What a router policy of ours matches. It becomes text only when it is written.

use std::{fmt, net::IpAddr, str::FromStr};

use serde::{Serialize, Serializer};

use crate::api::net::{Family, PortRange, Ports, Protocol};

/// Agents ask from lower ports, and must reach the resolver itself.
const FROM_CLIENT: &str = "(udp.src >= 1024 || tcp.src >= 1024)";
const _: () = assert!(agent::settings::FIRST_CLIENT_PORT == 1024);
const TO_DNS: &str = "(udp.dst == 53 || tcp.dst == 53)";

/// Terms that must all hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match(pub Vec<Term>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Term {
    /// Holds for no packet.
    Never,
    /// The packet entered the router by one of these ports.
    InPort(Vec<String>),
    /// Its source is in one of these.
    Source(Family, Vec<Addresses>),
    /// The last byte of its source is one of these.
    SourceByte(Family, Vec<u8>),
    /// Its destination is in the address set of this name.
    Destination(Family, String),
    /// It is for one of these ports, or may belong to a connection that is: a fragment, or an ICMP error.
    Ports(Family, Ports),
    /// Its destination is one of these.
    DestinationIn(Family, Vec<IpAddr>),
    /// It is for the port of DNS.
    ToDns,
    /// It comes from a port that agents do not ask from.
    FromClient,
    /// This bit of its `pkt.mark` is clear.
    Unmarked(u32),
}

/// Addresses that OVN knows by a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Addresses {
    Set(String),
    /// Those of a port group's ports.
    PortGroup(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a term that Postern writes")]
pub struct UnknownTerm(String);

/// How a match names a family.
pub fn protocol(family: Family) -> &'static str {
    match family {
        Family::V4 => "ip4",
        Family::V6 => "ip6",
    }
}

impl Addresses {
    /// Several of them as one value in a match.
    pub fn list(all: &[Self], family: Family) -> String {
        list(all.iter().map(|addresses| match addresses {
            Self::Set(name) => format!("${name}"),
            Self::PortGroup(name) => format!("${name}_{}", protocol(family)),
        }))
    }

    fn parse(text: &str, family: Family) -> Option<Self> {
        let name = text.strip_prefix('$')?;
        let group = name.strip_suffix(protocol(family)).and_then(|rest| rest.strip_suffix('_'));
        Some(group.map_or_else(|| Self::Set(name.into()), |group| Self::PortGroup(group.into())))
    }
}

fn list(values: impl Iterator<Item = String>) -> String {
    match &values.collect::<Vec<_>>()[..] {
        [one] => one.clone(),
        several => format!("{{{}}}", several.join(", ")),
    }
}

/// Where Open vSwitch does not join fragments, it gives them the port 0, and later ones of IPv6 the protocol 44.
fn alternatives(family: Family, ports: &Ports) -> Vec<String> {
    let listed = ports.ranges().map(|PortRange { protocol, first, last }| {
        let field = format!("{}.dst", protocol.label());
        if first == last { format!("{field} == {first}") } else { format!("{first} <= {field} <= {last}") }
    });
    let protocols: Vec<Protocol> = Protocol::ALL.into_iter().filter(|it| !ports.of(*it).is_empty()).collect();
    let fragments = protocols.iter().map(|protocol| format!("{}.dst == 0", protocol.label()));
    let others: &[&str] = match family {
        Family::V4 => &["icmp4.type == {3, 11, 12}"],
        // TCP keeps to the path's size, and taking these would break others' UDP.
        Family::V6 if protocols == [Protocol::Tcp] => &["icmp6.type == {1, 2, 3, 4}"],
        Family::V6 => &["ip.proto == 44", "icmp6.type == {1, 2, 3, 4}"],
    };
    listed.chain(fragments).chain(others.iter().map(ToString::to_string)).collect()
}

fn port_range(alternative: &str) -> Option<PortRange> {
    let (first, field, last) = match alternative.split(' ').collect::<Vec<_>>()[..] {
        [field, "==", port] => (port, field, port),
        [first, "<=", field, "<=", last] => (first, field, last),
        _ => return None,
    };
    let protocol = Protocol::ALL.into_iter().find(|it| field.strip_suffix(".dst") == Some(it.label()))?;
    Some(PortRange { protocol, first: first.parse().ok().filter(|port| *port != 0)?, last: last.parse().ok()? })
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |name: &String| serde_json::Value::from(name.as_str()).to_string();
        match self {
            Self::Never => f.write_str("0"),
            Self::InPort(ports) => write!(f, "inport == {}", list(ports.iter().map(quoted))),
            Self::Source(family, sets) => write!(f, "{}.src == {}", protocol(*family), Addresses::list(sets, *family)),
            Self::SourceByte(family, bytes) => {
                write!(f, "{}.src[0..7] == {}", protocol(*family), list(bytes.iter().map(u8::to_string)))
            }
            Self::Destination(family, set) => write!(f, "{}.dst == ${set}", protocol(*family)),
            Self::Ports(family, ports) => write!(f, "({})", alternatives(*family, ports).join(" || ")),
            Self::DestinationIn(family, all) => {
                write!(f, "{}.dst == {}", protocol(*family), list(all.iter().map(IpAddr::to_string)))
            }
            Self::ToDns => f.write_str(TO_DNS),
            Self::FromClient => f.write_str(FROM_CLIENT),
            Self::Unmarked(bit) => write!(f, "pkt.mark[{bit}] == 0"),
        }
    }
}

impl Term {
    fn parse(text: &str) -> Option<Self> {
        if text.starts_with('(') {
            let ports =
                Ports::from(text.trim_matches(['(', ')']).split(" || ").filter_map(port_range).collect::<Vec<_>>());
            let terms = Family::ALL.map(|family| Self::Ports(family, ports.clone()));
            return terms.into_iter().chain([Self::ToDns, Self::FromClient]).find(|term| term.to_string() == text);
        }
        let Some((field, values)) = text.split_once(" == ") else { return (text == "0").then_some(Self::Never) };
        let each = || values.trim_matches(['{', '}']).split(',').map(str::trim);
        if field == "inport" {
            return each().map(|name| serde_json::from_str(name).ok()).collect::<Option<_>>().map(Self::InPort);
        }
        if let Some(bit) = field.strip_prefix("pkt.mark[").filter(|_| values == "0") {
            return bit.strip_suffix(']')?.parse().ok().map(Self::Unmarked);
        }
        let (ip, part) = field.split_once('.')?;
        let family = Family::ALL.into_iter().find(|family| protocol(*family) == ip)?;
        Some(match part {
            "src" => Self::Source(family, each().map(|it| Addresses::parse(it, family)).collect::<Option<_>>()?),
            "src[0..7]" => Self::SourceByte(family, each().map(|byte| byte.parse().ok()).collect::<Option<_>>()?),
            "dst" => match values.strip_prefix('$') {
                Some(set) => Self::Destination(family, set.into()),
                None => Self::DestinationIn(family, each().map(|it| it.parse().ok()).collect::<Option<_>>()?),
            },
            _ => return None,
        })
    }
}

impl Match {
    /// `None` if it holds at any port.
    pub fn ports(&self) -> Option<&Ports> {
        self.0.iter().find_map(|term| if let Term::Ports(_, ports) = term { Some(ports) } else { None })
    }
}

impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Term::to_string).collect::<Vec<_>>().join(" && "))
    }
}

impl FromStr for Match {
    type Err = UnknownTerm;

    fn from_str(text: &str) -> Result<Self, UnknownTerm> {
        let term = |text: &str| Term::parse(text).ok_or_else(|| UnknownTerm(text.into()));
        text.split(" && ").map(term).collect::<Result<_, _>>().map(Self)
    }
}

impl Serialize for Match {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_reads_back_as_it_was_written() {
        let sources = vec![Addresses::Set("a.sources.ip6".into()), Addresses::PortGroup("a.pods".into())];
        let all = Match(vec![
            Term::InPort(vec!["r-a".into(), "r-\"b".into()]),
            Term::Source(Family::V6, sources),
            Term::SourceByte(Family::V6, vec![7]),
            Term::Destination(Family::V6, "a.destinations.ip6".into()),
            Term::Unmarked(5),
            Term::Never,
        ]);
        let text = r#"inport == {"r-a", "r-\"b"} && ip6.src == {$a.sources.ip6, $a.pods_ip6} && ip6.src[0..7] == 7 && ip6.dst == $a.destinations.ip6 && pkt.mark[5] == 0 && 0"#;
        assert_eq!((all.to_string(), text.parse()), (text.into(), Ok(all)));
    }

    #[test]
    fn the_terms_of_ports_and_lookups_read_back() {
        use crate::api::net::{PortRange, Protocol};

        let ranges = [(Protocol::Tcp, 80, 80), (Protocol::Tcp, 443, 450), (Protocol::Sctp, 9, 9)];
        let ports = Ports::from(ranges.map(|(protocol, first, last)| PortRange { protocol, first, last }).to_vec());
        for (family, resolver) in [(Family::V4, "10.96.0.10"), (Family::V6, "fd00::a")] {
            let resolvers = Term::DestinationIn(family, vec![resolver.parse().unwrap()]);
            let all = Match(vec![Term::Ports(family, ports.clone()), resolvers, Term::ToDns, Term::FromClient]);
            assert_eq!(all.to_string().parse(), Ok(all));
        }
    }

    #[test]
    fn a_term_of_someone_elses_is_named() {
        assert_eq!("ip4.src == $a && tcp.dst == 80".parse::<Match>(), Err(UnknownTerm("tcp.dst == 80".into())));
    }
}
