//! The rules for which traffic a gateway takes: its sources and destinations.

use std::{collections::BTreeSet, fmt::Display};

use ipnet::IpNet;

use super::{Subject, destinations, report::FindingsBuilder, selectors, syntax};
use crate::{
    api::{
        Selector,
        gateway::{limits, v2},
        net::Family,
    },
    egress::spec::{PodSelector, PodSource, Ranges, Spec},
};

pub(super) fn pod_selector(pods: &v2::Pods) -> PodSelector {
    let parse = |selector: &Option<_>| selector.as_ref().map(Selector::from).unwrap_or_default();
    PodSelector { namespaces: parse(&pods.namespace_selector), pods: parse(&pods.pod_selector) }
}

/// `None` for an entry that is taken whole, by its addresses.
pub(super) fn pod_source(source: &v2::Source) -> Option<PodSource> {
    (source.pods.is_some() || !source.except.is_empty()).then(|| PodSource {
        selector: source.pods.as_ref().map(pod_selector).unwrap_or_default(),
        except: source.except.iter().map(pod_selector).collect(),
        within: source.pods.is_none().then(|| ranges([source].into_iter())),
    })
}

fn ranges<'a>(sources: impl Iterator<Item = &'a v2::Source> + Clone) -> Ranges {
    Ranges {
        subnets: sources.clone().flat_map(|source| source.subnets.iter().cloned()).collect(),
        cidrs: sources.flat_map(|source| syntax::networks(&source.cidrs)).collect(),
    }
}

fn untranslated(spec: &v2::Spec) -> impl Iterator<Item = &v2::Source> + Clone {
    spec.sources.iter().filter(|source| source.snat == Some(false))
}

/// The parts of a spec that say which traffic it takes, without the entries that [`check`] refuses.
pub(super) fn parse(spec: &v2::Spec) -> Spec {
    Spec {
        pods: spec.sources.iter().filter_map(pod_source).collect(),
        ranges: ranges(spec.sources.iter().filter(|source| source.except.is_empty())),
        untranslated: ranges(untranslated(spec)),
        precedence: spec.precedence,
        ..destinations::parse(&spec.destinations)
    }
}

pub(super) fn check(subject: &Subject, parsed: &Spec, report: &mut FindingsBuilder) {
    let spec = subject.spec;
    if spec.sources.is_empty() {
        let entry = if report.is_v1() { "policy or selector" } else { "entry" };
        report.error("spec.sources", format_args!("the gateway has no sources; add at least one {entry}"));
    }
    if subject.is_ours() {
        let size = |source: &v2::Source| source.subnets.len() + source.cidrs.len();
        let (all, kept) = (spec.sources.iter().map(size).sum(), untranslated(spec).map(size).sum());
        report.at_most("spec.sources", spec.sources.len(), limits::SOURCES, "source entries");
        report.at_most("spec.sources", all, limits::RANGES, "subnets and CIDRs");
        report.at_most("spec.sources", kept, limits::UNTRANSLATED, "subnets and CIDRs with snat: false");
    }

    let mut rules = Rules { subject, report, warned: BTreeSet::new() };
    for (index, source) in spec.sources.iter().enumerate() {
        rules.source(source, &format!("spec.sources[{index}]"));
    }
    let v2::Destinations { include, exclude, .. } = &spec.destinations;
    for (name, list) in [("include", include), ("exclude", exclude)] {
        let path = format!("spec.destinations.{name}");
        rules.report.at_most(&path, list.len(), limits::DESTINATIONS, "entries");
        rules.cidrs(list, &path, name == "include");
    }
    destinations::check(subject, parsed, report);
    if parsed.listed.is_empty() && (include.is_empty() || syntax::networks(include).next().is_some()) {
        report.error("spec.destinations.exclude", "leaves no destination; exclude less, or include more");
    }
}

struct Rules<'a, 'b> {
    subject: &'a Subject<'a>,
    report: &'b mut FindingsBuilder,
    /// Families that have been looked at. One warning for each is enough.
    warned: BTreeSet<Family>,
}

