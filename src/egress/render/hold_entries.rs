//! Which new pods the API server sends to be held, as pairs of selectors that a webhook can have.
//!
//! They cover every selected pod, and as few others as selectors can tell, since each of those depends on Postern too.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    api::{Cluster, NAMESPACE_NAME, Operator, Requirement, Selector},
    egress::{
        admit::Config,
        resolve::ResolvedGateway,
        spec::{PodSelector, PodSource, Ranges},
    },
};

/// The API server tries every entry on every new pod.
const MOST_ENTRIES: usize = 256;
/// For one source, whose exceptions multiply them.
const MOST_ALTERNATIVES: usize = 16;
/// Of one selector, so that all of them fit into one object.
const MOST_BYTES: usize = 2048;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct HoldEntry {
    pub selector: PodSelector,
    /// Only pods whose annotations choose a subnet or a network.
    pub is_for_annotated: bool,
}

impl HoldEntry {
    pub fn all_of(gateway: &ResolvedGateway, cluster: &Cluster, config: &Config) -> BTreeSet<Self> {
        gateway.held.iter().flat_map(|source| Self::of(source, cluster, config)).collect()
    }

    fn of(source: &PodSource, cluster: &Cluster, config: &Config) -> Vec<Self> {
        let places = match source.within.as_ref().and_then(|ranges| bound_namespaces(ranges, cluster, config)) {
            Some(bound) => bound.into_iter().map(|it| (it, false)).chain([(Selector::default(), true)]).collect(),
            None => vec![(Selector::default(), false)],
        };
        let alternatives = alternatives(source);
        let entries = places.iter().flat_map(|(namespaces, is_for_annotated)| {
            alternatives.iter().map(|selector| {
                let mut entry = Self { selector: selector.clone(), is_for_annotated: *is_for_annotated };
                entry.selector.namespaces.0.extend(namespaces.0.iter().cloned());
                entry.bounded()
            })
        });
        entries.collect()
    }

    /// Leaving out a requirement only widens an entry.
    fn bounded(mut self) -> Self {
        // A tenant's entry must stay within the tenant's namespace, so the shortest list of names has no bound.
        let lists = self.selector.namespaces.0.iter().filter_map(|it| match &it.operator {
            Operator::In(names) if it.key == NAMESPACE_NAME => Some((names.len(), it.clone())),
            _ => None,
        });
        let place = lists.min().map(|(_, requirement)| requirement);
        for (Selector(requirements), kept) in [(&mut self.selector.namespaces, place), (&mut self.selector.pods, None)]
        {
            requirements.sort();
            requirements.dedup();
            let mut room = MOST_BYTES;
            requirements.retain(|it| {
                let size = Selector(vec![it.clone()]).to_string().len() + 50;
                kept.as_ref() == Some(it) || room.checked_sub(size).map(|left| room = left).is_some()
            });
        }
        self
    }

    /// As few entries as match the same pods. Past the limit, the namespaces with the most entries are taken whole.
    pub fn merged(entries: impl Iterator<Item = Self>) -> BTreeSet<Self> {
        let merge_namespaces = |all: Vec<Self>| merge(all.into_iter(), |selector| &mut selector.namespaces);
        let mut exact: Vec<Self> = merge(entries, |it| &mut it.pods).into_iter().map(Self::bounded).collect();
        let mut merged = merge_namespaces(exact.clone());
        let mut counts: BTreeMap<Selector, usize> = BTreeMap::new();
        for entry in &exact {
            *counts.entry(entry.selector.namespaces.clone()).or_default() += 1;
        }
        let mut by_count = Vec::from_iter(counts);
        by_count.sort_by_key(|(_, count)| *count);
        while let Some(mut excess) = merged.len().checked_sub(MOST_ENTRIES).filter(|excess| *excess > 0) {
            let mut whole = BTreeSet::new();
            while let Some((namespaces, count)) = (excess > 0).then(|| by_count.pop()).flatten() {
                whole.insert(namespaces);
                excess = excess.saturating_sub(count);
            }
            if whole.is_empty() {
                return [Self::default()].into();
            }
            for entry in exact.iter_mut().filter(|entry| whole.contains(&entry.selector.namespaces)) {
                entry.selector.pods = Selector::default();
            }
            merged = merge_namespaces(exact.clone());
        }
        merged
    }
}

/// Joins entries that differ only in the values of the first `In` on one side.
fn merge(entries: impl Iterator<Item = HoldEntry>, side: fn(&mut PodSelector) -> &mut Selector) -> BTreeSet<HoldEntry> {
    let mut groups: BTreeMap<(HoldEntry, Option<String>), BTreeSet<String>> = BTreeMap::new();
    for mut entry in entries {
        let Selector(requirements) = side(&mut entry.selector);
        let first = requirements.iter().position(|it| matches!(it.operator, Operator::In(_)));
        let (key, values) = match first.map(|at| requirements.remove(at)) {
            Some(Requirement { key, operator: Operator::In(values) }) => (Some(key), values),
            _ => (None, BTreeSet::new()),
        };
        groups.entry((entry, key)).or_default().extend(values);
    }
    let whole = |((mut entry, key), values): ((HoldEntry, Option<String>), _)| {
        let Selector(requirements) = side(&mut entry.selector);
        requirements.extend(key.map(|key| Requirement { key, operator: Operator::In(values) }));
        requirements.sort();
        entry
    };
    groups.into_iter().map(whole).collect()
}

