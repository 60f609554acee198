//! What `explain` says, as data and as a drawing.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
};

use serde::Serialize;

use super::foreign::Shadow;
use crate::{
    api::{Key, net::Protocol},
    cli::output::some_of,
    egress::explain::{Carrier, Region, Trace},
};

/// Gateways that do not select the pod, of which the drawing names no more.
const NAMED: usize = 10;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub pod: String,
    pub node: String,
    /// Why the pod has not been allowed to start. The paths are then those that it will have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<String>,
    pub paths: Vec<Path>,
    /// The gateways that select the pod and get none of this traffic.
    pub lost: Vec<Reason>,
    pub not_matching: Vec<Reason>,
    pub shadows: Vec<Shadow>,
    pub notes: Vec<String>,
}

impl Answer {
    /// Adds the paths of one of the pod's addresses. `rest` is the address and the way of what no gateway takes.
    pub fn add(
        &mut self,
        from: IpAddr,
        trace: Trace,
        describe: impl Fn(&Region) -> String,
        rest: (Option<IpAddr>, String),
    ) {
        for share in trace.shares {
            let mut seen_as: Vec<IpAddr> = share.carriers.iter().map(|carrier| carrier.address).collect();
            seen_as.dedup();
            let exit = if seen_as.is_empty() { Exit::Dropped } else { Exit::Gateway };
            self.paths.push(Path {
                source: Some(share.source),
                gateway: Some(share.gateway.to_string()),
                replicas: share.carriers,
                example: example(&share.destinations),
                is_denied: share.is_denied,
                ..Path::plain(from, describe(&share.destinations), exit, seen_as, share.choice)
            });
        }
        let (exit, (seen_as, reason)) =
            trace.rest_blocked.map_or((Exit::Normal, rest), |it| (Exit::Dropped, (None, it)));
        for region in &trace.rest {
            let path = Path::plain(from, describe(region), exit, Vec::from_iter(seen_as), reason.clone());
            self.paths.push(Path { example: example(region), ..path });
        }
        for (found, list) in [(trace.losers, &mut self.lost), (trace.unmatched, &mut self.not_matching)] {
            for reason in found.into_iter().map(|(gateway, reason)| Reason { gateway: gateway.to_string(), reason }) {
                list.extend((!list.contains(&reason)).then_some(reason));
            }
        }
    }

    /// Whether nothing is dropped, and OVN agrees as far as it was asked.
    pub fn passes(&self) -> bool {
        let is_delivered = |traced: &Traced| traced.confirms && traced.output.is_some();
        self.paths.iter().all(|path| path.exit != Exit::Dropped && path.live.as_ref().is_none_or(is_delivered))
    }

    /// Whether a gateway selects the pod.
    pub fn involves(&self, gateway: &Key) -> bool {
        let gateway = gateway.to_string();
        self.paths.iter().any(|path| path.gateway.as_ref() == Some(&gateway))
            || self.lost.iter().any(|lost| lost.gateway == gateway)
    }
}

