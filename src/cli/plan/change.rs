//! The difference between what is there and what would be.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use json_patch::PatchOperation;
use serde::Serialize;
use serde_json::Value;

use crate::ovn::{Action, Rows};

/// Lines of one change that are shown as text.
const SHOWN: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Create,
    Update,
    Delete,
}

#[derive(Serialize)]
pub struct Change {
    pub action: Verb,
    /// A Kubernetes kind or an OVN table, and a name.
    pub object: String,
    pub details: Vec<String>,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = match self.action {
            Verb::Create => '+',
            Verb::Update => '~',
            Verb::Delete => '-',
        };
        writeln!(f, "  {sign} {}", self.object)?;
        self.details.iter().take(SHOWN).try_for_each(|detail| writeln!(f, "      {detail}"))?;
        match self.details.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => writeln!(f, "      and {more} more"),
        }
    }
}

/// Each row's title and lines.
fn lines(rows: &Rows) -> Vec<(String, Vec<String>)> {
    let rows = rows.clone().normalized();
    let sets = rows
        .address_sets
        .iter()
        .map(|(name, networks)| (format!("Address_Set {name}"), networks.iter().map(ToString::to_string).collect()));
    let groups =
        rows.port_groups.iter().map(|(name, ports)| (format!("Port_Group {name}"), ports.iter().cloned().collect()));
    let sessions = rows.bfd.iter().map(|bfd| {
        let timers = format!("min_rx {}, min_tx {}, detect_mult {}", bfd.min_rx, bfd.min_tx, bfd.detect_mult);
        (format!("BFD {} to {}", bfd.logical_port, bfd.dst_ip), vec![timers])
    });
    let policies = rows.policies.iter().map(|policy| {
        let action = match &policy.action {
            Action::Drop => "drop".into(),
            Action::Reroute { next_hops, bfd } => {
                let hops: Vec<String> = next_hops.iter().map(ToString::to_string).collect();
                format!("reroute to {}{}", hops.join(", "), if *bfd { " while BFD is up" } else { "" })
            }
        };
        let title = format!("Logical_Router_Policy {} on {}", policy.name, rows.router);
        (
            title,
            vec![
                format!("priority {}: {action}", policy.priority),
                format!("match {}", brief(&policy.expression.to_string())),
            ],
        )
    });
    let acls = rows.acls.iter().map(|acl| {
        let (direction, verdict) = (acl.direction.as_str(), acl.verdict.as_str());
        let action = format!("{direction}, priority {}: {verdict}", acl.priority);
        (format!("ACL {}", acl.name), vec![action, format!("match {}", acl.expression)])
    });
    let marks = rows.marks.iter().map(|mark| {
        let switches = mark.switches.iter().map(|switch| format!("on {switch}"));
        let rule = format!("mark {} if {}", mark.value, mark.expression);
        (format!("QoS {}", mark.name), [rule].into_iter().chain(switches).collect())
    });
    sets.chain(groups).chain(sessions).chain(policies).chain(acls).chain(marks).collect()
}

/// Shortens the list of a replica's buckets, which has up to 256 numbers.
fn brief(expression: &str) -> String {
    let parts = expression.split_once("[0..7] == {").and_then(|(head, rest)| Some((head, rest.split_once('}')?)));
    parts.map_or(expression.into(), |(head, (buckets, tail))| {
        format!("{head}[0..7] == {{{} of 256 values}}{tail}", buckets.split(',').count())
    })
}

pub fn of_rows(old: &Rows, new: &Rows) -> Vec<Change> {
    of_lines(lines(old), lines(new))
}

/// The difference between two lists of rows, each with its title and lines.
pub fn of_lines(old: Vec<(String, Vec<String>)>, new: Vec<(String, Vec<String>)>) -> Vec<Change> {
    let mut old = BTreeMap::from_iter(old);
    let mut changes = Vec::new();
    for (object, wanted) in new {
        let Some(present) = old.remove(&object) else {
            // Every gateway has the same ones, and `-o yaml` shows them whole.
            let is_routine = object.starts_with("ACL ") || object.starts_with("QoS ");
            let details = if is_routine { Vec::new() } else { pack(&object, wanted) };
            changes.push(Change { action: Verb::Create, object, details });
            continue;
        };
        let (present, wanted) = (BTreeSet::from_iter(present), BTreeSet::from_iter(wanted));
        let side =
            |sign: char, lines: Vec<String>| pack(&object, lines).into_iter().map(move |line| format!("{sign} {line}"));
        let gone = side('-', present.difference(&wanted).cloned().collect());
        let details: Vec<String> = side('+', wanted.difference(&present).cloned().collect()).chain(gone).collect();
        changes.extend((!details.is_empty()).then_some(Change { action: Verb::Update, object, details }));
    }
    changes.extend(old.into_keys().map(|object| Change { action: Verb::Delete, object, details: Vec::new() }));
    changes
}

/// Puts several networks on a line.
fn pack(object: &str, lines: Vec<String>) -> Vec<String> {
    if object.starts_with("Address_Set") { lines.chunks(6).map(|some| some.join(", ")).collect() } else { lines }
}

pub fn title(object: &Value) -> String {
    format!("{} {}", object["kind"].as_str().unwrap_or_default(), crate::input::key(object))
}

/// A new object, with what matters most if it is a Deployment.
pub fn creation(object: &Value) -> Change {
    let template = &object["spec"]["template"];
    let image = template["spec"]["containers"][0]["image"].as_str();
    let summary = image.map(|image| format!("replicas: {}, image: {image}", object["spec"]["replicas"]));
    let annotations = template["metadata"]["annotations"].as_object().into_iter().flatten();
    let annotations = annotations.map(|(name, value)| format!("{name}: {}", value.as_str().unwrap_or_default()));
    Change { action: Verb::Create, object: title(object), details: summary.into_iter().chain(annotations).collect() }
}

/// The fields of the spec that differ, if any does.
pub fn of_specs(old: &Value, new: &Value) -> Option<Change> {
    let line = |operation: &PatchOperation| {
        let path = operation.path();
        let field: String = path.tokens().flat_map(|token| [".".into(), token.decoded().into_owned()]).collect();
        let side = |object: &Value| object["spec"].pointer(path.as_str()).map_or("none".into(), Value::to_string);
        format!("spec{field}: {} -> {}", side(old), side(new))
    };
    let mut details: Vec<String> = json_patch::diff(&old["spec"], &new["spec"]).iter().map(line).collect();
    if old["spec"]["template"] != new["spec"]["template"] {
        let outage =
            "its only pod is replaced, so its traffic stops until the new one serves, and open connections break";
        let is_alone = old["spec"]["replicas"] == 1 && new["spec"]["replicas"] == 1;
        details.insert(0, if is_alone { outage } else { "its pods are replaced, one at a time" }.into());
    }
    (!details.is_empty()).then(|| Change { action: Verb::Update, object: title(new), details })
}
