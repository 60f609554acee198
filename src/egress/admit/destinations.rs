//! The rules for a gateway's ports and names, and for what becomes of the traffic that it does not list.

use std::net::IpAddr;

use agent::settings::{DNS_PORT, Filter, MOST_RESOLVERS};

use super::{
    Subject,
    report::{FindingsBuilder, Quoted},
    syntax,
};
use crate::{
    api::{
        Key,
        gateway::{
            limits,
            v2::{self, Otherwise, WhenUnavailable},
        },
        net::{NamePattern, NetSet, PortRange, Ports, Protocol},
        views::Pod,
    },
    egress::{
        names::CLUSTER_DNS,
        spec::{Ranges, Spec},
    },
};

const FIELD: &str = "spec.destinations";

fn port_range(&v2::Port { protocol, port, end_port }: &v2::Port) -> Result<PortRange, (&'static str, String)> {
    let number = |field, least: u16, value: i32| {
        let fitting = u16::try_from(value).ok().filter(|number| *number >= least);
        fitting.ok_or_else(|| (field, format!("must be from {least} to {}, not {value}", u16::MAX)))
    };
    let first = number("port", 1, port)?;
    Ok(PortRange { protocol, first, last: number("endPort", first, end_port.unwrap_or(port))? })
}

/// The parts of a spec that say where its traffic goes. What cannot be read takes more traffic, never less.
pub(super) fn parse(destinations: &v2::Destinations) -> Spec {
    let v2::Destinations { include, exclude, names, resolvers, ports, otherwise } = destinations;
    let set = |list: &[String]| syntax::networks(list).take(limits::DESTINATIONS).collect::<NetSet>();
    let (included, excluded) =
        (if include.is_empty() && names.is_empty() { NetSet::everything() } else { set(include) }, set(exclude));
    let ports = Ports::from(
        ports.iter().take(limits::PORTS).map(port_range).collect::<Result<Vec<_>, _>>().unwrap_or_default(),
    );
    let listed = if names.is_empty() { included.without(&excluded) } else { NetSet::everything().without(&excluded) };
    let is_bypassed = *otherwise != Some(Otherwise::Drop) && names.is_empty();
    let names = names.iter().take(limits::NAMES).filter_map(|name| name.clone().try_into().ok()).collect();
    let (include, exclude) = (included.networks().into(), excluded.networks().into());
    let filter = Some(Filter { include, exclude, names, ports: ports.clone() });
    if is_bypassed {
        // OVN has no ports to go by in a fragment or an ICMP error, so the agents look again.
        let filter = filter.filter(|_| !ports.is_all());
        return Spec { destinations: listed.clone(), ports, filter, listed, ..Spec::default() };
    }
    Spec {
        destinations: NetSet::everything(),
        filter,
        resolvers: resolvers.iter().take(MOST_RESOLVERS).filter_map(|text| syntax::address(text).ok()).collect(),
        listed,
        ..Spec::default()
    }
}

pub(super) fn check(subject: &Subject, parsed: &Spec, report: &mut FindingsBuilder) {
    let v2::Destinations { include, exclude, names, ports, otherwise, .. } = &subject.spec.destinations;
    report.at_most(format_args!("{FIELD}.ports"), ports.len(), limits::PORTS, "entries");
    for (index, port) in ports.iter().enumerate().take(limits::PORTS) {
        if let Err((field, reason)) = port_range(port) {
            report.error(format_args!("{FIELD}.ports[{index}].{field}"), reason);
        }
    }
    if *otherwise == Some(Otherwise::Drop) && subject.spec.when_unavailable == WhenUnavailable::Bypass {
        let message =
            "Bypass would let out what destinations.otherwise drops, whenever no replica serves; remove one of them";
        report.error("spec.whenUnavailable", message);
    }
    if *otherwise == Some(Otherwise::Drop)
        && ports.is_empty()
        && [include, exclude, names].iter().all(|it| it.is_empty())
    {
        let message = "would drop nothing, as an empty list means everything; to drop all, set replicas to 0";
        report.error(format_args!("{FIELD}.otherwise"), message);
    }
    check_names(subject, parsed, report);
    check_resolvers(subject, report);
    if let Some(filter) = parsed.filter.as_ref().filter(|it| it.names.is_empty() && !parsed.untranslated.is_empty())
        && !filter.ports.is_all()
    {
        let message = "hold for every packet of a source with snat: false, so its replies to connections from outside are not listed";
        report.warn(format_args!("{FIELD}.ports"), message);
    }
}

