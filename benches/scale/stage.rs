//! A real API server and northbound database with Postern managing them, and nothing else that writes.

use std::{
    ops::Range,
    path::Path,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use lab::{Json, Kind, Postern, Run, Sandbox, eventually};
use serde_json::json;
use tokio::runtime::Runtime;

use crate::{
    figures::progress,
    northbound::{Link, Monitor, add_ports, prepare},
    objects::{self, GATEWAYS_PER_NAMESPACE, NODES, Place, REPLICAS},
    server::Server,
};

pub const REPLICA_SET: Kind = Kind("apps/v1", "replicasets");
const WEBHOOKS: Kind = Kind("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations");
const HOLDING: &str = "postern-pods";
/// A selected pod's port is in its gateway's group, and in that of the replica which serves it.
pub const GROUPS_OF_A_POD: usize = 2;

pub struct Stage {
    pub postern: Postern,
    pub sandbox: Sandbox,
    pub database: Server,
    pub link: Link,
    pub monitor: Monitor,
    /// Has the rights of Postern's service account, and so its share of the API server.
    pub client: Client,
    pub runtime: Runtime,
    pub gateways: usize,
    /// The UUID of each application pod's port.
    pub ports: Vec<String>,
}

impl Stage {
    pub fn new(gateways: usize) -> Result<Self> {
        progress("starting an API server, OVN's database and Postern");
        let (sandbox, database) = (Sandbox::start()?, Server::start());
        prepare(&database);
        let [definitions, network] = objects::network();
        sandbox.server.apply(&definitions.to_string())?;
        sandbox.server.command("kubectl").args(["wait", "--for=condition=Established", "crd", "--all"]).run()?;
        sandbox.server.apply(&network.to_string())?;
        let api = &sandbox.api;
        each(0..NODES, |number| {
            let node = api.create(Kind::NODE, "", &objects::node(number))?;
            api.patch(Kind::NODE, "", node.name(), &json!({"spec": {"taints": null}})).map(drop)
        })?;
        each(0..gateways / GATEWAYS_PER_NAMESPACE, |number| {
            let name = objects::namespace(number * GATEWAYS_PER_NAMESPACE);
            api.create(Kind::NAMESPACE, "", &json!({"metadata": {"name": name}})).map(drop)
        })?;
        let northbound = format!("ovn.northbound={}", database.endpoint());
        let settings =
            ["modules.egress.mode=manage", "agent.image=localhost/postern:1", "log.level=error", &northbound];
        let runtime = Runtime::new()?;
        let mut stage = Self {
            postern: sandbox.serve(&settings)?,
            link: Link::open(database.address)?,
            monitor: Monitor::open(database.address)?,
            client: runtime.block_on(connect(&sandbox.server.kubeconfig("postern")))?,
            runtime,
            sandbox,
            database,
            gateways,
            ports: Vec::new(),
        };
        stage.add_gateways()?;
        Ok(stage)
    }

    /// Also does the work of the Deployment controller, the CNI and the kubelet.
    fn add_gateways(&mut self) -> Result<()> {
        progress(&format!("creating {} gateways and their pods", self.gateways));
        let places = (0..self.gateways).flat_map(|gateway| (0..REPLICAS).map(move |it| Place::of_replica(gateway, it)));
        add_ports(&mut self.link, &places.collect::<Vec<_>>())?;
        let api = &self.sandbox.api;
        each(0..self.gateways, |number| {
            let namespace = objects::namespace(number);
            let gateway = objects::gateway(number, &namespace);
            eventually("the webhooks answer", || api.create(Kind::GATEWAY, &namespace, &gateway)).map(drop)
        })?;
        each(0..self.gateways, |number| {
            let (namespace, name) = (lab::RELEASE_NAMESPACE, objects::workload(number));
            let deployment = eventually("the Deployment exists", || api.get(Kind::DEPLOYMENT, namespace, &name))?;
            let set = api.create(REPLICA_SET, namespace, &objects::replica_set(&deployment))?;
            for replica in 0..REPLICAS {
                let pod = api.create(Kind::POD, namespace, &objects::replica(&set, number, replica))?;
                api.patch_status(Kind::POD, namespace, pod.name(), &objects::running())?;
            }
            api.patch_status(Kind::DEPLOYMENT, namespace, &name, &objects::rolled_out(&deployment)).map(drop)
        })
    }

    /// Adds application pods until there are `count`. Their ports come last, which spares a status for each.
    pub fn grow_to(&mut self, count: usize) -> Result<()> {
        progress(&format!("growing to {count} pods"));
        let (new, gateways, api) = (self.ports.len()..count, self.gateways, &self.sandbox.api);
        // Without ovn-northd no pod would ever be let go, so these are not held. The webhooks are back for every measure.
        let mut holding = api.get(WEBHOOKS, "", HOLDING)?;
        api.delete(WEBHOOKS, "", HOLDING)?;
        each(new.clone(), |number| {
            api.create(Kind::POD, &objects::namespace(number % gateways), &objects::pod(number, gateways)).map(drop)
        })?;
        let ports = add_ports(&mut self.link, &new.map(|number| Place::of_pod(number, gateways)).collect::<Vec<_>>())?;
        self.ports.extend(ports);
        holding["metadata"] = json!({"name": HOLDING});
        api.create(WEBHOOKS, "", &holding)?;
        self.until_settled()
    }

    /// Waits until every pod is routed, every gateway says so, and Postern has stopped writing.
    pub fn until_settled(&mut self) -> Result<()> {
        let pods = self.ports.len();
        let members = pods * GROUPS_OF_A_POD + self.gateways * REPLICAS;
        self.monitor.until("every pod is routed", |monitor| monitor.size().1 == members)?;
        eventually("every gateway is Ready and counts its pods", || {
            let writes = self.postern.metric("postern_writes_total")?;
            thread::sleep(Duration::from_millis(500));
            ensure!(writes == self.postern.metric("postern_writes_total")?, "Postern is still writing");
            for gateway in self.sandbox.api.list(Kind::GATEWAY, "", "")? {
                let status = &gateway["status"];
                ensure!(status["ready"] == true && status["selectedPods"] == pods / self.gateways, "one says {status}");
            }
            Ok(())
        })?;
        self.monitor.catch_up();
        Ok(())
    }

    pub fn label(&self, pod: usize, key: &str, value: &str) -> Result<()> {
        let Place { namespace, name, .. } = Place::of_pod(pod, self.gateways);
        self.sandbox.api.patch(Kind::POD, &namespace, &name, &json!({"metadata": {"labels": {key: value}}})).map(drop)
    }

    /// Proves that Postern follows pods and writes to OVN, and leaves the rows as they were.
    pub fn prove_at_work(&mut self) -> Result<()> {
        for (app, groups) in [("none".into(), 0), (objects::app(0), GROUPS_OF_A_POD)] {
            self.label(0, "app", &app)?;
            self.monitor.until("Postern follows a label", |monitor| monitor.groups_of(&self.ports[0]) == groups)?;
        }
        self.until_settled()
    }

    pub fn pod_bytes(&self) -> Result<usize> {
        let Place { namespace, name, .. } = Place::of_pod(self.ports.len() - 1, self.gateways);
        let bytes = self.sandbox.api.get(Kind::POD, &namespace, &name)?.to_string().len();
        ensure!(bytes >= 5000, "a pod takes only {bytes} bytes");
        Ok(bytes)
    }
}

pub async fn connect(kubeconfig: &Path) -> Result<Client> {
    let file = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    Ok(Client::try_from(config)?)
}

/// Works through the numbers on several threads.
pub fn each(numbers: Range<usize>, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    let next = AtomicUsize::new(numbers.start);
    let worker =
        || std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|n| *n < numbers.end).try_for_each(&work);
    thread::scope(|scope| [(); 16].map(|()| scope.spawn(worker)).into_iter().try_for_each(|it| it.join().unwrap()))
}
