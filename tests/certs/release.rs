//! The chart, applied to a cluster whose Service leads to replicas in this process.

use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use webhook_certs::{Certificates, SelfManaged, Targets};

use crate::{
    cluster::Cluster,
    replica::{Replica, token},
    tools::{NAMESPACE, eventually, render, until},
};

pub const SERVER_NAME: &str = "postern.postern-system.svc";
pub const VALIDATING: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/postern";
pub const MUTATING: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/postern";
pub const HOLDING: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/postern-pods";
pub const CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/vpcegressgateways.postern.dev";
pub const GATEWAYS: &str = "/apis/postern.dev/v2/namespaces/postern-system/vpcegressgateways";
pub const YEAR: Duration = Duration::from_hours(365 * 24);

pub type Bundle = Vec<CertificateDer<'static>>;

pub struct Release {
    pub cluster: Cluster,
    pub manifests: String,
    endpoints: Arc<Mutex<Vec<SocketAddr>>>,
}

impl Release {
    pub async fn install(values: &[&str]) -> Self {
        let cluster = Cluster::start().await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let manifests = lab::on_loopback(&render(values).await.unwrap(), listener.local_addr().unwrap().port());
        cluster.apply(&manifests).await;
        let endpoints = Arc::default();
        tokio::spawn(take_turns(listener, Arc::clone(&endpoints)));
        Self { cluster, manifests, endpoints }
    }

    /// Starts the replicas at the same moment, and returns once the API server can call them.
    pub async fn start(&self, certificates: impl Fn() -> Certificates) -> [Replica; 2] {
        let replicas: [Replica; 2] =
            tokio::join!(Replica::start(certificates()), Replica::start(certificates())).into();
        until("both replicas are ready", async || replicas.iter().all(|replica| replica.certificates.ready())).await;
        *self.endpoints.lock() = replicas.iter().map(|replica| replica.address).collect();
        eventually("a gateway is stored", async || self.cluster.send("POST", GATEWAYS, &gateway("stored")).await).await;
        self.wait_for_webhooks().await;
        replicas
    }

    pub async fn wait_for_webhooks(&self) {
        eventually("the webhooks answer", async || self.call_webhooks().await).await;
    }

    /// Makes the API server call the mutating, the validating and the conversion webhook.
    pub async fn call_webhooks(&self) -> Result<(), String> {
        self.cluster.send("POST", &format!("{GATEWAYS}?dryRun=All"), &gateway("tried")).await?;
        self.cluster.get(&format!("{}/stored", GATEWAYS.replace("v2", "v1"))).await.map(drop)
    }

    /// Calls the webhooks until `done` holds and both replicas have been asked since. No call may fail.
    pub async fn keep_calling_until(&self, what: &str, mut done: impl AsyncFnMut() -> bool) {
        until(what, async || {
            let done = done().await;
            for _ in 0..2 {
                self.call_webhooks().await.unwrap_or_else(|error| panic!("a request failed before {what}: {error}"));
            }
            done
        })
        .await;
    }

    pub fn files(&self, folder: &Path) -> Certificates {
        Certificates::from_files(folder, self.cluster.postern.clone(), targets())
    }
}

pub fn self_managed(cluster: &Cluster, ca_lifetime: Duration, leaf_lifetime: Duration) -> Certificates {
    let settings = SelfManaged {
        namespace: NAMESPACE.to_owned(),
        secret: "postern-ca".to_owned(),
        dns_names: vec![SERVER_NAME.to_owned()],
        targets: targets(),
        ca_lifetime,
        leaf_lifetime,
    };
    Certificates::self_managed(cluster.postern.clone(), settings)
}

fn targets() -> Targets {
    Targets {
        validating: vec!["postern".to_owned()],
        mutating: vec!["postern".to_owned(), "postern-pods".to_owned()],
        crds: vec!["vpcegressgateways.postern.dev".to_owned()],
        service: Some(("postern-system".into(), "postern".into())),
        token: Some(token()),
    }
}

/// All eleven: the CRD's, six in the validating configuration, three in the mutating one and one in that for pods.
pub async fn bundles(cluster: &Cluster) -> [Bundle; 11] {
    let mut webhooks = vec![cluster.get(CRD).await.unwrap()["spec"]["conversion"]["webhook"].take()];
    for path in [VALIDATING, MUTATING, HOLDING] {
        webhooks.append(cluster.get(path).await.unwrap()["webhooks"].as_array_mut().unwrap());
    }
    let bundles: Vec<_> = webhooks.iter().map(|webhook| decode(&webhook["clientConfig"]["caBundle"])).collect();
    bundles.try_into().unwrap()
}

/// The certificates of a field that holds PEM in base64.
pub fn decode(field: &Value) -> Bundle {
    let pem = STANDARD.decode(field.as_str().unwrap_or_default()).unwrap();
    CertificateDer::pem_slice_iter(&pem).map(Result::unwrap).collect()
}

pub fn gateway(name: &str) -> Value {
    json!({
        "apiVersion": "postern.dev/v2",
        "kind": "VpcEgressGateway",
        "metadata": {"name": name, "finalizers": ["example.com/hold"]},
        "spec": {"replicas": 1, "external": {"subnet": "external"}, "sources": [{"cidrs": ["10.16.8.0/24"]}]},
    })
}

async fn take_turns(listener: TcpListener, endpoints: Arc<Mutex<Vec<SocketAddr>>>) {
    loop {
        let (mut client, _) = listener.accept().await.unwrap();
        let mut endpoints = endpoints.lock();
        let Some(&endpoint) = endpoints.first() else { continue };
        endpoints.rotate_left(1);
        tokio::spawn(async move {
            let mut server = TcpStream::connect(endpoint).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}
