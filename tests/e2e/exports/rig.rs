//! A worker cluster and a hub. The tests play the kubelets, KubeSlice's slice controller and the hub's controller.

use std::{env, fs, path::Path, thread};

use anyhow::{Result, anyhow, ensure};
use lab::{HUB_PROJECT, Json, Kind, Postern, RELEASE_NAMESPACE, Run, Sandbox, eventually};
use serde_json::{Value, json};

pub const EXPORT: Kind = Kind("networking.kubeslice.io/v1beta1", "serviceexports");
pub const SLICE: Kind = Kind("networking.kubeslice.io/v1beta1", "slices");
pub const CONFIG: Kind = Kind("controller.kubeslice.io/v1alpha1", "serviceexportconfigs");
pub const ENTRY: Kind = Kind("networking.istio.io/v1beta1", "serviceentries");
pub const ROUTE: Kind = Kind("networking.istio.io/v1beta1", "virtualservices");
pub const SYSTEM: &str = "kubeslice-system";
pub const PROJECT: &str = "kubeslice-lab";
pub const ISTIO: &[&str] = &["serviceentries.networking.istio.io", "virtualservices.networking.istio.io"];

pub fn worker() -> Result<Sandbox> {
    let worker = Sandbox::start()?;
    worker.define(&["serviceexports.networking.kubeslice.io", "slices.networking.kubeslice.io"])?;
    for name in [SYSTEM, "iperf", "bookinfo"] {
        worker.api.create(Kind::NAMESPACE, "", &json!({"metadata": {"name": name}}))?;
    }
    Ok(worker)
}

fn hub() -> Result<Sandbox> {
    let hub = Sandbox::start()?;
    hub.define(&["serviceexportconfigs.controller.kubeslice.io"])?;
    hub.server.apply(HUB_PROJECT)?;
    Ok(hub)
}

/// One export and its slice.
pub struct Rig {
    pub worker: Sandbox,
    pub hub: Sandbox,
    pub namespace: &'static str,
    pub name: &'static str,
    pub slice: &'static str,
}

impl Rig {
    pub fn iperf() -> Result<Self> {
        let rig = Self::start("iperf", "iperf-server", "iperf-slice")?;
        rig.apply_example(
            "kubeslice-iperf-server.yaml",
            &json!({"name": "tcp", "containerPort": 5201, "protocol": "TCP"}),
        )?;
        Ok(rig)
    }

    pub fn bookinfo() -> Result<Self> {
        let rig = Self::start("bookinfo", "reviews", "convoy")?;
        rig.apply_example(
            "kubeslice-bookinfo-exports.yaml",
            &json!({"name": "http", "containerPort": 9080, "protocol": "TCP"}),
        )?;
        Ok(rig)
    }

    fn start(namespace: &'static str, name: &'static str, slice: &'static str) -> Result<Self> {
        let hub = thread::spawn(hub);
        let (worker, hub) = (worker()?, hub.join().map_err(|_| anyhow!("starting the hub panicked"))??);
        let token =
            hub.server.command("kubectl").args(["create", "token", "hub", "--namespace", RELEASE_NAMESPACE]).run()?;
        let ca = fs::read_to_string(hub.server.folder().join("server.crt"))?;
        let secret = json!({"metadata": {"name": "hub"}, "stringData": {"token": token, "ca.crt": ca}});
        worker.api.create(Kind::SECRET, RELEASE_NAMESPACE, &secret)?;
        Ok(Self { worker, hub, namespace, name, slice })
    }

    /// KubeSlice's own example, or else an export with the same `port`.
    fn apply_example(&self, file: &str, port: &Value) -> Result<()> {
        let manifest = match env::var_os("POSTERN_UPSTREAM").filter(|folder| !folder.is_empty()) {
            Some(folder) => fs::read_to_string(Path::new(&folder).join("examples").join(file))?,
            None => export(self.name, self.slice, &json!({"ports": [port]})).to_string(),
        };
        self.worker
            .server
            .command("kubectl")
            .args(["apply", "--namespace", self.namespace, "-f-"])
            .feed(&manifest)
            .map(drop)
    }

    pub fn serve(&self, mode: &str) -> Result<Postern> {
        let hub = format!("hubEndpoint={}", self.hub.server.url());
        let settings: [&str; 5] =
            [&format!("mode={mode}"), "clusterName=west", &hub, "hubNamespace=kubeslice-lab", "secretName=hub"];
        self.worker.serve(&[&settings.map(|setting| format!("modules.exports.{setting}")).join(",")])
    }

    /// Makes the slice, with the export's namespace in it and addresses for the pods `p1` to `p3`.
    pub fn make_slice(&self, ingress: bool) -> Result<()> {
        let slice = json!({"apiVersion": SLICE.0, "kind": "Slice", "metadata": {"name": self.slice}});
        self.worker.api.create(SLICE, SYSTEM, &slice)?;
        self.set_slice(&json!({
            "applicationNamespaces": [self.namespace],
            "appPods": self.app_pods(None),
            "sliceConfig": {
                "sliceId": self.slice, "sliceDisplayName": self.slice, "sliceType": "Application",
                "externalGatewayConfig": {"ingress": {"enabled": ingress}},
            },
        }))
    }