fn check_names(subject: &Subject, parsed: &Spec, report: &mut FindingsBuilder) {
    let (v2::Destinations { names, otherwise, .. }, field) = (&subject.spec.destinations, format!("{FIELD}.names"));
    report.at_most(&field, names.len(), limits::NAMES, "entries");
    for (index, text) in names.iter().enumerate().take(limits::NAMES) {
        let (field, shown) = (format_args!("{field}[{index}]"), Quoted(text));
        match NamePattern::try_from(text.clone()) {
            Err(reason) if syntax::network(text).is_ok() => {
                report.error(field, format_args!("{shown} {reason}; list it in include"));
            }
            Err(reason) => report.error(field, format_args!("{shown} {reason}")),
            Ok(name) if !name.is_wildcard() && !name.to_string().contains('.') => {
                report.warn(
                    field,
                    format_args!("{shown} has one label, and no search domain is added to it; write the whole name"),
                );
            }
            Ok(_) => {}
        }
    }
    if names.is_empty() {
        return;
    }
    if *otherwise != Some(Otherwise::Drop) {
        let why = "a name's addresses are known only at the gateway, so it takes all traffic to the outside";
        report.error(format_args!("{FIELD}.otherwise"), format_args!("must be Drop with names: {why}"));
    }
    if !parsed.untranslated.is_empty() {
        report
            .error(&field, "cannot be set with snat: false, as an untracked connection would end with its DNS record");
    }
}

fn check_resolvers(subject: &Subject, report: &mut FindingsBuilder) {
    let (v2::Destinations { names, resolvers, .. }, field) = (&subject.spec.destinations, format!("{FIELD}.resolvers"));
    report.at_most(&field, resolvers.len(), MOST_RESOLVERS, "entries");
    if names.is_empty() && !resolvers.is_empty() {
        report.error(&field, "has no effect without names; to let sources reach a name server, list it in include");
    } else if !names.is_empty() && resolvers.is_empty() && subject.vpc() != subject.config.cluster_router {
        report.error(&field, "is required with names in a custom VPC; list the name servers that its pods ask");
    }
    for (index, text) in resolvers.iter().enumerate().take(MOST_RESOLVERS) {
        let fault = match syntax::address(text) {
            Ok(address) if resolvers[..index].iter().any(|it| it.parse() == Ok(address)) => {
                format!("{address} is listed twice; remove one")
            }
            Ok(address) if syntax::is_special(address) => format!("{address} is not the address of a host"),
            Ok(address) => {
                if subject.is_routed_in_vpc(address) {
                    let message = "is a pod's address, whose queries cannot be sent to a gateway; list its Service's";
                    report.warn(format_args!("{field}[{index}]"), message);
                }
                continue;
            }
            Err(reason) => reason + "; of a Service, list the cluster address",
        };
        report.error(format_args!("{field}[{index}]"), fault);
    }
}

/// The cluster's name servers ask others outside, on behalf of every pod.
pub(super) fn check_name_servers(subject: &Subject, spec: &Spec, report: &mut FindingsBuilder) {
    let (cluster, dns) = (subject.cluster, Key::new(CLUSTER_DNS.0, CLUSTER_DNS.1));
    let filter = spec.filter.as_ref().filter(|_| subject.spec.destinations.otherwise == Some(Otherwise::Drop));
    let reaches_any = |it: &Filter| {
        it.include.iter().any(|network| network.prefix_len() == 0) && it.ports.contains(Protocol::Udp, DNS_PORT)
    };
    if subject.is_for_tenant || filter.is_none_or(reaches_any) {
        return;
    }
    let (namespace, ranges) = (cluster.namespace_labels(&dns.namespace), subject.all_networks(&spec.ranges));
    let mut servers =
        cluster.pods.in_namespace(&dns.namespace).filter(|(_, pod)| pod.labels.get("k8s-app") == Some(&dns.name));
    let is_source = |pod: &Pod| {
        let is_within = |ranges: &Ranges| pod.endpoint().is_some_and(|it| subject.all_networks(ranges).contains(it));
        pod.endpoint().is_some_and(|address| ranges.contains(address))
            || spec
                .pods
                .iter()
                .any(|it| it.matches(&namespace, &pod.labels) && it.within.as_ref().is_none_or(is_within))
    };
    if let Some((pod, _)) = servers.find(|(_, pod)| spec.vpc == subject.config.cluster_router && is_source(pod)) {
        let message = format!(
            "the name server {pod} is a source, so no pod of the cluster can look up an outside name unless the \
             servers that it asks are listed; leave its namespace out with sources[].except"
        );
        report.warn(format_args!("{FIELD}.otherwise"), message);
    }
}

/// Whether the gateway forwards TCP to this address and port, whatever names have been looked up.
pub(super) fn lists(spec: &Spec, address: IpAddr, port: u16) -> bool {
    let passes = |filter: &Filter| filter.ports.contains(Protocol::Tcp, port) && filter.includes(address);
    spec.listed.contains(address) && spec.filter.as_ref().is_none_or(passes)
}