impl Rules<'_, '_> {
    fn source(&mut self, source: &v2::Source, path: &str) {
        let has_ranges = !source.subnets.is_empty() || !source.cidrs.is_empty();
        if let Some(pods) = &source.pods {
            if has_ranges {
                self.report.error(path, "has pods as well as subnets or cidrs; split it into two entries");
            }
            if source.snat == Some(false) {
                let message = "pods are always translated; to keep their addresses, list their subnets or cidrs";
                self.report.error(format_args!("{path}.snat"), message);
            }
            self.pods(pods, &format!("{path}.pods"));
            // Selected pods may be in any subnet of the VPC, and most are in the default one.
            let default = super::default_subnet(self.subject.vpc(), self.subject.cluster);
            for block in self.subject.cluster.subnets.named(default).into_iter().flat_map(|subnet| &subnet.blocks) {
                self.carried(block.network, format_args!("{path}.pods"));
            }
        } else if !has_ranges {
            let fields = if self.report.is_v1() { "subnets or ipBlocks" } else { "pods, subnets or cidrs" };
            self.report.error(path, format_args!("the entry is empty; give it {fields}"));
        }
        for (index, name) in source.subnets.iter().enumerate() {
            let field = format!("{path}.subnets[{index}]");
            if let Some(subnet) = self.subject.subnet(name, &field, self.report) {
                self.subject.check_in_vpc(name, subnet, &field, self.report);
                subnet.blocks.iter().for_each(|block| self.carried(block.network, &field));
            }
        }
        self.cidrs(&source.cidrs, &format!("{path}.cidrs"), true);
        self.exceptions(source, &format!("{path}.except"));
    }

    fn exceptions(&mut self, source: &v2::Source, path: &str) {
        self.report.at_most(path, source.except.len(), limits::EXCEPTIONS, "exceptions in one entry");
        if !source.except.is_empty() && source.pods.is_none() && source.snat == Some(false) {
            self.report.error(path, "cannot be set with snat: false; list narrower cidrs instead");
        }
        for (index, pods) in source.except.iter().enumerate() {
            let path = format!("{path}[{index}]");
            if pod_selector(pods) == PodSelector::default() {
                self.report.error(
                    &path,
                    "leaves out every pod; give it a namespaceSelector or a podSelector that is not empty",
                );
            }
            self.pods(pods, &path);
        }
    }

    fn pods(&mut self, pods: &v2::Pods, path: &str) {
        for (name, selector) in [("namespaceSelector", &pods.namespace_selector), ("podSelector", &pods.pod_selector)] {
            let (Some(selector), path) = (selector, format!("{path}.{name}")) else { continue };
            selectors::check_label_selector(selector, &path, self.report);
            if !self.subject.is_ours() && selector.match_labels.is_none() && selector.match_expressions.is_none() {
                self.report.error(path, "kube-ovn takes no empty selector; omit it to select everything");
            }
        }
    }

    fn cidrs(&mut self, list: &[String], path: &str, carried: bool) {
        for (index, text) in list.iter().enumerate() {
            let field = format_args!("{path}[{index}]");
            match syntax::network(text) {
                Ok(net) => {
                    if net != net.trunc() {
                        self.report
                            .warn(field, format_args!("{net} has host bits set, and is taken as {}", net.trunc()));
                    }
                    if carried {
                        self.carried(net, field);
                    }
                }
                Err(reason) if path.ends_with("include") && is_host_name(text) => {
                    self.report.error(field, reason + "; list a host name in names");
                }
                Err(reason) => self.report.error(field, reason),
            }
        }
    }

    fn carried(&mut self, net: IpNet, field: impl Display) {
        let (subject, family) = (self.subject, Family::of(net.addr()));
        if !self.warned.insert(family) {
            return;
        }
        let lacks = |name: &str| subject.cluster.subnets.named(name).is_some_and(|it| it.block(family).is_none());
        let sides = [("external", subject.spec.external.subnet.as_str()), ("internal", subject.internal_subnet())];
        if let Some((side, name)) = sides.into_iter().find(|(_, name)| lacks(name)) {
            let message = format!("the {side} subnet {name} has no {family}, so the gateway cannot carry {net}");
            self.report.warn(field, message);
        } else if subject.spec.bfd.enabled == Some(true) {
            self.has_bfd(family);
        }
    }

    fn has_bfd(&mut self, family: Family) {
        let name = self.subject.vpc();
        let port = self.subject.cluster.vpcs.named(name).and_then(|vpc| vpc.bfd_port.as_ref());
        if port.is_some_and(|port| !port.addresses.iter().any(|address| Family::of(*address) == family)) {
            let message = format!(
                "the BFD port of VPC {name} has no {family} address, so {family} flows without BFD; \
                 add one to spec.bfdPort.ip on the Vpc"
            );
            self.report.warn("spec.bfd.enabled", message);
        }
    }
}

fn is_host_name(text: &str) -> bool {
    text.ends_with(char::is_alphabetic) && agent::NamePattern::try_from(text.to_owned()).is_ok()
}