#[derive(PartialEq, Eq, Serialize)]
pub struct Reason {
    pub gateway: String,
    pub reason: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Exit {
    Gateway,
    Dropped,
    /// The way that the cluster would send it without Postern.
    Normal,
    /// It does not leave.
    Cluster,
    /// Something that outranks Postern takes it.
    Shadowed,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Path {
    pub from: IpAddr,
    pub to: String,
    pub exit: Exit,
    pub source: Option<String>,
    pub gateway: Option<String>,
    pub replicas: Vec<Carrier>,
    /// The source addresses that the destination can see. Empty if none arrives, or Postern cannot tell.
    pub seen_as: Vec<IpAddr>,
    pub reason: String,
    /// What `--live` found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live: Option<Traced>,
    /// One of the destinations, if they are outside.
    #[serde(skip)]
    pub example: Option<(Protocol, SocketAddr)>,
    /// Whether it reaches a replica, and is dropped there.
    #[serde(skip)]
    pub is_denied: bool,
}

/// What `ovn-trace` did with one packet of a path.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Traced {
    pub protocol: Protocol,
    pub to: SocketAddr,
    /// The switch port that got it. None if it was dropped.
    pub output: Option<String>,
    pub confirms: bool,
}

/// Addresses for documentation are the least likely to have a rule of their own.
fn example(Region { addresses: destinations, ports, .. }: &Region) -> Option<(Protocol, SocketAddr)> {
    let usual = [IpAddr::from([203, 0, 113, 1]), IpAddr::from([0x2001, 0xdb8, 0xffff, 0, 0, 0, 0, 1])];
    let hosts = destinations.networks().iter().filter_map(|network| network.hosts().next());
    let address =
        usual.into_iter().find(|it| destinations.contains(*it)).or_else(|| hosts.min_by_key(IpAddr::is_multicast))?;
    let lasts = ports.ranges().map(|range| (range.protocol, range.last)).filter(|(_, port)| *port != 0);
    let (protocol, port) = [(Protocol::Tcp, 443)].into_iter().chain(lasts).find(|it| ports.contains(it.0, it.1))?;
    Some((protocol, SocketAddr::new(address, port)))
}

impl Path {
    pub fn plain(from: IpAddr, to: String, exit: Exit, seen_as: Vec<IpAddr>, reason: String) -> Self {
        Self {
            from,
            to,
            exit,
            source: None,
            gateway: None,
            replicas: Vec::new(),
            seen_as,
            reason,
            live: None,
            example: None,
            is_denied: false,
        }
    }

    fn steps(&self) -> Vec<(&'static str, String)> {
        let mut steps = Vec::new();
        steps.extend(self.source.clone().map(|source| ("source", source)));
        steps.extend(self.gateway.clone().map(|gateway| ("gateway", gateway)));
        steps.extend(self.replicas.iter().map(|it| ("replica", format!("{} on node {}", it.pod, it.node))));
        let label = match self.exit {
            Exit::Gateway => "",
            Exit::Dropped => "dropped",
            Exit::Normal => "exit",
            Exit::Cluster => "inside",
            Exit::Shadowed => "taken",
        };
        steps.push((label, self.reason.clone()));
        let any = if self.seen_as.len() > 1 { "one of " } else { "" };
        steps.extend((!self.seen_as.is_empty()).then(|| ("seen as", format!("{any}{}", some_of(&self.seen_as)))));
        steps.extend(self.live.as_ref().map(|Traced { protocol, to, output, confirms }| {
            let fate = output.as_ref().map_or("is dropped".into(), |port| format!("reaches port {port}"));
            (
                "live",
                format!(
                    "{}: in OVN a {} packet to {to} {fate}",
                    if *confirms { "confirmed" } else { "NOT confirmed" },
                    protocol.label().to_uppercase()
                ),
            )
        }));
        steps
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(why) = &self.held {
            writeln!(f, "{} is held until it is routed: {why}", self.pod)?;
        }
        for (index, path) in self.paths.iter().enumerate() {
            let gap = if index == 0 && self.held.is_none() { "" } else { "\n" };
            writeln!(f, "{gap}{} ({} on node {}) to {}", self.pod, path.from, self.node, path.to)?;
            let steps = path.steps();
            for (index, (label, text)) in steps.iter().enumerate() {
                let branch = match *label {
                    "" => "│ ",
                    _ if index + 1 == steps.len() => "└─",
                    _ => "├─",
                };
                writeln!(f, "  {branch} {label:8} {text}")?;
            }
        }
        let taken = self.paths.iter().any(|path| path.gateway.is_some());
        let unmatched = if taken { &[][..] } else { &self.not_matching };
        for (title, reasons) in [("Gateways that lost", &self.lost[..]), ("Gateways that do not select it", unmatched)]
        {
            if !reasons.is_empty() {
                writeln!(f, "\n{title}:")?;
            }
            reasons.iter().take(NAMED).try_for_each(|it| writeln!(f, "  {}: {}", it.gateway, it.reason))?;
            if reasons.len() > NAMED {
                writeln!(f, "  and {} more, which -o yaml lists", reasons.len() - NAMED)?;
            }
        }
        for Shadow { by, .. } in self.shadows.iter().filter(|shadow| !shadow.certain) {
            writeln!(f, "warning: {by} can outrank Postern's, and may match this traffic")?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))
    }
}
