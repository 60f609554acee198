//! `--live`: has `ovn-trace` follow a packet of each path through the flows that OVN really has.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, anyhow, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{AttachParams, ListParams},
};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::answer::{Answer, Exit, Path, Traced};
use crate::{
    api::{Cluster, Key, net::Family},
    cli::{live, options},
    egress::{explain::annotation, names},
    ovn::protocol,
    runtime::describe_error,
};

/// The label of kube-ovn's pods that run OVN's databases, and have its tools.
const CENTRAL: &str = "app=ovn-central";
const SOURCE_PORT: u16 = 40_000;

#[derive(clap::Args)]
#[command(next_help_heading = "Checking the answer")]
pub struct Live {
    /// Check each path with ovn-trace, which is run in kube-ovn's pod ovn-central
    #[arg(long = "live")]
    pub is_on: bool,
    /// Run ovn-trace and ovn-sbctl here instead, against this southbound database, with the certificates of --ovn-cert-file
    #[arg(long, env = "POSTERN_OVN_SOUTHBOUND", value_name = "ENDPOINTS")]
    ovn_southbound: Option<String>,
}

enum Tools {
    /// With these options.
    Here(Vec<String>),
    InPod(Box<Api<Pod>>, String),
}

/// The sender's switch port.
pub struct Origin<'a> {
    pub pod: &'a Value,
    pub port: &'a str,
    /// The router's port on its switch.
    pub router_port: String,
}

impl Live {
    pub async fn check(
        &self,
        answer: &mut Answer,
        origin: &Origin<'_>,
        (client, cluster): (&Client, &Cluster),
        ovn: &options::Ovn,
    ) -> anyhow::Result<()> {
        let tools = match &self.ovn_southbound {
            Some(database) => Tools::Here([format!("--db={database}")].into_iter().chain(ovn.tool_options()).collect()),
            None => central(client, &ovn.kube_ovn_namespace).await?,
        };
        let of_router = format!("logical_port={}", json!(origin.router_port));
        let binding = tools
            .run("ovn-sbctl", &["--no-leader-only", "--bare", "--columns=mac", "find", "Port_Binding", &of_router])
            .await?;
        let router = binding.split_whitespace().next().and_then(mac);
        let router = router.with_context(|| format!("OVN's southbound database has no port {}", origin.router_port))?;
        let own =
            annotation(origin.pod, "mac_address").and_then(mac).context("kube-ovn has given the pod no MAC address")?;
        for path in &mut answer.paths {
            let Some((protocol, to)) = path.example else { continue };
            let packet = packet(origin.port, (own, router), path.from, (protocol.label(), to));
            // Every lookup of the connection finds it new, as its first packet does.
            let arguments = [&["--minimal", "--no-friendly-names"][..], &["--ct=new"; 16], &["--", &packet]].concat();
            let output = last_output(&tools.run("ovn-trace", &arguments).await?);
            path.live = Some(Traced { protocol, to, confirms: confirms(path, output.as_deref(), cluster), output });
        }
        Ok(())
    }
}

/// Whoever can edit the pod can write its annotation.
fn mac(text: &str) -> Option<&str> {
    (text.len() == 17 && text.chars().all(|it| it == ':' || it.is_ascii_hexdigit())).then_some(text)
}

fn packet(port: &str, (own, router): (&str, &str), from: IpAddr, (l4, to): (&str, SocketAddr)) -> String {
    let ip = protocol(Family::of(from));
    format!(
        "inport == {} && eth.src == {own} && eth.dst == {router} && {ip}.src == {from} && {ip}.dst == {} && \
         ip.ttl == 64 && {l4}.src == {SOURCE_PORT} && {l4}.dst == {}",
        json!(port),
        to.ip(),
        to.port()
    )
}

fn last_output(trace: &str) -> Option<String> {
    // A rejection is a drop, though it sends an answer.
    let (_, rest) = trace.rsplit_once("output(\"").filter(|_| !trace.contains("tcp_reset {"))?;
    Some(rest.split_once('"')?.0.into())
}

