//! What `explain` says, as data and as a drawing.

use std::{fmt, net::IpAddr};

use serde::Serialize;

use super::foreign::Shadow;
use crate::{cli::output::some_of, egress::explain::Carrier};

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
}

impl Path {
    pub fn plain(from: IpAddr, to: String, exit: Exit, seen_as: Vec<IpAddr>, reason: String) -> Self {
        Self { from, to, exit, source: None, gateway: None, replicas: Vec::new(), seen_as, reason }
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
