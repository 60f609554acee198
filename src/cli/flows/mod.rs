//! `postern flows`

mod moment;
mod pages;

use std::{
    io::{ErrorKind, Write},
    net::{IpAddr, SocketAddr},
    ops::Range,
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use ipnet::IpNet;
use jiff::{Timestamp, Zoned, tz::TimeZone};
use kube::Client;
use serde_json::json;

use self::pages::Pages;
use super::{
    live,
    options::{self, network},
    output::{self, Format, Output},
};
use crate::{
    api::{
        View,
        flow_query::{KIND, Spec},
        gateway::v2::Gateway,
    },
    egress::{admit::syntax, flows::Line},
    runtime,
};

const POLL: Duration = Duration::from_secs(1);
/// A rollout of the controller must not end `--follow`.
const MOST_FAILURES: u32 = 60;

/// Show the connections that left through gateways with flow logs, and the pod that made each
///
/// It prints those that the controller still keeps, oldest first. Without a gateway they are those of the namespace's pods.
/// Only someone who may view every namespace sees other namespaces' pods.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  postern flows -n shop payments --egress-port 41873 --at 14:02
  postern flows -n shop --pod api-0 --to 203.0.113.7:443 --since 10m
  postern flows -A -f -o json")]
pub struct Args {
    /// The gateway [default: any]
    #[arg(value_name = "[NAMESPACE/]GATEWAY")]
    gateway: Option<String>,
    /// The namespace of the gateway or, without one, of the pods
    #[arg(long, short)]
    namespace: Option<String>,
    /// Every gateway's connections
    #[arg(long, short = 'A', conflicts_with_all = ["gateway", "namespace"])]
    all_namespaces: bool,
    /// Go on printing connections as they end. Open ones are left out
    #[arg(long, short, conflicts_with_all = ["at", "until"])]
    follow: bool,
    /// Only this pod's
    #[arg(long, value_name = "[NAMESPACE/]POD")]
    pod: Option<String>,
    /// Only those of this namespace's pods
    #[arg(long, value_name = "NAMESPACE")]
    source_namespace: Option<String>,
    /// Only those to an address, an address and a port, a network, or a port
    #[arg(long, visible_alias = "destination", value_parser = destination, value_name = "ADDRESS[:PORT]|CIDR|:PORT")]
    to: Option<(Option<IpNet>, Option<u16>)>,
    /// Only those that the outside saw from this address
    #[arg(long, value_name = "ADDRESS")]
    egress_ip: Option<IpAddr>,
    /// Only those that the outside saw from this port
    #[arg(long, value_name = "PORT")]
    egress_port: Option<u16>,
    /// Only those that a gateway dropped, as their destination is not listed
    #[arg(long, conflicts_with_all = ["egress_ip", "egress_port"])]
    denied: bool,
    /// Only those that were open at a time, such as 14:02 by the local clock, which is that whole minute
    #[arg(long, value_parser = moment, value_name = "TIME", conflicts_with_all = ["since", "until"])]
    at: Option<Range<Timestamp>>,
    /// Only those that were open at or after a time, or one that long ago, such as 10m
    #[arg(long, value_parser = moment, value_name = "TIME")]
    since: Option<Range<Timestamp>>,
    /// Only those that were open at or before a time
    #[arg(long, value_parser = moment, value_name = "TIME")]
    until: Option<Range<Timestamp>>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    kube: options::Kube,
}

fn moment(text: &str) -> Result<Range<Timestamp>, String> {
    moment::parse(text, &Zoned::now())
}

fn destination(text: &str) -> Result<(Option<IpNet>, Option<u16>), &'static str> {
    let with_port = || text.trim().parse::<SocketAddr>().ok().map(|it| (Some(it.ip().into()), Some(it.port())));
    let only_port = || Some((None, Some(text.trim().strip_prefix(':')?.parse().ok()?)));
    let parsed = network(text).ok().map(|network| (Some(network), None)).or_else(with_port).or_else(only_port);
    parsed.ok_or("write it as 203.0.113.7, 203.0.113.7:443, [2001:db8::7]:443, 203.0.113.0/24 or :443")
}

/// Splits `[NAMESPACE/]NAME`.
fn qualified(text: Option<&str>) -> anyhow::Result<(Option<String>, Option<String>)> {
    let Some(text) = text else { return Ok((None, None)) };
    let (namespace, name) = text.split_once('/').map_or((None, text), |(namespace, name)| (Some(namespace), name));
    ensure!(
        namespace.into_iter().chain([name]).all(|it| syntax::name(it).is_ok()),
        "{text:?} is not NAME or NAMESPACE/NAME"
    );
    Ok((namespace.map(Into::into), Some(name.into())))
}

