//! The CNI plugin: kube-ovn's for the pod network, and Multus's for attachments.

use std::net::IpAddr;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::runtime::wait::await_condition;
use serde_json::{Value, json};

use super::{KUBECONFIG, OVN, addresses, attachments, key, list};
use crate::api::{Api, Json, Kind};
use crate::net::Net;
use crate::process::Run;
use crate::wiring::POD_MTU;

const VERSION: &str = "1.0.0";

pub fn run() -> Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let result = match env::var("CNI_COMMAND")?.as_str() {
        "ADD" => Sandbox::from_environment()?.add().map(|result| println!("{result}")),
        "DEL" => Sandbox::from_environment()?.delete(),
        _ => {
            println!("{}", json!({"cniVersion": VERSION, "supportedVersions": [VERSION]}));
            Ok(())
        }
    };
    result.inspect_err(|error| println!("{}", json!({"cniVersion": VERSION, "code": 11, "msg": format!("{error:#}")})))
}

fn run_words(program: &str, words: &str) -> Result<String> {
    Command::new(program).args(words.split_whitespace()).run().with_context(|| format!("{program} {words}"))
}

/// One interface, as kube-ovn's annotations describe it.
struct Interface {
    name: String,
    provider: String,
    mac: String,
    /// Each family's address, with its prefix length, and gateway.
    addresses: Vec<(IpNet, IpAddr)>,
    routes: Vec<Value>,
}

impl Interface {
    fn read(pod: &Value, provider: &str, name: String) -> Result<Self> {
        let get = |name: &str| pod.annotation(&key(provider, name));
        ensure!(get("routed") == "true", "kube-ovn has allocated no address from the provider {provider}");
        let families = addresses(get("ip_address"))?.into_iter().zip(list(get("cidr"))).zip(addresses(get("gateway"))?);
        let addresses =
            families.map(|((ip, cidr), gateway)| Ok((IpNet::new(ip, cidr.parse::<IpNet>()?.prefix_len())?, gateway)));
        let routes = if get("routes").is_empty() { Vec::new() } else { serde_json::from_str(get("routes"))? };
        let addresses = addresses.collect::<Result<_>>()?;
        Ok(Self { name, provider: provider.into(), mac: get("mac_address").into(), addresses, routes })
    }

    /// Runs in the pod's network.
    fn configure(&self) -> Result<()> {
        let Self { name, .. } = self;
        let mut lines = vec![format!("link set {name} up")];
        for (address, gateway) in &self.addresses {
            lines.push(format!("address add {address} dev {name}"));
            if self.provider == OVN {
                lines.push(format!("route add default via {gateway} dev {name}"));
            }
        }
        for route in &self.routes {
            let destination: IpNet = route["dst"].text().parse().with_context(|| format!("bad route {route}"))?;
            let via = route["gw"].text().parse::<IpAddr>().map(|gateway| format!("via {gateway}")).unwrap_or_default();
            // An attachment's route never displaces one of the pod network.
            let metric = if self.provider == OVN { "" } else { "metric 2048" };
            lines.push(format!("route replace {destination} {via} dev {name} {metric}"));
        }
        Command::new("ip").args(["-batch", "-"]).feed(&(lines.join("\n") + "\n")).map(drop)
    }

    fn status(&self, network: &str) -> Value {
        let ips: Vec<IpAddr> = self.addresses.iter().map(|(address, _)| address.addr()).collect();
        json!({"name": network, "interface": self.name, "ips": ips, "mac": self.mac, "default": self.provider == OVN})
    }
}

struct Sandbox {
    /// The start of the names of its interfaces on the node.
    id: String,
    netns: String,
    namespace: String,
    name: String,
    uid: String,
}

impl Sandbox {
    fn from_environment() -> Result<Self> {
        let arguments = env::var("CNI_ARGS")?;
        let argument =
            |name: &str| arguments.split(';').find_map(|pair| pair.strip_prefix(name)).unwrap_or_default().to_owned();
        Ok(Self {
            id: format!("{:.12}", env::var("CNI_CONTAINERID")?),
            netns: env::var("CNI_NETNS").unwrap_or_default(),
            namespace: argument("K8S_POD_NAMESPACE="),
            name: argument("K8S_POD_NAME="),
            uid: argument("K8S_POD_UID="),
        })
    }

