//! A real Prometheus with the chart's monitors and alerts, and a real OpenTelemetry receiver.

use std::{
    fs::{self, File},
    path::Path,
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use lab::{CONTROL, Json, Kind, Link, OUTSIDE_V4, RELEASE, RELEASE_NAMESPACE, Undo, eventually};
use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

use crate::{
    failover::{cluster::LAB, net::Net, scene::Scene},
    turn,
};

const PROMETHEUS: (&str, u16) = ("127.0.0.1", 9090);
const CONNECTIONS: u32 = 200;

struct Program(Child, String);

impl Program {
    fn start(net: &lab::Net, command: &mut Command, log: &Path) -> Self {
        let file = File::create(log).unwrap();
        command.stdin(Stdio::piped()).stdout(file.try_clone().unwrap()).stderr(file);
        Self(net.enter(|| Ok(command.spawn()?)).unwrap(), log.display().to_string())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{:.3000}", fs::read_to_string(&self.1).unwrap_or_default());
        }
        kill(nix::unistd::Pid::from_raw(self.0.id().cast_signed()), Signal::SIGTERM).ok();
        self.0.wait().ok();
    }
}

/// The chart's objects for the Prometheus operator, which the lab lacks.
fn monitors() -> Vec<Value> {
    let on =
        ["serviceMonitor", "podMonitor", "alerts", "nodeMetrics"].map(|it| format!("monitoring.{it}.enabled=true"));
    let (chart, values) = (concat!(env!("CARGO_MANIFEST_DIR"), "/charts/postern"), LAB.folder().join("values.json"));
    let (values, on) = (format!("--values={}", values.display()), format!("--set={}", on.join(",")));
    let text = LAB.helm(&["template", RELEASE, chart, "--namespace", RELEASE_NAMESPACE, &values, &on]).unwrap();
    let objects = text.split("\n---\n").map(|document| serde_saphyr::from_str::<Value>(document).unwrap());
    objects.filter(|object| object["apiVersion"] == "monitoring.coreos.com/v1").collect()
}

/// What the operator would make of a monitor. The lab has no DNS, so the Service is called by its address.
fn scrape_config(monitor: &Value, service: &str) -> Value {
    let (spec, is_service) = (&monitor["spec"], monitor["kind"] == "ServiceMonitor");
    let (role, of, endpoint, port) = if is_service {
        ("endpoints", "service", &spec["endpoints"][0], "endpoint_port_name")
    } else {
        ("pod", "pod", &spec["podMetricsEndpoints"][0], "pod_container_port_name")
    };
    let meta = |name: String| [format!("__meta_kubernetes_{}", name.replace(['.', '/', '-'], "_"))];
    let keep = |name: String, value: &Value| json!({"action": "keep", "source_labels": meta(name), "regex": value});
    let labels = spec["selector"]["matchLabels"].as_object().into_iter().flatten();
    let present = spec["selector"]["matchExpressions"].items().iter().map(|it| it["key"].text());
    let usual = [("namespace", "namespace"), ("pod_name", "pod")];
    let own = endpoint["relabelings"].items().iter().map(|rule| {
        let text = rule.to_string().replace("sourceLabels", "source_labels").replace("targetLabel", "target_label");
        serde_json::from_str(&text.replace(&format!("{RELEASE}.{RELEASE_NAMESPACE}.svc"), service)).unwrap()
    });
    let rules = (labels.map(|(name, value)| keep(format!("{of}_label_{name}"), value)))
        .chain(present.map(|name| keep(format!("{of}_labelpresent_{name}"), &"true".into())))
        .chain([keep(port.into(), &endpoint["port"])])
        .chain(usual.map(|(from, to)| json!({"source_labels": meta(from.into()), "target_label": to})))
        .chain(own);
    json!({
        "job_name": if is_service { monitor.name().into() } else { format!("pods/{}", monitor.name()) },
        "honor_labels": endpoint["honorLabels"] == true,
        "kubernetes_sd_configs": [{"role": role, "kubeconfig_file": LAB.folder().join("kubeconfig")}],
        "relabel_configs": rules.collect::<Vec<_>>(),
    })
}

/// On a node, from where the default VPC can be reached and no other.
fn prometheus(node: &Net, folder: &Path) -> Program {
    let service = LAB.api().get(Kind::SERVICE, RELEASE_NAMESPACE, RELEASE).unwrap();
    let (rules, monitors): (Vec<_>, Vec<_>) = monitors().into_iter().partition(|it| it["kind"] == "PrometheusRule");
    let scrapes: Vec<Value> =
        monitors.iter().map(|it| scrape_config(it, service["spec"]["clusterIP"].text())).collect();
    let global = json!({"scrape_interval": "2s", "evaluation_interval": "1s"});
    let config = json!({"global": global, "rule_files": ["rules.json"], "scrape_configs": scrapes});
    fs::write(folder.join("rules.json"), rules[0]["spec"].to_string()).unwrap();
    fs::write(folder.join("prometheus.yml"), config.to_string()).unwrap();
    let mut command = LAB.command(lab::monitoring().unwrap().join("prometheus"));
    command.current_dir(folder).arg(format!("--web.listen-address={}:{}", PROMETHEUS.0, PROMETHEUS.1));
    Program::start(&node.0, &mut command, &folder.join("prometheus.log"))
}

