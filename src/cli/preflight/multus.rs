//! Whether Multus lets tenants' pods attach the networks that gateways leave by.

use std::collections::BTreeSet;

use kube::Client;
use serde_json::Value;

use crate::{
    api::{
        Key, Kind, View,
        views::{Provider, Subnet},
    },
    cli::live::{self, Listed, or_nothing},
};

const DAEMON_SET: Kind = Kind { group: "apps", version: "v1", name: "DaemonSet", plural: "daemonsets" };
const CONFIG_MAP: Kind = Kind { group: "", version: "v1", name: "ConfigMap", plural: "configmaps" };

const RISK: &str = "A pod there with NET_RAW can forge a gateway's address on the wire.";
const ISOLATE: &str = "turn on Multus's namespace isolation (--namespace-isolation=true, or namespaceIsolation in \
                       multus-daemon-config), and keep the attachments in Postern's namespace, which must not be \
                       global";
const DROP_NET_RAW: &str = "enforce the Pod Security level restricted on tenants' namespaces, which drops NET_RAW";

/// Multus's namespace isolation, under which a pod may list only attachments of its own namespace and of global ones.
#[derive(Debug, PartialEq, Eq)]
enum Isolation {
    Unknown,
    Off,
    On { global: BTreeSet<String> },
}

pub async fn notes(client: &Client) -> Listed<Vec<String>> {
    let daemon_sets = or_nothing(live::list(client, DAEMON_SET, None, None).await)?;
    let config_map = or_nothing(live::named(client, CONFIG_MAP, "multus-daemon-config").await)?;
    let subnets = or_nothing(live::list(client, Subnet::KIND, None, None).await)?;
    let providers = subnets.iter().filter_map(|subnet| Provider::parse(subnet["spec"]["provider"].as_str()?));
    let attachments: BTreeSet<Key> = providers.map(|provider| provider.attachment).collect();
    let lacks_network = (attachments.is_empty() && !subnets.is_empty())
        .then(|| "no Subnet is on a Multus attachment, and a gateway needs one: see examples/network.yaml".to_owned());
    Ok(lacks_network
        .into_iter()
        .chain([advice(&Isolation::read(&daemon_sets, config_map.as_ref()), &attachments)])
        .collect())
}

impl Isolation {
    /// Multus's thin plugin takes flags, and its thick one a file from the `ConfigMap`.
    fn read(daemon_sets: &[Value], config_map: Option<&Value>) -> Self {
        let is_multus = |it: &&Value| it["metadata"]["name"].as_str().is_some_and(|name| name.contains("multus"));
        let pods: Vec<_> = daemon_sets.iter().filter(is_multus).map(|it| &it["spec"]["template"]["spec"]).collect();
        let containers = pods.iter().flat_map(|pod| items(pod, ["initContainers", "containers"]));
        let arguments = containers.flat_map(|container| items(container, ["command", "args"]));
        // An argument may be a whole script.
        let words: Vec<&str> = arguments.filter_map(Value::as_str).flat_map(str::split_whitespace).collect();
        let flag = |name: &str| {
            words.iter().rev().find_map(|word| match word.strip_prefix(name)? {
                "" => Some("true"),
                rest => rest.strip_prefix('='),
            })
        };
        let file = config_map.and_then(|map| map["data"]["daemon-config.json"].as_str()?.parse::<Value>().ok());
        let has_file =
            |pod: &&Value| items(pod, ["volumes"]).any(|it| it["configMap"]["name"] == "multus-daemon-config");
        match (flag("--namespace-isolation"), file) {
            (Some("true"), _) => Self::on(flag("--global-namespaces")),
            (_, Some(file)) if file["namespaceIsolation"] == true => Self::on(file["globalNamespaces"].as_str()),
            (None, None) if pods.is_empty() || pods.iter().any(has_file) => Self::Unknown,
            _ => Self::Off,
        }
    }

    fn on(global: Option<&str>) -> Self {
        let global = global.filter(|list| !list.is_empty()).unwrap_or("default");
        Self::On { global: global.split(',').map(|name| name.trim().to_owned()).collect() }
    }
}