    fn add(&self) -> Result<Value> {
        let api = Api::connect(KUBECONFIG.as_ref())?;
        let pod = self.routed(&api)?;
        let primary = Interface::read(&pod, OVN, "eth0".into())?;
        let net = Net::open(self.netns.as_ref())?;
        net.enter(|| {
            for setting in ["ipv6/conf/all/accept_dad", "ipv6/conf/default/accept_dad", "ipv4/ip_forward"] {
                fs::write(format!("/proc/sys/net/{setting}"), "0")?;
            }
            Ok(())
        })?;
        let holder = pod["metadata"]["annotations"][key(OVN, "virtualmachine")].as_str().unwrap_or(&self.name);
        let port = format!("{holder}.{}", self.namespace);
        self.plug(&net, &primary, 0, &port)?;
        let subnet = api.get(Kind::SUBNET, "", pod.annotation(&key(OVN, "logical_switch")))?;
        for (address, _) in &primary.addresses {
            let set = if address.addr().is_ipv4() { "translated4" } else { "translated6" };
            let element = format!("element inet lab {set} {{ {} }}", address.addr());
            // An earlier pod may have left the address in the set.
            let removal =
                if subnet["spec"]["natOutgoing"] == true { String::new() } else { format!("; delete {element}") };
            run_words("nft", &format!("add {element}{removal}"))?;
        }
        let mut statuses = vec![primary.status("kube-ovn")];
        for ((namespace, name), index) in attachments(&pod).into_iter().zip(1..) {
            let attachment = api.get(Kind::ATTACHMENT, &namespace, &name)?;
            let config: Value =
                serde_json::from_str(attachment["spec"]["config"].text()).context("bad attachment config")?;
            let read = |provider: &str| Interface::read(&pod, provider, format!("net{index}"));
            let interface = match config["type"].text() {
                "kube-ovn" => {
                    let interface = read(&format!("{name}.{namespace}.{OVN}"))?;
                    self.plug(&net, &interface, index, &format!("{port}.{}", interface.provider))?;
                    interface
                }
                "macvlan" => {
                    let interface = read(&format!("{name}.{namespace}"))?;
                    let link = format!("link add net{index} link {}", config["master"].text());
                    run_words("ip", &format!("{link} netns {} type macvlan mode bridge", self.netns))?;
                    net.enter(|| interface.configure())?;
                    interface
                }
                other => {
                    bail!("the lab attaches macvlan and kube-ovn networks, and {namespace}/{name} is of type {other:?}")
                }
            };
            statuses.push(interface.status(&format!("{namespace}/{name}")));
        }
        fs::write(format!("/run/lab/{}.netns", self.uid), &self.netns)?;
        let annotations = json!({"k8s.v1.cni.cncf.io/network-status": json!(statuses).to_string()});
        api.patch(
            Kind::POD,
            &self.namespace,
            &self.name,
            &json!({"metadata": {"uid": self.uid, "annotations": annotations}}),
        )?;

        let ips = primary
            .addresses
            .iter()
            .map(|(address, gateway)| json!({"address": address, "gateway": gateway, "interface": 0}));
        let interfaces = json!([{"name": primary.name, "mac": primary.mac, "sandbox": self.netns}]);
        Ok(json!({"cniVersion": VERSION, "interfaces": interfaces, "ips": ips.collect::<Vec<_>>()}))
    }

    /// The pod, once kube-ovn has served it or the wait is over.
    fn routed(&self, api: &Api) -> Result<Value> {
        let (namespace, name) = (self.namespace.clone(), self.name.clone());
        api.run(|client| async move {
            let routed = |pod: Option<&Pod>| pod.is_none_or(|pod| pod.annotations().contains_key(&key(OVN, "routed")));
            let wait = await_condition(kube::Api::namespaced(client, &namespace), &name, routed);
            tokio::time::timeout(Duration::from_secs(20), wait).await.ok();
            Ok(())
        })?;
        api.get(Kind::POD, &self.namespace, &self.name)
    }

    /// Connects an interface to its switch port, and waits until OVN has installed the flows.
    fn plug(&self, net: &Net, interface: &Interface, index: u8, port: &str) -> Result<()> {
        let (outer, Interface { name, mac, .. }) = (format!("{}_{index}", self.id), interface);
        let peer = format!("{name} address {mac} mtu {POD_MTU} netns {}", self.netns);
        run_words("ip", &format!("link add {outer} mtu {POD_MTU} up type veth peer name {peer}"))?;
        fs::write(format!("/proc/sys/net/ipv6/conf/{outer}/disable_ipv6"), "1")?;
        // The userspace datapath forwards frames as they are, so their checksums must be finished.
        net.enter(|| run_words("ethtool", &format!("-K {name} tx off")).and_then(|_| interface.configure()))?;
        let ids = format!("external_ids:iface-id={port} external_ids:sandbox={}", self.id);
        run_words(
            "ovs-vsctl",
            &format!("--timeout=30 --no-wait add-port br-int {outer} -- set interface {outer} {ids}"),
        )?;
        run_words("ovs-vsctl", &format!("--timeout=30 wait-until interface {outer} external_ids:ovn-installed=true"))
            .map(drop)
    }

    fn delete(&self) -> Result<()> {
        let find = format!("--timeout=30 --bare --columns=name find interface external_ids:sandbox={}", self.id);
        for outer in run_words("ovs-vsctl", &find)?.split_whitespace() {
            run_words("ovs-vsctl", &format!("--timeout=30 --no-wait --if-exists del-port {outer}"))?;
        }
        // A test's socket can keep the namespace alive, and its interfaces would go on answering for their addresses.
        if let Ok(net) = Net::open(self.netns.as_ref()) {
            let links = net.enter(|| run_words("ip", "-json link")).unwrap_or_default();
            for link in serde_json::from_str::<Vec<Value>>(&links)
                .unwrap_or_default()
                .iter()
                .filter(|link| link["ifname"] != "lo")
            {
                net.enter(|| run_words("ip", &format!("link delete {}", link["ifname"].text()))).ok();
            }
        }
        Ok(())
    }
}