/// Selectors have no "or" and no "not", so an exception becomes one alternative for each way to miss it.
fn alternatives(source: &PodSource) -> Vec<PodSelector> {
    let mut all = vec![source.selector.clone()];
    for PodSelector { namespaces, pods } in &source.except {
        let ways = namespaces.0.iter().map(|it| (it, true)).chain(pods.0.iter().map(|it| (it, false)));
        if all.len() * ways.clone().count() <= MOST_ALTERNATIVES {
            let narrowed = ways.flat_map(|(requirement, is_of_namespace)| {
                all.iter().cloned().map(move |mut it| {
                    if is_of_namespace { &mut it.namespaces } else { &mut it.pods }.0.push(requirement.negated());
                    it
                })
            });
            all = narrowed.collect();
        }
    }
    all
}

/// The namespaces whose pods get an address in `ranges` without asking. `None` if any namespace's may.
fn bound_namespaces(ranges: &Ranges, cluster: &Cluster, config: &Config) -> Option<Vec<Selector>> {
    let mut bound = Vec::new();
    for (key, subnet) in cluster.subnets.iter() {
        if subnet.blocks.iter().all(|block| ranges.cidrs.touching(block.network).is_empty()) {
            continue;
        }
        bound.extend(subnet.namespaces.iter().cloned());
        let name = subnet.vpc_or(&config.cluster_router);
        let Some(vpc) = cluster.vpcs.named(name).filter(|it| it.default_subnet.as_ref() == Some(&key.name)) else {
            continue;
        };
        if name == config.cluster_router {
            return None;
        }
        bound.extend(
            (!vpc.namespaces.is_empty()).then(|| Selector::of_namespaces(vpc.namespaces.iter().cloned().collect())),
        );
    }
    Some(bound)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::api::Labels;

    fn selector() -> impl Strategy<Value = Selector> {
        let requirement = (0..2, 0..4usize, 0..2).prop_map(|(key, operator, value)| Requirement {
            key: format!("k{key}"),
            operator: Operator::new(["In", "NotIn", "Exists", "DoesNotExist"][operator], &[format!("v{value}")]),
        });
        vec(requirement, 0..3).prop_map(Selector)
    }

    fn pair() -> impl Strategy<Value = PodSelector> {
        (selector(), selector()).prop_map(|(namespaces, pods)| PodSelector { namespaces, pods })
    }

    fn entries(sources: &[PodSource]) -> BTreeSet<HoldEntry> {
        HoldEntry::merged(sources.iter().flat_map(|it| HoldEntry::of(it, &Cluster::default(), &Config::default())))
    }

    proptest! {
        #[test]
        fn the_entries_match_just_the_selected_pods(sources in vec((pair(), vec(pair(), 0..3)), 0..5)) {
            let sources: Vec<_> = sources.into_iter().map(|(selector, except)| PodSource { selector, except, within: None }).collect();
            let labels = |n: usize| -> Labels {
                [("k0", n % 3), ("k1", n / 3)].into_iter().filter(|(_, it)| *it < 2).map(|(key, it)| (key, format!("v{it}"))).collect()
            };
            let entries = entries(&sources);
            for (namespace, pod) in (0..81).map(|n| (labels(n / 9), labels(n % 9))) {
                let is_selected = sources.iter().any(|it| it.matches(&namespace, &pod));
                prop_assert_eq!(entries.iter().any(|it| it.selector.matches(&namespace, &pod)), is_selected);
            }
        }
    }

    #[test]
    fn a_tenants_long_list_of_names_is_left_out_on_either_side() {
        let many = || Selector::of_namespaces((0..1000).map(|n| format!("n{n}")).chain(["shop".into()]).collect());
        let namespaces = Selector([many().0, Selector::of_namespaces(["shop".into()].into()).0].concat());
        let entries =
            entries(&[PodSource { selector: PodSelector { namespaces, pods: many() }, ..PodSource::default() }]);
        let shown: Vec<_> =
            entries.iter().map(|it| format!("{} {}", it.selector.namespaces, it.selector.pods)).collect();
        assert_eq!(shown, [format!("{NAMESPACE_NAME}=shop ")]);
    }

    #[test]
    fn a_tenant_with_too_many_selectors_widens_only_its_own_namespace() {
        let source = |namespace: &str, label: String| {
            let pods = Selector(vec![Requirement { key: label, operator: Operator::Exists }]);
            let namespaces = Selector::of_namespaces([namespace.to_owned()].into());
            PodSource { selector: PodSelector { namespaces, pods }, ..PodSource::default() }
        };
        let sources: Vec<_> =
            (0..1000).map(|n| source("greedy", format!("k{n}"))).chain([source("shop", "api".into())]).collect();
        let shown: Vec<_> =
            entries(&sources).iter().map(|it| format!("{} {}", it.selector.namespaces, it.selector.pods)).collect();
        assert_eq!(shown, [format!("{NAMESPACE_NAME}=greedy "), format!("{NAMESPACE_NAME}=shop api")]);
    }
}
