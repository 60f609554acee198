//! The other gateways of both groups, and the warning for those whose sources overlap.

use std::sync::Arc;

use ipnet::IpNet;
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
    jiff::Timestamp,
};

use super::{
    Subject,
    gateway_index::{GatewayIndex, Listing},
    read::Group,
    report::FindingsBuilder,
    syntax, tenancy, traffic,
};
use crate::{
    api::{
        Key, Labels, Operator, Selector,
        gateway::v2::{self, Gateway},
        net::NetSet,
    },
    egress::spec::{PodSource, Rank, Spec},
};

/// What a tenant is told in place of a gateway's name.
pub const ANOTHERS: &str = "a gateway of another namespace";
/// Overlapping gateways that one review names.
const NAMED: usize = 8;
/// Selector comparisons that one review spends looking for shared pods. They decide only a warning.
const COMPARISONS: usize = 500_000;

pub(super) struct Other<'a> {
    pub key: &'a Key,
    pub spec: &'a v2::Spec,
    pub traffic: &'a Spec,
    /// None for one of kube-ovn's.
    pub ours: Option<&'a Gateway>,
}

impl Other<'_> {
    pub fn group(&self) -> Group {
        if self.ours.is_some() { Group::Postern } else { Group::KubeOvn }
    }

    /// False for one of kube-ovn's.
    pub fn is_younger_than(&self, subject: &Subject) -> bool {
        let created = |metadata: &ObjectMeta| born(metadata.creation_timestamp.as_ref());
        self.ours.is_some_and(|it| (created(subject.metadata), &subject.key) < (created(&it.metadata), self.key))
    }

    /// It costs a signature's check, so ask only once the two are known to clash.
    pub fn is_permitted(&self, subject: &Subject) -> bool {
        self.ours.is_none_or(|gateway| tenancy::is_permitted(gateway, subject.cluster, subject.config))
    }

    pub fn title(&self, subject: &Subject) -> String {
        if subject.is_for_tenant && self.key.namespace != subject.key.namespace {
            return ANOTHERS.into();
        }
        let owner = match self.group() {
            group if group == subject.group => "",
            Group::Postern => "Postern's ",
            Group::KubeOvn => "kube-ovn's ",
        };
        format!("{owner}gateway {}", self.key)
    }
}

/// A gateway that is not stored yet is the youngest.
pub(super) fn born(created: Option<&Time>) -> Timestamp {
    created.map_or(Timestamp::MAX, |time| time.0)
}

pub(super) fn indexes(subject: &Subject) -> [Arc<GatewayIndex>; 2] {
    [subject.cluster.gateways.index(), subject.cluster.kube_ovn_gateways.index()]
}

/// The `listings` without the subject's own.
pub(super) fn others<'a>(
    subject: &Subject,
    listings: impl Iterator<Item = &'a Listing>,
) -> impl Iterator<Item = Other<'a>> {
    listings
        .map(|Listing { key, gateway, traffic }| Other { key, spec: gateway.spec(), traffic, ours: gateway.ours() })
        .filter(|other| *other.key != subject.key || other.group() != subject.group)
}

pub(super) fn check_overlaps(subject: &Subject, spec: &Spec, report: &mut FindingsBuilder) {
    let mut own = Footprint::new(subject, spec);
    let mut named = 0;
    let indexes = indexes(subject);
    let near = others(subject, indexes.iter().flat_map(|it| it.near(subject, spec)));
    for other in near.filter(|other| super::vpc(other.spec, subject.config) == spec.vpc) {
        let theirs = other.traffic;
        if !spec.shares_destinations(theirs) {
            continue;
        }
        let Some((field, shared)) = own.overlap(theirs).filter(|_| other.is_permitted(subject)) else { continue };
        if named == NAMED {
            return report.warn("spec.sources", "overlaps still more gateways, which are not listed");
        }
        named += 1;
        let outcome = match (subject.group, other.ours) {
            (Group::Postern, Some(Gateway { metadata, .. })) => {
                let replicas = [subject.spec, other.spec].map(|spec| spec.replicas);
                winner(
                    [Rank::new(subject.metadata, spec), Rank::new(metadata, theirs)],
                    replicas,
                    v2::is_paused(metadata),
                )
            }
            (Group::Postern, None) => "that gateway wins, because kube-ovn's come before Postern's".into(),
            (Group::KubeOvn, Some(_)) => "this gateway wins, because kube-ovn's come before Postern's".into(),
            (Group::KubeOvn, None) => "kube-ovn does not define which one wins".into(),
        };
        report.warn(field, format_args!("overlaps {} in {shared}; {outcome}", other.title(subject)));
    }
}

