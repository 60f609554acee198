//! Decides others' ACL matches for all of a sender's connections to a set of destinations at once.

use std::{iter::Peekable, net::IpAddr};

use ipnet::IpNet;

use super::protocol;
use crate::api::net::{Family, NetSet};

/// A match holds for all of the connections, for none, or for some or an unknown part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holds {
    Never,
    Maybe,
    Always,
}

use Holds::{Always, Maybe, Never};

impl Holds {
    fn of(is_true: bool) -> Self {
        if is_true { Always } else { Never }
    }

    fn not(self) -> Self {
        match self {
            Never => Always,
            Maybe => Maybe,
            Always => Never,
        }
    }
}

/// The first packets of one sender's connections, to any port.
#[derive(Clone, Copy)]
pub(super) struct Packets<'a> {
    pub source: IpAddr,
    /// Of the source's family.
    pub destinations: &'a [IpNet],
    /// `tcp` or `udp`.
    pub transport: &'static str,
    /// `inport` or `outport`, and that port's name.
    pub port: (&'static str, &'a str),
}

/// What the names in a match stand for.
pub(super) trait Names {
    fn is_member(&self, group: &str, port: &str) -> Holds;
    /// Its networks, and whether those are all of its members.
    fn address_set(&self, name: &str) -> Option<(NetSet, bool)>;
}

/// Deeper parentheses would use up the stack.
const DEEPEST: usize = 32;
/// Fields and protocols that no such packet has.
const OTHER_PROTOCOLS: [&str; 9] = ["arp", "rarp", "icmp", "nd", "igmp", "mld", "sctp", "tcp", "udp"];

pub(super) fn holds(expression: &str, packets: Packets, names: &dyn Names) -> Holds {
    let mut parser = Parser { tokens: tokens(expression).peekable(), packets, names };
    parser.either(0).filter(|_| parser.tokens.peek().is_none()).unwrap_or(Maybe)
}

fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        text = text.trim_start_matches(|it: char| it.is_whitespace() || it == ',');
        let is_word = |it: char| it.is_alphanumeric() || "_.:/$@-[]".contains(it);
        let length = match text.chars().next()? {
            '"' => text[1..].find('"').map_or(text.len(), |end| end + 2),
            _ if ["&&", "||", "==", "!=", "<=", ">="].iter().any(|it| text.starts_with(it)) => 2,
            first if is_word(first) => text.find(|it| !is_word(it)).unwrap_or(text.len()),
            other => other.len_utf8(),
        };
        let token;
        (token, text) = text.split_at(length);
        Some(token)
    })
}

struct Parser<'a, T: Iterator<Item = &'a str>> {
    tokens: Peekable<T>,
    packets: Packets<'a>,
    names: &'a dyn Names,
}

