//! A change for each module that is new in every round, and its effect in the module's backend.

use anyhow::{Result, ensure};
use lab::{Json, Kind, Lab, Scope, eventually, openstack::Router};
use serde_json::{Value, json};

pub const NETWORK: Kind = Kind("k8s.plugin.opnfv.org/v1alpha1", "networks");
pub const ANTREA_GATEWAY: Kind = Kind("multicluster.crd.antrea.io/v1alpha1", "gateways");
pub const EXPORT: Kind = Kind("networking.kubeslice.io/v1beta1", "serviceexports");
const SLICE: Kind = Kind("networking.kubeslice.io/v1beta1", "slices");
pub const HUB_EXPORT: Kind = Kind("controller.kubeslice.io/v1alpha1", "serviceexportconfigs");
const SLICES: &str = "kubeslice-system";
const FACING_NODE: &str = "node1";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Module {
    Egress,
    CloudRoutes,
    Networks,
    GatewayNode,
    Exports,
}

pub const ALL: [Module; 5] =
    [Module::CloudRoutes, Module::Egress, Module::Networks, Module::GatewayNode, Module::Exports];

pub struct Probes {
    lab: Lab,
    router: Router,
    round: u8,
    /// Its name is also that of the Slice, and the label of the made-up Nodes.
    scope: Scope,
}

impl Probes {
    pub fn new(lab: &Lab) -> Result<Self> {
        [Kind::GATEWAY, NETWORK, ANTREA_GATEWAY, EXPORT].into_iter().try_for_each(|kind| lab.require_none(kind))?;
        let this = Self { lab: lab.clone(), router: lab.cloud_router()?, round: 1, scope: lab.scope("modules")? };
        let name = &this.scope.name;
        lab.api().create(
            SLICE,
            SLICES,
            &json!({"apiVersion": SLICE.0, "kind": "Slice", "metadata": {"name": name}}),
        )?;
        let config = json!({"sliceId": name, "sliceDisplayName": name, "sliceType": "Application"});
        lab.api().patch_status(
            SLICE,
            SLICES,
            name,
            &json!({"applicationNamespaces": [name], "sliceConfig": config}),
        )?;
        Ok(this)
    }

    pub fn next_round(&mut self) {
        self.round += 1;
    }

    fn name(&self) -> String {
        format!("round-{}", self.round)
    }

    /// The range or address that the module is asked for in this round.
    fn mark(&self, module: Module) -> String {
        let round = self.round;
        match module {
            Module::Egress => format!("10.255.{round}.0/24"),
            Module::CloudRoutes => format!("10.244.{}.0/24", 200 + round),
            Module::Networks => format!("172.30.{round}.0/24"),
            Module::GatewayNode => format!("203.0.113.{}", 100 + round),
            Module::Exports => format!("round-{round}.example"),
        }
    }

    /// Tries again, because the API server takes a moment to serve a new CRD and to find new pods.
    pub fn ask(&self, modules: &[Module]) -> Result<()> {
        modules.iter().try_for_each(|module| eventually(&format!("{module:?} is asked"), || self.change(*module)))
    }

    pub fn until_done(&self, modules: &[Module]) -> Result<()> {
        modules.iter().try_for_each(|module| eventually(&format!("{module:?} has acted"), || self.is_done(*module)))
    }

    fn change(&self, module: Module) -> Result<()> {
        let (api, name, mark) = (self.lab.api(), self.name(), self.mark(module));
        let create = |resource: Kind, kind: &str, spec: Value| {
            let object = json!({"apiVersion": resource.0, "kind": kind, "metadata": {"name": name}, "spec": spec});
            api.create(resource, &self.scope.name, &object).map(drop)
        };
        match module {
            Module::Egress => create(
                Kind::GATEWAY,
                "VpcEgressGateway",
                json!({
                    "replicas": 0, "whenUnavailable": "DropFromCreation",
                    "external": {"subnet": "external"}, "sources": [{"cidrs": [mark]}],
                }),
            ),
            // A Node keeps its pod CIDR for good, so the lab's own get none.
            Module::CloudRoutes => {
                self.remove_nodes()?;
                let node = json!({
                    "metadata": {"name": name, "labels": {&self.scope.name: ""}},
                    "spec": {"podCIDRs": [mark], "unschedulable": true},
                    "status": {"addresses": [{"type": "InternalIP", "address": Router::SPARE_PORT}]},
                });
                api.create(Kind::NODE, "", &node).map(drop)
            }
            Module::Networks => create(
                NETWORK,
                "Network",
                json!({"cniType": "ovn4nfv", "ipv4Subnets": [{"name": "main", "subnet": mark}]}),
            ),
            Module::GatewayNode => self.face_outward(Some(&mark)),
            Module::Exports => create(
                EXPORT,
                "ServiceExport",
                json!({
                    "slice": self.scope.name, "selector": {"matchLabels": {"app": name}},
                    "ports": [{"containerPort": 80}], "aliases": [mark],
                }),
            ),
        }
    }

    pub fn is_done(&self, module: Module) -> Result<()> {
        let (lab, name) = (&self.lab, self.name());
        let backend = match module {
            Module::Egress => json!(self.scope.existing_gateway(&name).rows("Address_Set")?),
            Module::CloudRoutes => json!(self.router.routes()?),
            Module::Networks => json!(lab.rows("Logical_Switch")?.iter().find(|row| row["name"] == name)),
            Module::GatewayNode => lab.api().get(ANTREA_GATEWAY, "kube-system", FACING_NODE)?["gatewayIP"].take(),
            Module::Exports => {
                lab.api().get(HUB_EXPORT, "kubeslice-lab", &format!("{name}-{}-lab", self.scope.name))?["spec"].take()
            }
        };
        ensure!(backend.to_string().contains(&self.mark(module)), "{} is not in {backend}", self.mark(module));
        Ok(())
    }

    fn face_outward(&self, address: Option<&str>) -> Result<()> {
        let annotations = json!({
            "multicluster.antrea.io/gateway": address.map(|_| "true"), "multicluster.antrea.io/gateway-ip": address,
        });
        self.lab.api().patch(Kind::NODE, "", FACING_NODE, &json!({"metadata": {"annotations": annotations}})).map(drop)
    }

    fn remove_nodes(&self) -> Result<()> {
        let nodes = self.lab.api().list(Kind::NODE, "", &self.scope.name)?;
        nodes.iter().try_for_each(|node| self.lab.api().delete(Kind::NODE, "", node.name()))
    }

    /// Must finish while the modules are still on, because only they remove their finalizers.
    fn remove(&self) -> Result<()> {
        let (api, namespace) = (self.lab.api(), &self.scope.name);
        self.remove_nodes()?;
        self.face_outward(None)?;
        api.delete(SLICE, SLICES, namespace)?;
        eventually("the Networks and exports are gone", || {
            let mut left = 0;
            for kind in [NETWORK, EXPORT] {
                let objects = api.list(kind, namespace, "")?;
                objects.iter().try_for_each(|object| api.delete(kind, namespace, object.name()))?;
                left += objects.len();
            }
            ensure!(left == 0, "{left} are left");
            Ok(())
        })?;
        self.lab.require_none(ANTREA_GATEWAY)
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        if let Err(error) = self.remove() {
            eprintln!("cannot clean up {}: {error:#}", self.scope.name);
        }
    }
}