fn confirms(path: &Path, output: Option<&str>, cluster: &Cluster) -> bool {
    let is_of = |pod: &Key| {
        output
            .and_then(|it| it.strip_prefix(&names::port(&pod.name, &pod.namespace)))
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    };
    let replica = cluster.pods.iter().find(|(key, pod)| pod.gateway.is_some() && is_of(key));
    match (path.exit, replica) {
        (Exit::Dropped, _) if path.is_denied => replica.is_some(),
        (Exit::Dropped, _) => output.is_none(),
        (Exit::Gateway, Some((key, pod))) => {
            let named = || path.replicas.iter().map(|it| Key::new(&key.namespace, &it.pod));
            // Any replica of a gateway with egress addresses passes the packet on to the holder.
            let relays = |holder: Key| {
                cluster.pods.get(&holder).and_then(|it| it.gateway.as_deref()).is_some_and(|it| {
                    it.elects && pod.gateway.as_deref().is_some_and(|own| own.told_addresses() == it.told_addresses())
                })
            };
            named().any(|it| it == *key || relays(it))
        }
        (Exit::Gateway, None) | (_, Some(_)) => false,
        // The routes of a custom VPC are not Postern's to know.
        (_, None) => output.is_some() || path.seen_as.is_empty(),
    }
}

async fn central(client: &Client, namespace: &str) -> anyhow::Result<Tools> {
    let params = ListParams::default().labels(CENTRAL).fields("status.phase=Running");
    let api = Api::<Pod>::namespaced(client.clone(), namespace);
    let pods = live::with_timeout(api.list(&params)).await?.map_err(|it| anyhow!(describe_error(it)))?;
    let pod = pods.items.iter().max_by_key(|pod| pod.labels().contains_key("ovn-sb-leader"));
    let pod = pod.with_context(|| {
        format!("no pod with the label {CENTRAL} runs in {namespace}; pass --kube-ovn-namespace or --ovn-southbound")
    })?;
    Ok(Tools::InPod(api.into(), pod.name_any()))
}

impl Tools {
    async fn run(&self, program: &str, arguments: &[&str]) -> anyhow::Result<String> {
        let ran = async {
            match self {
                Self::Here(options) => {
                    let mut command = tokio::process::Command::new(program);
                    let output = command.args(options).args(arguments).kill_on_drop(true).output().await?;
                    anyhow::Ok((output.status.success(), output.stdout, output.stderr))
                }
                Self::InPod(api, pod) => {
                    let command: Vec<&str> = [program].iter().chain(arguments).copied().collect();
                    let mut process = api
                        .exec(pod, command, &AttachParams::default())
                        .await
                        .map_err(|it| anyhow!(describe_error(it)))?;
                    let status = process.take_status().context("the API server gives no status")?;
                    let (out, mut err) = tokio::try_join!(all(process.stdout()), all(process.stderr()))?;
                    let status = status.await.unwrap_or_default();
                    err.extend(status.message.unwrap_or_default().bytes());
                    Ok((status.status.as_deref() == Some("Success"), out, err))
                }
            }
        };
        let (succeeded, out, err) =
            live::with_timeout(ran).await.flatten().with_context(|| format!("cannot run {program}"))?;
        let (out, err) = (String::from_utf8_lossy(&out), String::from_utf8_lossy(&err));
        // ovn-trace reports a packet that it cannot place on its standard output, and exits with 0.
        let is_refused = program == "ovn-trace" && !out.starts_with('#');
        ensure!(succeeded && !is_refused, "{program} failed: {}", format!("{err}{out}").trim());
        Ok(out.into())
    }
}

async fn all(stream: Option<impl AsyncRead + Unpin>) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(mut stream) = stream {
        stream.read_to_end(&mut bytes).await?;
    }
    Ok(bytes)
}