impl<'a, T: Iterator<Item = &'a str>> Parser<'a, T> {
    fn either(&mut self, depth: usize) -> Option<Holds> {
        let mut result = self.term(depth)?;
        // OVN refuses a mix of the two without parentheses.
        while let Some(operator) = self.tokens.next_if(|it| ["&&", "||"].contains(it)) {
            let next = self.term(depth)?;
            result = if operator == "&&" { result.min(next) } else { result.max(next) };
        }
        Some(result)
    }

    fn term(&mut self, depth: usize) -> Option<Holds> {
        let first = self.tokens.next().filter(|_| depth < DEEPEST)?;
        if first == "!" {
            return self.term(depth + 1).map(Holds::not);
        }
        if first == "(" {
            let inner = self.either(depth + 1)?;
            return self.tokens.next_if_eq(&")").map(|_| inner);
        }
        let Some(operator) = self.comparison() else { return Some(self.presence(first)) };
        let values = self.values()?;
        if self.comparison().is_some() {
            // A range, as in `80 <= tcp.dst <= 90`.
            return self.values().and(values.first().map(|field| self.prerequisite(field).min(Maybe)));
        }
        let equal = self.equals(first, &values);
        Some(self.prerequisite(first).min(match operator {
            "==" => equal,
            "!=" => equal.not(),
            _ => Maybe,
        }))
    }

    fn comparison(&mut self) -> Option<&'a str> {
        self.tokens.next_if(|it| ["==", "!=", "<", "<=", ">", ">="].contains(it))
    }

    fn values(&mut self) -> Option<Vec<&'a str>> {
        match self.tokens.next()? {
            "{" => Some(self.tokens.by_ref().take_while(|it| *it != "}").collect()),
            value => Some(vec![value]),
        }
    }

    /// Whether the packets have a field at all.
    fn prerequisite(&self, field: &str) -> Holds {
        let header = field.split('.').next().unwrap_or_default();
        let is_other_family = ["ip4", "ip6"].contains(&header) && header != protocol(Family::of(self.packets.source));
        let is_other = header != self.packets.transport && OTHER_PROTOCOLS.iter().any(|it| header.starts_with(it));
        Holds::of(!is_other_family && !is_other)
    }

    fn presence(&self, name: &str) -> Holds {
        self.prerequisite(name).min(match name {
            "0" | "eth.mcast" | "eth.bcast" | "ip4.mcast" | "ip6.mcast" => Never,
            "1" | "ip" | "ip4" | "ip6" | "tcp" | "udp" => Always,
            _ => Maybe,
        })
    }

    fn equals(&self, field: &str, values: &[&str]) -> Holds {
        let Packets { source, destinations, transport, port: (port_field, port) } = self.packets;
        let any = |test: &dyn Fn(&str) -> Holds| values.iter().map(|value| test(value)).max().unwrap_or(Never);
        match field {
            "ip4.src" | "ip6.src" => any(&|value| self.has_source(value, source)),
            "ip4.dst" | "ip6.dst" => self.has_destinations(values, destinations),
            "ip.proto" => any(&|value| Holds::of(value == if transport == "tcp" { "6" } else { "17" })),
            // A source's own port is an ephemeral one.
            "tcp.src" | "udp.src" => any(&|it| if it.parse::<u16>().is_ok_and(|it| it < 1024) { Never } else { Maybe }),
            _ if field == port_field => any(&|value| match value.strip_prefix('@') {
                Some(group) => self.names.is_member(group, port),
                None => Holds::of(value.trim_matches('"') == port),
            }),
            _ => Maybe,
        }
    }

    fn networks(&self, value: &str) -> (NetSet, bool) {
        let literal = || value.parse().or_else(|_| value.parse::<IpAddr>().map(IpNet::from)).ok();
        let named = value.strip_prefix('$').and_then(|name| self.names.address_set(name));
        named.or_else(|| Some((NetSet::from(vec![literal()?]), true))).unwrap_or_default()
    }

    fn has_source(&self, value: &str, source: IpAddr) -> Holds {
        match (group_of(value), self.packets.port, self.networks(value)) {
            (Some(group), ("inport", port), _) => self.names.is_member(group, port),
            (.., (networks, _)) if networks.contains(source) => Always,
            (.., (_, is_whole)) => {
                if is_whole {
                    Never
                } else {
                    Maybe
                }
            }
        }
    }

    fn has_destinations(&self, values: &[&str], destinations: &[IpNet]) -> Holds {
        // No pod is among a gateway's destinations.
        let sets: Vec<_> = values.iter().filter(|it| group_of(it).is_none()).map(|it| self.networks(it)).collect();
        let all: NetSet = sets.iter().flat_map(|(set, _)| set.networks()).copied().collect();
        if destinations.iter().all(|network| all.covers(*network)) {
            Always
        } else if sets.iter().all(|(_, is_whole)| *is_whole)
            && destinations.iter().all(|it| all.touching(*it).is_empty())
        {
            Never
        } else {
            Maybe
        }
    }
}

/// The port group whose addresses a value names.
fn group_of(value: &str) -> Option<&str> {
    let name = value.strip_prefix('$')?;
    name.strip_suffix("_ip4").or(name.strip_suffix("_ip6"))
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Known;

    impl Names for Known {
        fn is_member(&self, group: &str, _: &str) -> Holds {
            Holds::of(group == "own")
        }

        fn address_set(&self, name: &str) -> Option<(NetSet, bool)> {
            (name == "all").then(|| (NetSet::everything(), true))
        }
    }

    #[test]
    fn a_match_always_holds_only_if_it_does_for_every_destination_and_port() {
        let destinations = ["203.0.113.0/24".parse().unwrap()];
        let packets = Packets {
            source: [10, 16, 0, 5].into(),
            destinations: &destinations,
            transport: "tcp",
            port: ("inport", "a.b"),
        };
        let deep = format!("{}1{}", "(".repeat(10_000), ")".repeat(10_000));
        for (expression, wanted) in [
            ("ip", Always),
            ("inport == @own && ip4 && ip4.dst == $all", Always),
            ("inport == \"a.b\" && ip4.src == $own_ip4", Always),
            ("ip4.src==10.16.0.0/16&&ip4.dst!={10.0.0.0/8, 192.168.0.0/16}", Always),
            ("ip4.dst == {203.0.113.0/25, 203.0.113.128/25} && (tcp || udp)", Always),
            ("!(ip4.dst == 10.0.0.0/8) && ip.proto == 6", Always),
            ("ip4.dst == 203.0.113.7", Maybe),
            ("tcp.dst == 443", Maybe),
            ("ip4 && 80 <= tcp.dst <= 90", Maybe),
            ("ip4.dst == $unknown", Maybe),
            ("ip4 && (", Maybe),
            (&deep, Maybe),
            ("inport == @other && ip", Never),
            ("ip6.src != ::1", Never),
            ("53 <= udp.dst <= 53 || icmp4 || arp || nd_ra", Never),
            ("ip4.dst == $own_ip4 || tcp.src == 22 || ip.proto == 112", Never),
        ] {
            assert_eq!(holds(expression, packets, &Known), wanted, "{expression:.60}");
        }
    }
}