    /// `ingress` is the NSM address of the ingress pod.
    pub fn app_pods(&self, ingress: Option<&str>) -> Value {
        let pod =
            |n| json!({"podName": format!("p{n}"), "podNamespace": self.namespace, "nsmIp": format!("10.1.0.{n}")});
        let ingress =
            ingress.map(|ip| json!({"podName": "istio-ingressgateway-0", "podNamespace": SYSTEM, "nsmIp": ip}));
        (1..=3).map(pod).chain(ingress).collect()
    }

    pub fn set_slice(&self, status: &Value) -> Result<()> {
        self.worker.api.patch_status(SLICE, SYSTEM, self.slice, status).map(drop)
    }

    /// Its node does not exist, so once deleted it stays terminating.
    pub fn start_pod(&self, name: &str) -> Result<()> {
        let spec = json!({"nodeName": "none", "containers": [{"name": "app", "image": "none"}]});
        let pod = json!({"metadata": {"name": name, "labels": {"app": self.name}}, "spec": spec});
        self.worker.api.create(Kind::POD, self.namespace, &pod)?;
        self.set_ready(name, "True")
    }

    pub fn set_ready(&self, pod: &str, ready: &str) -> Result<()> {
        let status =
            json!({"phase": "Running", "podIP": "10.16.0.9", "conditions": [{"type": "Ready", "status": ready}]});
        self.worker.api.patch_status(Kind::POD, self.namespace, pod, &status).map(drop)
    }

    pub fn export(&self) -> Result<Value> {
        self.worker.api.get(EXPORT, self.namespace, self.name)
    }

    pub fn edit(&self, patch: &Value) -> Result<()> {
        self.worker.api.patch(EXPORT, self.namespace, self.name, patch).map(drop)
    }

    pub fn hub_name(&self) -> String {
        format!("{}-{}-west", self.name, self.namespace)
    }

    pub fn on_hub(&self) -> Result<Option<Value>> {
        self.hub.api.find(CONFIG, PROJECT, &self.hub_name())
    }

    /// Waits for the export's state and its count of endpoints, and returns its status.
    pub fn until_status(&self, state: &str, endpoints: usize) -> Result<Value> {
        eventually(&format!("the export is {state} with {endpoints} endpoints"), || {
            let status = self.export()?["status"].take();
            ensure!(status["exportStatus"] == state && status["pods"].items().len() == endpoints, "{status}");
            Ok(status)
        })
    }

    /// Waits until the hub lists these NSM addresses, or with `None` until it lacks the export.
    pub fn until_hub_has(&self, wanted: Option<&[&str]>) -> Result<Value> {
        eventually(&format!("the hub has {wanted:?}"), || {
            let config = self.on_hub()?;
            let endpoints = config.as_ref().map(|config| config["spec"]["serviceDiscoveryEndpoints"].items());
            let present: Option<Vec<_>> = endpoints.map(|all| all.iter().map(|it| it["nsmIp"].text()).collect());
            ensure!(present.as_deref() == wanted, "it has {present:?}");
            Ok(config.unwrap_or_default())
        })
    }

    /// Waits for so many objects of an Istio kind.
    pub fn until_istio_has(&self, kind: Kind, count: usize) -> Result<Vec<Value>> {
        eventually(&format!("there are {count} {}", kind.1), || {
            let all = self.worker.api.list(kind, SYSTEM, "")?;
            ensure!(all.len() == count, "there are {}", all.len());
            Ok(all)
        })
    }

    pub fn until_event(&self, reason: &str, text: &str) -> Result<()> {
        self.worker.until_event(self.namespace, reason, text)
    }

    pub fn until_gone(&self) -> Result<()> {
        eventually("the export is gone", || {
            ensure!(self.worker.api.find(EXPORT, self.namespace, self.name)?.is_none(), "it is there");
            Ok(())
        })
    }
}

/// `patch` changes a spec that is valid.
pub fn export(name: &str, slice: &str, patch: &Value) -> Value {
    let mut spec =
        json!({"slice": slice, "selector": {"matchLabels": {"app": name}}, "ports": [{"containerPort": 80}]});
    json_patch::merge(&mut spec, patch);
    json!({"apiVersion": EXPORT.0, "kind": "ServiceExport", "metadata": {"name": name}, "spec": spec})
}

/// Waits until the value at `pointer` of what `read` gives is `wanted`.
pub fn until_equal(pointer: &str, wanted: &Value, read: impl Fn() -> Result<Value>) -> Result<()> {
    eventually(&format!("{pointer} is {wanted}"), || {
        let object = read()?;
        ensure!(object.pointer(pointer).unwrap_or(&Value::Null) == wanted, "{object}");
        Ok(())
    })
}