/// Who takes the traffic that two of Postern's gateways share. Each pair has the reviewed gateway first.
fn winner([mine, theirs]: [Rank; 2], replicas: [Option<i32>; 2], is_other_paused: bool) -> String {
    if mine < theirs && is_other_paused {
        return "that gateway is paused, so it may keep the traffic that it has until it is unpaused".into();
    }
    let (who, why, [winner, loser]) = if mine < theirs {
        ("this", mine.advantage(&theirs), replicas)
    } else {
        ("that", theirs.advantage(&mine), [replicas[1], replicas[0]])
    };
    let unless = if winner == Some(0) && loser != Some(0) {
        ", but it has no replicas, and unless it has had one the other carries the traffic"
    } else {
        ""
    };
    format!("{who} gateway wins, because {why}{unless}")
}

/// The index of the entry that selects a pod, and the pod's name and labels.
type SelectedPod<'a> = (usize, &'a Key, &'a Labels);
/// For each namespace that holds selected pods: its labels, and those pods.
type Selected<'a> = Vec<(&'a Labels, Vec<SelectedPod<'a>>)>;

/// A gateway's sources, arranged for comparing with many others.
struct Footprint<'a> {
    subject: &'a Subject<'a>,
    networks: NetSet,
    spec: &'a Spec,
    /// Each entry that is followed pod by pod, with its index.
    selectors: Vec<(usize, &'a PodSource)>,
    /// Found when first needed.
    selected: Option<Selected<'a>>,
    budget: usize,
}

fn spend(budget: &mut usize) -> bool {
    *budget = budget.saturating_sub(1);
    *budget > 0
}

/// Pods' addresses are not known here, so they are taken to be in the default subnet.
fn reaches_default_subnet(subject: &Subject, source: &PodSource) -> bool {
    source.within.as_ref().is_none_or(|ranges| {
        let networks = subject.all_networks(ranges);
        subject.networks_of(super::default_subnet(subject.vpc(), subject.cluster)).any(|net| networks.covers(net))
    })
}

/// Whether everything that one selector matches, the other does too.
fn nested(a: &Selector, b: &Selector, budget: &mut usize) -> bool {
    let mut within = |a: &Selector, b: &Selector| a.0.iter().all(|it| b.0.iter().any(|own| spend(budget) && own == it));
    within(a, b) || within(b, a)
}

/// Whether the selectors want different values of one label, so that nothing can match both.
fn apart(a: &Selector, b: &Selector, budget: &mut usize) -> bool {
    let mut pairs = a.0.iter().flat_map(|a| b.0.iter().map(move |b| (a, b))).take_while(|_| spend(budget));
    pairs.any(|(a, b)| match (&a.operator, &b.operator) {
        (Operator::In(left), Operator::In(right)) => a.key == b.key && left.is_disjoint(right),
        _ => false,
    })
}

fn selected<'a>(subject: &'a Subject, selectors: &[(usize, &PodSource)]) -> Selected<'a> {
    let (mut selected, mut budget) = (Vec::new(), COMPARISONS);
    for (key, namespace) in subject.cluster.namespaces.iter() {
        let here: Vec<_> = selectors
            .iter()
            .filter(|(_, it)| spend(&mut budget) && it.selector.namespaces.matches(&namespace.labels))
            .collect();
        let pods: Vec<_> = (subject.cluster.pods.in_namespace(&key.name).take_while(|_| !here.is_empty()))
            .filter(|(_, pod)| pod.live && pod.gateway.is_none())
            .filter_map(|(key, pod)| {
                let (index, _) =
                    here.iter().find(|(_, it)| spend(&mut budget) && it.matches(&namespace.labels, &pod.labels))?;
                Some((*index, key, &pod.labels))
            })
            .collect();
        if !pods.is_empty() {
            selected.push((&namespace.labels, pods));
        }
    }
    selected
}

