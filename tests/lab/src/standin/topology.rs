//! Vpcs and Subnets: which are valid, and what kube-ovn writes back to them.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{OVN, addresses, joined, list, selects};
use crate::addresses::DEFAULT_VPC;
use crate::api::Json;

#[derive(Clone, Debug)]
pub struct Subnet {
    pub name: String,
    /// `None` when the subnet only hands out addresses for an attachment.
    pub vpc: Option<String>,
    pub provider: String,
    /// Each family's network and gateway.
    pub blocks: Vec<(IpNet, IpAddr)>,
    pub spec: Value,
}

impl Subnet {
    fn parse(object: &Value) -> Result<Self> {
        let spec = &object["spec"];
        let gateways = addresses(spec["gateway"].text())?;
        let block = |text: &str| {
            let network = text.parse::<IpNet>().with_context(|| format!("{text} is not a CIDR"))?.trunc();
            let stated = gateways.iter().copied().find(|gateway| gateway.is_ipv4() == network.addr().is_ipv4());
            let gateway = stated.or_else(|| network.hosts().find(|host| *host != network.addr()));
            let gateway = gateway.filter(|gateway| network.contains(gateway));
            Ok((network, gateway.with_context(|| format!("the gateway is not in {network}"))?))
        };
        let blocks: Vec<_> = list(spec["cidrBlock"].text()).map(block).collect::<Result<_>>()?;
        ensure!(!blocks.is_empty(), "cidrBlock is empty");
        let stated = |field: &str, default: &str| {
            spec[field].as_str().filter(|text| !text.is_empty()).unwrap_or(default).to_owned()
        };
        let provider = stated("provider", OVN);
        let vpc = (provider.rsplit('.').next() == Some(OVN)).then(|| stated("vpc", DEFAULT_VPC));
        Ok(Self { name: object.name().into(), vpc, provider, blocks, spec: spec.clone() })
    }

    pub fn cidrs(&self) -> String {
        joined(self.blocks.iter().map(|block| block.0), ",")
    }

    pub fn gateways(&self) -> String {
        joined(self.blocks.iter().map(|block| block.1), ",")
    }

    pub fn router_port(&self) -> String {
        format!("{}-{}", self.vpc.as_deref().unwrap_or_default(), self.name)
    }

    pub fn is_load_balanced(&self) -> bool {
        self.name != "join" && self.spec["enableLb"] != false
    }

    /// The last but one address of each block, which is kept for a BFD port.
    pub fn bfd_addresses(&self) -> Vec<IpAddr> {
        let last_but_one = |(network, _): &(IpNet, IpAddr)| match network.broadcast() {
            IpAddr::V4(last) => IpAddr::V4((last.to_bits() - 1).into()),
            IpAddr::V6(last) => IpAddr::V6((last.to_bits() - 1).into()),
        };
        self.blocks.iter().map(last_but_one).collect()
    }

    /// The fields that kube-ovn fills in.
    pub fn defaults(&self) -> Value {
        let protocol = match self.blocks[..] {
            [(IpNet::V4(_), _)] => "IPv4",
            [_] => "IPv6",
            _ => "Dual",
        };
        let mut spec = json!({"gateway": self.gateways(), "provider": self.provider, "protocol": protocol});
        if let Some(vpc) = &self.vpc {
            spec["vpc"] = vpc.as_str().into();
            spec["enableLb"] = self.is_load_balanced().into();
        }
        spec
    }
}

pub struct BfdPort<'a> {
    pub name: String,
    /// The only subnet whose next hops it can gate.
    pub subnet: &'a Subnet,
    pub addresses: Vec<IpAddr>,
    /// Those that `nodeSelector` picks. The first hosts it, or with none, `control`.
    pub nodes: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Topology {
    nodes: Vec<Value>,
    /// Each Vpc's spec.
    pub vpcs: BTreeMap<String, Value>,
    pub subnets: BTreeMap<String, Subnet>,
    /// Why each other Subnet is not valid.
    pub invalid: BTreeMap<String, String>,
}

