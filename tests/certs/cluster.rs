//! A throwaway etcd and API server. Nothing else runs, so nothing else writes.

use std::{fs, net::TcpListener, path::Path};

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Child;

use crate::tools::{NAMESPACE, command, eventually, output};

pub struct Cluster {
    _processes: [Child; 2],
    folder: TempDir,
    pub admin: Client,
    /// Has only what the chart grants to its service account.
    pub postern: Client,
}

impl Cluster {
    pub async fn start() -> Self {
        let _ = webhook_certs::crypto_provider().install_default();
        let _ = tracing_subscriber::fmt().with_env_filter("webhook_certs=info").with_test_writer().try_init();
        let folder = TempDir::new().unwrap();
        let path = folder.path();
        let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [store, peer, port] = listeners.map(|listener| listener.local_addr().unwrap().port());
        write_credentials(path, port);

        let etcd = format!(
            "--data-dir=etcd --unsafe-no-fsync --listen-peer-urls=http://127.0.0.1:{peer} \
             --listen-client-urls=http://127.0.0.1:{store} --advertise-client-urls=http://127.0.0.1:{store}"
        );
        let server = format!(
            "--etcd-servers=http://127.0.0.1:{store} --bind-address=127.0.0.1 --secure-port={port} \
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 \
             --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens \
             --authorization-mode=RBAC --service-account-issuer=test --service-account-key-file=server.crt \
             --service-account-signing-key-file=server.key"
        );
        let mut processes = [spawn(path, "etcd", &etcd), spawn(path, "kube-apiserver", &server)];
        let (admin, postern) = (client(path, "admin").await, client(path, "postern").await);
        eventually("the API server is ready", async || {
            for (process, name) in processes.iter_mut().zip(["etcd", "kube-apiserver"]) {
                let log = || fs::read_to_string(path.join(format!("{name}.log"))).unwrap();
                assert!(process.try_wait().unwrap().is_none(), "{name} stopped:\n{}", log());
            }
            admin.request_text(axum::http::Request::get("/readyz").body(Vec::new()).unwrap()).await
        })
        .await;
        let cluster = Self { _processes: processes, folder, admin, postern };
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}});
        cluster.send("POST", "/api/v1/namespaces", &namespace).await.unwrap();
        cluster
    }

    /// Runs `kubectl` or `helm` as the administrator.
    pub async fn run(&self, program: &str, arguments: &[&str], input: &str) -> Result<String, String> {
        let mut command = command(program);
        command.env("KUBECONFIG", self.folder.path().join("kubeconfig")).env("HOME", self.folder.path());
        output(command.args(["--namespace", NAMESPACE]).args(arguments), input).await
    }

    pub async fn apply(&self, manifests: &str) {
        self.run("kubectl", &["apply", "--server-side", "--filename=-"], manifests).await.unwrap();
    }

    pub async fn get(&self, path: &str) -> Result<Value, String> {
        self.send("GET", path, &Value::Null).await
    }

    /// A `PATCH` is a merge patch.
    pub async fn send(&self, method: &str, path: &str, body: &Value) -> Result<Value, String> {
        let media_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = axum::http::Request::builder().method(method).uri(path).header("content-type", media_type);
        self.admin.request(request.body(body).unwrap()).await.map_err(|error| error.to_string())
    }
}

fn spawn(folder: &Path, program: &str, arguments: &str) -> Child {
    let log = fs::File::create(folder.join(format!("{program}.log"))).unwrap();
    let mut command = command(program);
    command.current_dir(folder).args(arguments.split_whitespace()).stdout(log.try_clone().unwrap()).stderr(log);
    command.spawn().unwrap_or_else(|error| panic!("cannot run {program}: {error}; set POSTERN_TOOLS"))
}

fn write_credentials(folder: &Path, port: u16) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let [admin, postern] = [(); 2].map(|()| format!("{:032x}", fastrand::u128(..)));
    let tokens = format!("{admin},admin,1,system:masters\n{postern},system:serviceaccount:{NAMESPACE}:postern,2\n");
    let server = format!("https://127.0.0.1:{port}");
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": "server.crt"}}],
        "users": [{"name": "admin", "user": {"token": admin}}, {"name": "postern", "user": {"token": postern}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    });
    for (name, text) in [
        ("server.crt", made.cert.pem()),
        ("server.key", made.signing_key.serialize_pem()),
        ("tokens", tokens),
        ("kubeconfig", kubeconfig.to_string()),
    ] {
        fs::write(folder.join(name), text).unwrap();
    }
}

async fn client(folder: &Path, user: &str) -> Client {
    let kubeconfig = Kubeconfig::read_from(folder.join("kubeconfig")).unwrap();
    let options = KubeConfigOptions { user: Some(user.to_owned()), ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await.unwrap();
    config.proxy_url = None;
    // A retry would hide a failed request.
    config.default_retry = false;
    Client::try_from(config).unwrap()
}