impl<'a> Footprint<'a> {
    fn new(subject: &'a Subject, spec: &'a Spec) -> Self {
        let indexes = subject.spec.sources.iter().enumerate().filter(|(_, it)| traffic::pod_source(it).is_some());
        let selectors = indexes.map(|(index, _)| index).zip(&spec.pods);
        let selectors: Vec<_> = selectors.filter(|(_, source)| reaches_default_subnet(subject, source)).collect();
        Self {
            subject,
            networks: subject.all_networks(&spec.ranges),
            spec,
            selectors,
            selected: None,
            budget: COMPARISONS,
        }
    }

    /// The first of this gateway's fields that overlaps `theirs`, and what the two share.
    fn overlap(&mut self, theirs: &Spec) -> Option<(String, String)> {
        let subject = self.subject;
        if let Some(name) = theirs.ranges.subnets.intersection(&self.spec.ranges.subnets).next() {
            return Some((self.field(|subnet| subnet == name, |_| false)?, format!("subnet {name}")));
        }
        let networks = subject.all_networks(&theirs.ranges);
        if let Some((field, shared)) = networks.networks().iter().find_map(|net| self.range_touching(*net)) {
            return Some((field, shared.to_string()));
        }
        let sources = || theirs.pods.iter().filter(|source| reaches_default_subnet(subject, source));
        if let Some((index, shared)) = sources().find_map(|source| self.shared_pods(source)) {
            return Some((self.selector_field(index), shared));
        }
        // Pods' addresses are not known here, but a pod is in the default subnet unless it asks for another.
        let default = subject.cluster.vpcs.named(&self.spec.vpc)?.default_subnet.as_deref()?;
        let field = subject.networks_of(default).find_map(|net| match self.selectors.first() {
            Some((index, _)) if networks.touching(net).iter().any(|range| range.contains(&net)) => {
                Some(self.selector_field(*index))
            }
            _ if sources().next().is_none() => None,
            _ => self.range_touching(net).filter(|(_, shared)| *shared == net).map(|(field, _)| field),
        })?;
        Some((field, format!("any selected pod of subnet {default}")))
    }

    fn selector_field(&self, index: usize) -> String {
        format!("spec.sources[{index}]{}", if self.subject.spec.sources[index].pods.is_some() { ".pods" } else { "" })
    }

    fn range_touching(&self, net: IpNet) -> Option<(String, IpNet)> {
        let own = *self.networks.touching(net).first()?;
        let shared = if own.contains(&net) { net } else { own };
        let touches = |it: IpNet| it.contains(&shared) || shared.contains(&it);
        Some((self.field(|name| self.subject.networks_of(name).any(touches), touches)?, shared))
    }

    fn field(&self, subnet: impl Fn(&str) -> bool, cidr: impl Fn(IpNet) -> bool) -> Option<String> {
        self.subject.spec.sources.iter().enumerate().find_map(|(index, source)| {
            let (list, at) = match source.subnets.iter().position(|name| subnet(name)) {
                Some(at) => ("subnets", at),
                None => ("cidrs", source.cidrs.iter().position(|text| syntax::network(text).is_ok_and(&cidr))?),
            };
            Some(format!("spec.sources[{index}].{list}[{at}]"))
        })
    }

    /// Selectors overlap if a pod matches both, or if they are nested, so that one soon will.
    fn shared_pods(&mut self, theirs: &PodSource) -> Option<(usize, String)> {
        let budget = &mut self.budget;
        let mut own = self.selectors.iter().map(|(_, own)| own);
        if own.all(|own| spend(budget) && apart(&own.selector.pods, &theirs.selector.pods, budget)) {
            return None;
        }
        for (namespace, pods) in self.selected.get_or_insert_with(|| selected(self.subject, &self.selectors)) {
            if !spend(budget) {
                return None;
            }
            if theirs.selector.namespaces.matches(namespace)
                && let Some((index, key, _)) =
                    pods.iter().find(|(.., it)| spend(budget) && theirs.matches(namespace, it))
            {
                return Some((*index, format!("pod {key}")));
            }
        }
        let (index, _) = self.selectors.iter().find(|(_, own)| {
            spend(budget)
                && own.except.is_empty()
                && theirs.except.is_empty()
                && nested(&own.selector.namespaces, &theirs.selector.namespaces, budget)
                && nested(&own.selector.pods, &theirs.selector.pods, budget)
        })?;
        Some((*index, "the pods that both select".into()))
    }
}
