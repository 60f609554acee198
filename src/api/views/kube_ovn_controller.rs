//! What the Deployment of kube-ovn's controller says about the installation.

use std::{collections::BTreeMap, net::IpAddr};

use ipnet::IpNet;
use serde_json::Value;

use super::comma_list;

const NORTHBOUND_PORT: &str = "6641";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KubeOvnController {
    pub namespace: String,
    image: String,
    /// Flags by their names without dashes, and variables, each only if its value is written out.
    flags: BTreeMap<String, String>,
    variables: BTreeMap<String, String>,
}

impl KubeOvnController {
    pub const NAME: &str = "kube-ovn-controller";
    pub const USUAL_NAMESPACE: &str = "kube-system";
    /// The Secret with the certificates that all of kube-ovn uses.
    pub const TLS_SECRET: &str = "kube-ovn-tls";
    /// The Service that kube-ovn uses if it is told no address.
    pub const NORTHBOUND_SERVICE: &str = "ovn-nb";

    pub fn read(deployment: &Value) -> Self {
        let containers = items(&deployment["spec"]["template"]["spec"]["containers"]);
        let container = containers.iter().find(|it| it["name"] == Self::NAME).or(containers.first());
        let container = container.unwrap_or(&Value::Null);
        let literal = |(name, value): (&str, &str)| {
            (!value.is_empty() && !value.contains('$')).then(|| (name.to_owned(), value.to_owned()))
        };
        let words = items(&container["command"]).iter().chain(items(&container["args"])).filter_map(Value::as_str);
        let mut words = words.peekable();
        let mut flags = BTreeMap::new();
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix("--") else { continue };
            let apart = || (flag, words.next_if(|next| !next.starts_with('-')).unwrap_or("true"));
            flags.extend(literal(flag.split_once('=').unwrap_or_else(apart)));
        }
        let variables = items(&container["env"]).iter().filter_map(|it| it["name"].as_str().zip(it["value"].as_str()));
        Self {
            namespace: deployment["metadata"]["namespace"].as_str().unwrap_or_default().into(),
            image: container["image"].as_str().unwrap_or_default().into(),
            flags,
            variables: variables.filter_map(literal).collect(),
        }
    }

    fn is_on(&self, flag: &str) -> bool {
        self.flags.get(flag).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn cluster_router(&self) -> Option<&str> {
        self.flags.get("cluster-router").map(String::as_str)
    }

    pub fn is_non_primary_cni(&self) -> bool {
        self.is_on("non-primary-cni-mode")
    }

    /// Whether it leaves switches, routers and ports alone that it did not make.
    pub fn spares_other_rows(&self) -> bool {
        self.is_on("enable-external-vpc")
    }

    pub fn node_local_dns(&self) -> Vec<IpNet> {
        let listed = self.flags.get("node-local-dns-ip").map_or("", String::as_str);
        comma_list::<IpAddr>(listed).into_iter().map(IpNet::from).collect()
    }

    /// The northbound database's endpoints, unless it finds them by [`Self::NORTHBOUND_SERVICE`].
    pub fn northbound(&self) -> Option<String> {
        let whole = self.flags.get("ovn-nb-addr").or(self.variables.get("OVN_NB_ADDR")).cloned();
        let port = self.variables.get("KUBE_OVN_NB_PORT").map_or(NORTHBOUND_PORT, String::as_str);
        let members = self.variables.get("OVN_DB_IPS").into_iter().flat_map(|list| list.split(','));
        let members = members.map(str::trim).filter(|member| !member.is_empty());
        let endpoints: Vec<_> = members.map(|member| self.endpoint(member, port)).collect();
        whole.or_else(|| (!endpoints.is_empty()).then(|| endpoints.join(",")))
    }

    pub fn northbound_by_service(&self, service: &Value) -> Option<String> {
        let address: IpAddr = service["spec"]["clusterIP"].as_str()?.parse().ok()?;
        Some(self.endpoint(&address.to_string(), &service["spec"]["ports"][0]["port"].as_u64()?.to_string()))
    }

    fn endpoint(&self, host: &str, port: &str) -> String {
        let is_plain = self.variables.get("ENABLE_SSL").is_none_or(|value| value == "false");
        format!("{}:[{host}]:{port}", if is_plain { "tcp" } else { "ssl" })
    }

    /// From its image's tag.
    pub fn version(&self) -> Option<[u32; 3]> {
        let tag = self.image.split('@').next()?.rsplit_once(':')?.1.trim_start_matches('v').split('-').next()?;
        tag.split('.').map(|number| number.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn running(containers: &Value) -> KubeOvnController {
        KubeOvnController::read(&json!({"spec": {"template": {"spec": {"containers": containers}}}}))
    }

    #[test]
    fn the_version_is_that_of_the_tag() {
        for (image, version) in [
            ("kubeovn/kube-ovn:v1.15.10", Some([1, 15, 10])),
            ("registry.example.com:5000/kube-ovn:v1.9.30-x86@sha256:00", Some([1, 9, 30])),
            ("registry.example.com:5000/kube-ovn", None),
        ] {
            assert_eq!(running(&json!([{"image": image}])).version(), version, "{image}");
        }
    }

    #[test]
    fn endpoints_come_from_the_address_then_the_list_then_the_service() {
        let with = |env: Value| running(&json!([{"env": env}]));
        let list = json!({"name": "OVN_DB_IPS", "value": "192.0.2.1, 2001:db8::2"});
        let whole = with(json!([list, {"name": "OVN_NB_ADDR", "value": "tcp:[192.0.2.7]:1"}]));
        assert_eq!(whole.northbound().unwrap(), "tcp:[192.0.2.7]:1");
        let secure = with(json!([list, {"name": "ENABLE_SSL", "value": "true"}]));
        assert_eq!(secure.northbound().unwrap(), "ssl:[192.0.2.1]:6641,ssl:[2001:db8::2]:6641");
        let (plain, service) =
            (with(json!([])), json!({"spec": {"clusterIP": "10.96.0.9", "ports": [{"port": 6641}]}}));
        assert_eq!(plain.northbound(), None);
        assert_eq!(plain.northbound_by_service(&service).unwrap(), "tcp:[10.96.0.9]:6641");
    }

    #[test]
    fn flags_are_read_in_each_spelling_from_its_own_container() {
        let args = [
            "start.sh",
            "--cluster-router=a",
            "--non-primary-cni-mode",
            "--cluster-router",
            "b",
            "--node-local-dns-ip=10.0.0.10,fd00::a",
            "--enable-external-vpc=false",
            "--ovn-nb-addr=$(NB)",
        ];
        let found = running(&json!([{"name": "proxy"}, {"name": "kube-ovn-controller", "args": args}]));
        assert_eq!((found.cluster_router(), found.northbound()), (Some("b"), None));
        assert!(found.is_non_primary_cni() && !found.spares_other_rows());
        assert_eq!(json!(found.node_local_dns()), json!(["10.0.0.10/32", "fd00::a/128"]));
    }
}