fn items<'a, const N: usize>(object: &'a Value, lists: [&'static str; N]) -> impl Iterator<Item = &'a Value> {
    lists.into_iter().filter_map(|list| object[list].as_array()).flatten()
}

/// `attachments` are those that a Subnet names as its provider, and so can be a gateway's external network.
fn advice(isolation: &Isolation, attachments: &BTreeSet<Key>) -> String {
    let listed = |keys: Vec<&Key>| keys.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    let all = if attachments.is_empty() { "an external network".into() } else { listed(attachments.iter().collect()) };
    let (finding, fix) = match isolation {
        Isolation::Unknown => (
            format!("Multus's settings were not found or may not be read, so tenants may be able to attach {all}"),
            ISOLATE,
        ),
        Isolation::Off => (format!("Multus does not isolate namespaces, so any pod can attach {all}"), ISOLATE),
        Isolation::On { global } => {
            let open: Vec<_> = attachments.iter().filter(|key| global.contains(&key.namespace)).collect();
            if open.is_empty() {
                return format!(
                    "Multus isolates namespaces, so {all} must be in Postern's namespace, where gateway pods \
                     run.\n  Isolation does not cover the annotation v1.multus-cni.io/default-network, or attachments \
                     that tenants create.\n  {RISK} To rule that out, {DROP_NET_RAW}."
                );
            }
            (
                format!("Multus isolates namespaces, but any pod can attach {} from a global one", listed(open)),
                "move the attachments to Postern's namespace, which must not be global",
            )
        }
    };
    format!("{finding}.\n  {RISK}\n  To stop that, {DROP_NET_RAW},\n  or {fix}.")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn daemon_set(name: &str, pod: &Value) -> Value {
        json!({"metadata": {"name": name}, "spec": {"template": {"spec": pod}}})
    }

    #[test]
    fn isolation_is_read_from_the_flags_of_multus_alone() {
        let read =
            |name, args: &[&str]| Isolation::read(&[daemon_set(name, &json!({"containers": [{"args": args}]}))], None);
        assert_eq!(read("kube-multus-ds", &["--multus-conf-file=auto"]), Isolation::Off);
        assert_eq!(read("kube-multus-ds", &["--namespace-isolation=false"]), Isolation::Off);
        assert_eq!(read("kube-multus-ds", &["--namespace-isolation"]), Isolation::on(Some("default")));
        let script = "exec /entrypoint.sh --namespace-isolation=true --global-namespaces=a,b";
        assert_eq!(read("multus", &[script]), Isolation::On { global: ["a".into(), "b".into()].into() });
        assert_eq!(read("other", &["--namespace-isolation"]), Isolation::Unknown);
    }

    #[test]
    fn isolation_is_read_from_the_config_map_and_is_unknown_without_it() {
        let thick =
            [daemon_set("kube-multus-ds", &json!({"volumes": [{"configMap": {"name": "multus-daemon-config"}}]}))];
        let read =
            |file: Value| Isolation::read(&thick, Some(&json!({"data": {"daemon-config.json": file.to_string()}})));
        assert_eq!(read(json!({"logLevel": "verbose"})), Isolation::Off);
        assert_eq!(read(json!({"namespaceIsolation": true, "globalNamespaces": "a"})), Isolation::on(Some("a")));
        assert_eq!(Isolation::read(&thick, None), Isolation::Unknown);
    }

    #[test]
    fn the_advice_names_the_attachments_that_are_open() {
        let attachments = [Key::new("default", "a"), Key::new("net", "b")].into();
        for (isolation, expected) in [
            (Isolation::Unknown, "tenants may be able to attach default/a, net/b."),
            (Isolation::Off, "any pod can attach default/a, net/b."),
            (Isolation::on(None), "any pod can attach default/a from a global one"),
            (Isolation::on(Some("other")), "default/a, net/b must be in Postern's namespace"),
        ] {
            let said = advice(&isolation, &attachments);
            assert!(said.contains(expected) && said.contains("NET_RAW can forge"), "{said}");
        }
    }
}
