//! A project of the lab's cloud, with a plain member and a dual-stack network on a router.

use anyhow::Result;
use serde_json::{Value, json};

use super::{OpenStack, PASSWORD, id};
use crate::api::Json;

pub struct Project {
    cloud: OpenStack,
    /// Also the name of its user, and of the region in which it finds Neutron.
    pub name: String,
    pub id: String,
    pub router: String,
    user: String,
    network: String,
    token: String,
}

impl OpenStack {
    /// The network has 192.0.2.0/24 and `2001:db8::/64`, like that of the lab's nodes. `neutron` is the address for
    /// the catalog, so that a test can stand between a client and Neutron.
    pub fn project(&self, name: &str, neutron: &str) -> Result<Project> {
        let create = |kind: &str, object: Value| self.identity(&format!("POST /v3/{kind}s"), json!({kind: object}));
        create("region", json!({"id": name}))?;
        let service = id(&create("service", json!({"type": "network"}))?["service"]);
        create("endpoint", json!({"service_id": service, "interface": "internal", "region_id": name, "url": neutron}))?;
        let project = id(&create("project", json!({"name": name, "domain_id": "default"}))?["project"]);
        let user = id(&create("user", json!({"name": name, "domain_id": "default", "password": PASSWORD}))?["user"]);
        let role = id(&self.identity("GET /v3/roles?name=member", Value::Null)?["roles"][0]);
        self.identity(&format!("PUT /v3/projects/{project}/users/{user}/roles/{role}"), Value::Null)?;

        let token = super::log_in(self.keystone, name)?;
        let (router, network) = (String::new(), String::new());
        let mut this = Project { cloud: self.clone(), name: name.into(), id: project, router, user, network, token };
        this.network = id(&this.call("POST networks", json!({"network": {"name": "nodes"}}))?["network"]);
        this.router = id(&this.call("POST routers", json!({"router": {"name": "nodes"}}))?["router"]);
        for cidr in ["192.0.2.0/24", "2001:db8::/64"] {
            let interface = json!({"subnet_id": this.add_subnet(cidr)?});
            this.call(&format!("PUT routers/{}/add_router_interface", this.router), interface)?;
        }
        Ok(this)
    }
}

impl Project {
    /// Calls Neutron as the member. `line` is a method, and a path below `/v2.0/`.
    pub fn call(&self, line: &str, body: Value) -> Result<Value> {
        self.cloud.network_as(&self.token, line, body)
    }

    /// Adds a subnet to the network, and not to the router.
    pub fn add_subnet(&self, cidr: &str) -> Result<String> {
        let version = if cidr.contains(':') { 6 } else { 4 };
        let subnet = json!({"network_id": self.network, "cidr": cidr, "ip_version": version, "enable_dhcp": false});
        Ok(id(&self.call("POST subnets", json!({"subnet": subnet}))?["subnet"]))
    }

    /// Returns the new port's id.
    pub fn add_port(&self, addresses: &[&str]) -> Result<String> {
        let fixed: Vec<_> = addresses.iter().map(|address| json!({"ip_address": address})).collect();
        Ok(id(&self.call("POST ports", json!({"port": {"network_id": self.network, "fixed_ips": fixed}}))?["port"]))
    }

    /// The router's routes as `DESTINATION via NEXTHOP`, sorted.
    pub fn routes(&self) -> Result<Vec<String>> {
        Ok(routes(&self.call(&format!("GET routers/{}", self.router), Value::Null)?["router"]))
    }

    pub fn limit_routes(&self, limit: u32) -> Result<()> {
        let quota = json!({"quota": {"router_route": limit}});
        self.cloud.network_as(&self.cloud.admin, &format!("PUT quotas/{}", self.id), quota).map(drop)
    }

    pub fn cloud_conf(&self) -> String {
        let Self { cloud, name, router, .. } = self;
        format!(
            "[Global]\nauth-url = http://{}/v3\nusername = {name}\npassword = \"{PASSWORD}\"\ntenant-name = {name}\n\
             domain-name = Default\nregion = {name}\nos-endpoint-type = internal\n\n[Route]\nrouter-id = {router}\n",
            cloud.keystone
        )
    }

    /// A `clouds.yaml` with a new application credential.
    pub fn clouds_yaml(&self) -> Result<String> {
        let line = format!("POST /v3/users/{}/application_credentials", self.user);
        let credential = json!({"application_credential": {"name": "routes", "secret": PASSWORD}});
        let credential = super::call(self.cloud.keystone, &self.token, &line, credential)?;
        Ok(format!(
            "clouds:\n  openstack:\n    auth_type: v3applicationcredential\n    region_name: {}\n    \
             interface: internal\n    auth:\n      auth_url: http://{}\n      project_id: {}\n      \
             application_credential_id: {}\n      application_credential_secret: {PASSWORD}\n",
            self.name,
            self.cloud.keystone,
            self.id,
            id(&credential.body["application_credential"])
        ))
    }
}

pub(super) fn routes(router: &Value) -> Vec<String> {
    let line = |route: &Value| format!("{} via {}", route["destination"].text(), route["nexthop"].text());
    let mut lines: Vec<_> = router["routes"].items().iter().map(line).collect();
    lines.sort();
    lines
}