impl Args {
    /// Returns the namespace that it names too.
    fn spec(&self) -> anyhow::Result<(Option<String>, Spec)> {
        let ((of_gateway, gateway), (of_pod, pod)) =
            (qualified(self.gateway.as_deref())?, qualified(self.pod.as_deref())?);
        let (destination, destination_port) = self.to.unwrap_or_default();
        let since = self.at.as_ref().or(self.since.as_ref()).map(|range| range.start.as_millisecond());
        let until = self.at.as_ref().or(self.until.as_ref()).map(|range| range.end.as_millisecond());
        ensure!(since.zip(until).is_none_or(|(since, until)| since < until), "--since is later than --until");
        let source_namespace = of_pod.or_else(|| self.source_namespace.clone());
        let namespace = of_gateway.or_else(|| self.namespace.clone());
        let namespace = namespace.or_else(|| source_namespace.clone().filter(|_| gateway.is_none()));
        ensure!(
            namespace.as_deref().is_none_or(|it| syntax::name(it).is_ok()),
            "{:?} is no namespace's name",
            namespace.unwrap_or_default()
        );
        let spec = Spec {
            all_namespaces: self.all_namespaces,
            egress_ip: self.egress_ip,
            egress_port: self.egress_port,
            open: !self.follow,
            denied: self.denied,
            gateway,
            source_namespace,
            pod,
            destination,
            destination_port,
            since,
            until,
            ..Spec::default()
        };
        Ok((namespace, spec))
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let ((namespace, spec), client) = (args.spec()?, args.kube.client().await?);
    let (namespace, gateway) = (namespace.unwrap_or_else(|| client.default_namespace().into()), spec.gateway.clone());
    let mut pages = Pages::new(runtime::api(&client, KIND, Some(&namespace)), spec);
    let mut lines = pages.rest().await?;
    if lines.is_empty() {
        if let Some(name) = &gateway {
            check_gateway(&client, &namespace, name).await?;
        }
        if !args.follow {
            let hint = if gateway.is_none() { " Only gateways with spec.flowLogs.enabled record them." } else { "" };
            eprintln!("No connection matches.{hint}");
        }
    }
    let (mut has_heading, mut failures) = (false, 0);
    while print(&lines, args.output.format, &mut has_heading)? && args.follow {
        tokio::time::sleep(POLL).await;
        (lines, failures) = match pages.rest().await {
            Ok(lines) => (lines, 0),
            Err(error) if failures >= MOST_FAILURES => return Err(error),
            Err(error) => {
                (failures == 0).then(|| eprintln!("warning: {error:#}; trying again"));
                (Vec::new(), failures + 1)
            }
        };
    }
    Ok(())
}

/// A gateway that is gone may still have records, so this only explains why there are none.
async fn check_gateway(client: &Client, namespace: &str, name: &str) -> anyhow::Result<()> {
    let found = live::with_timeout(runtime::api(client, Gateway::KIND, Some(namespace)).get_opt(name)).await?;
    let Some(gateway) = found.map_err(|error| anyhow!(runtime::describe_error(error)))? else {
        bail!("there is no gateway {name} in the namespace {namespace}");
    };
    let gateway: Gateway = serde_json::from_value(json!(gateway)).context("cannot read the gateway")?;
    ensure!(gateway.spec.has_flow_logs(), "{namespace}/{name} records no flows; set spec.flowLogs.enabled");
    Ok(())
}

/// Returns whether anyone still reads.
fn print(lines: &[Line], format: Format, has_heading: &mut bool) -> anyhow::Result<bool> {
    let text: String = match format {
        Format::Json => lines.iter().map(Line::json).collect(),
        Format::Yaml => {
            lines.iter().map(|line| Ok(format!("---\n{}", output::yaml(line)?))).collect::<anyhow::Result<_>>()?
        }
        Format::Text if lines.is_empty() => String::new(),
        Format::Text => {
            let heading =
                ["START", "SECONDS", "PROTOCOL", "POD", "SOURCE", "EGRESS", "DESTINATION", "SENT", "RECEIVED"];
            let (heading, zone) = (heading.map(String::from).into(), TimeZone::system());
            let table =
                output::table(&[heading].into_iter().chain(lines.iter().map(|it| row(it, &zone))).collect::<Vec<_>>());
            table.split_inclusive('\n').skip(std::mem::replace(has_heading, true).into()).collect()
        }
    };
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write the output"),
    }
}

fn row(line: &Line, zone: &TimeZone) -> Vec<String> {
    let Line { protocol, source, egress, destination, start, end, outbound, inbound, incomplete, .. } = line;
    let at_least = if *incomplete { "+" } else { "" };
    let pod = source.namespace.as_ref().zip(source.pod.as_ref()).map(|(namespace, pod)| format!("{namespace}/{pod}"));
    let ends =
        [Some((source.ip, source.port)), egress.map(|it| (it.ip, it.port)), Some((destination.ip, destination.port))];
    let ends = ends.map(|end| end.map_or("denied".into(), |end| SocketAddr::from(end).to_string()));
    let first = [
        start.to_zoned(zone.clone()).strftime("%FT%T%:z").to_string(),
        end.map_or("open".into(), |end| format!("{:.1}", end.duration_since(*start).as_secs_f64().max(0.0))),
        protocol.clone(),
        pod.unwrap_or_else(|| "-".into()),
    ];
    let volumes = [outbound, inbound].map(|volume| format!("{}{at_least}", volume.bytes));
    first.into_iter().chain(ends).chain(volumes).collect()
}