/// Waits until a query has any result.
#[track_caller]
fn until_true(node: &Net, query: &str) {
    let encoded: String = query.bytes().flat_map(|byte| format!("%{byte:02x}").into_bytes()).map(char::from).collect();
    let holds = || {
        let answer: Value = serde_json::from_str(&node.0.get(PROMETHEUS, &format!("/api/v1/query?query={encoded}"))?)?;
        ensure!(!answer["data"]["result"].items().is_empty(), "{}", node.0.get(PROMETHEUS, "/api/v1/query?query=up")?);
        Ok(())
    };
    eventually(query, holds).unwrap();
}

/// It draws a screen, and so needs a terminal.
fn collector(folder: &Path) -> Program {
    let program = lab::monitoring().unwrap().join("otel-tui");
    let mut command = LAB.command("script");
    command.env("TERM", "xterm").env("PROGRAM", program).env("HOST", CONTROL.v4().to_string());
    command.args(["--quiet", "--command", r#"exec "$PROGRAM" --host "$HOST""#, "/dev/null"]);
    Program::start(LAB.control(), &mut command, &folder.join("collector.log"))
}

fn accepted_records() -> Result<u32> {
    let page = LAB.control().get(("127.0.0.1", 8888), "/metrics")?;
    let line = page.lines().find(|line| line.starts_with("otelcol_receiver_accepted_log_records"));
    Ok(line.and_then(|line| line.rsplit(' ').next()).context("it has none")?.parse()?)
}

#[test]
fn prometheus_sees_a_custom_vpcs_traffic_and_its_outage_and_a_collector_that_comes_late_gets_every_record() {
    let _turn = turn::alone();
    let (folder, node, _reinstaller) = (tempfile::tempdir().unwrap(), Net::of("node1"), LAB.reinstaller().unwrap());
    let endpoint = format!("flowLogs.otlp.endpoint=http://{}:4318", CONTROL.v4());
    LAB.install(&[&endpoint, "monitoring.nodeMetrics.enabled=true"]).unwrap();
    let _prometheus = prometheus(&node, folder.path());
    let scene = Scene::new(52);
    let ((vpc, subnet), namespace) = (scene.vpc(), &scene.name);
    let on_others =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["node1"]}]});
    let gateway = scene.gateway(
        "main",
        json!({
            "vpc": vpc, "internal": {"subnet": subnet}, "replicas": 2, "flowLogs": {"enabled": true},
            "sources": [{"subnets": [subnet]}], "workload": {"nodeSelector": [on_others]},
        }),
    );
    let client = scene.client_with("client", &subnet, json!({"spec": {"nodeName": "node1"}}));
    let replicas = gateway.ready(2);
    let open: Vec<_> = (0..CONNECTIONS).map(|_| client.net.0.connect(OUTSIDE_V4).unwrap()).collect();

    let (of_gateway, of_agents) =
        (format!(r#"namespace="{namespace}",name="main""#), format!(r#"namespace="{namespace}",gateway="main""#));
    until_true(&node, &format!("max(postern_agent_ports_used{{{of_agents}}}) == {CONNECTIONS}"));
    drop(open);
    let of_source = format!(r#"{of_gateway},source_namespace="{namespace}""#);
    for query in [
        format!("sum(postern_agent_ready{{{of_agents}}}) == 2"),
        format!("postern_flow_connections_total{{{of_source}}} == {CONNECTIONS}"),
        format!("postern_flow_records_total{{{of_gateway}}} == {CONNECTIONS}"),
        // At least a SYN, an ACK and a reset.
        format!(r#"postern_flow_bytes_total{{{of_source},direction="outbound"}} / {CONNECTIONS} >= 152 < 300"#),
        format!("postern_gateway_serving_replicas{{{of_gateway}}} == 2"),
        "sum(postern_node_switch_connected) == 3".into(),
        "sum(postern_node_dropped_packets_total) == 0".into(),
    ] {
        until_true(&node, &query);
    }
    let _collector = collector(folder.path());
    let accepted = eventually("the collector has the records", || {
        accepted_records().ok().filter(|it| *it >= CONNECTIONS).context("it has fewer")
    });
    assert_eq!(accepted.unwrap(), CONNECTIONS);

    let alert = |name: &str, state: &str| format!(r#"ALERTS{{alertname="PosternGateway{name}",{state},{of_gateway}}}"#);
    let outage = alert("Outage", r#"alertstate="firing",severity="critical""#);
    let unplug = |at: usize| LAB.unplug(&replicas[at].node, Link::External).unwrap();
    let first = unplug(0);
    until_true(&node, &format!("{} unless on (name) {outage}", alert("RedundancyLost", r#"severity="warning""#)));
    let _both = Undo::all([first, unplug(1)]);
    until_true(&node, &outage);
    let socket = client[0].socket(socket2::Type::DGRAM, 0);
    for _ in 0..50 {
        socket.send_to(b"?", &client[0].to.into()).unwrap();
    }
    until_true(&node, r#"postern_node_dropped_packets_total{node="node1"} == 50"#);
}