impl Topology {
    pub fn new(vpcs: &[Value], subnets: &[Value], nodes: &[Value]) -> Self {
        let vpcs = vpcs.iter().map(|vpc| (vpc.name().to_owned(), vpc["spec"].clone())).collect();
        let mut topology = Self { vpcs, nodes: nodes.to_vec(), ..Self::default() };
        // Of two that overlap, the older stays.
        let mut subnets: Vec<&Value> = subnets.iter().collect();
        subnets.sort_by_key(|subnet| subnet["metadata"]["creationTimestamp"].text());
        for object in subnets {
            match topology.validate(object) {
                Ok(subnet) => drop(topology.subnets.insert(object.name().into(), subnet)),
                Err(error) => drop(topology.invalid.insert(object.name().into(), error.to_string())),
            }
        }
        topology
    }

    fn validate(&self, object: &Value) -> Result<Subnet> {
        let subnet = Subnet::parse(object)?;
        let Some(vpc) = &subnet.vpc else { return Ok(subnet) };
        ensure!(self.vpcs.contains_key(vpc), "the Vpc {vpc} does not exist");
        // The two ends of its link to the router would have one name.
        ensure!(*vpc != subnet.name, "a Subnet cannot have the name of its Vpc");
        for other in self.subnets_of(vpc) {
            let overlaps = |a: &IpNet| other.blocks.iter().any(|(b, _)| a.contains(b) || b.contains(a));
            if subnet.blocks.iter().any(|(network, _)| overlaps(network)) {
                bail!("its range overlaps that of {}", other.name);
            }
        }
        Ok(subnet)
    }

    pub fn subnets_of(&self, vpc: &str) -> impl Iterator<Item = &Subnet> {
        self.subnets.values().filter(move |subnet| subnet.vpc.as_deref() == Some(vpc))
    }

    fn default_subnet(&self, vpc: &str) -> Option<&Subnet> {
        let named = self.subnets_of(vpc).find(|subnet| self.vpcs[vpc]["defaultSubnet"] == subnet.name);
        named.or_else(|| self.subnets_of(vpc).find(|subnet| subnet.spec["default"] == true))
    }

    pub fn bfd_port(&self, vpc: &str) -> Option<BfdPort<'_>> {
        let spec = Some(&self.vpcs[vpc]["bfdPort"]).filter(|spec| spec["enabled"] == true)?;
        let subnet = self.default_subnet(vpc).or_else(|| self.subnets_of(vpc).next())?;
        let selector = &spec["nodeSelector"];
        let nodes = self.nodes.iter().filter(|node| !selector.is_null() && selects(selector, node));
        let nodes = nodes.map(|node| node.name().to_owned()).collect();
        Some(BfdPort { name: format!("bfd@{vpc}"), subnet, addresses: subnet.bfd_addresses(), nodes })
    }

    pub fn vpc_status(&self, vpc: &str) -> Value {
        let bfd =
            self.bfd_port(vpc).map(|it| json!({"name": it.name, "ip": joined(it.addresses, ","), "nodes": it.nodes}));
        json!({
            "router": vpc,
            "standby": true,
            "default": vpc == DEFAULT_VPC,
            "defaultLogicalSwitch": self.default_subnet(vpc).map_or("", |subnet| &subnet.name),
            "subnets": self.subnets_of(vpc).map(|subnet| &subnet.name).collect::<Vec<_>>(),
            "bfdPort": bfd,
        })
    }

    pub fn subnet_status(&self, subnet: &str) -> Value {
        let conditions = ["Validated", "Ready"].map(|kind| match self.invalid.get(subnet) {
            None => json!({"type": kind, "status": "True", "reason": "ValidateLogicalSwitchSuccess"}),
            Some(why) => {
                json!({"type": kind, "status": "False", "reason": "ValidateLogicalSwitchFailed", "message": why})
            }
        });
        json!({"conditions": conditions})
    }
}
