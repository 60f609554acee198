//! Answers a `FlowQuery` from the store, with no more than the reader may see.

use k8s_openapi::jiff::Timestamp;

use super::{Loss, Nanoseconds, Record, Store};
use crate::api::{
    Key,
    flow_query::{Spec, Status},
};

/// Records in one answer, which is then about a megabyte.
const PAGE: usize = 2500;
const MILLISECOND: Nanoseconds = 1_000_000;

/// Who asks.
pub struct Reader<'a> {
    /// Where RBAC has let the query be made.
    pub namespace: &'a str,
    /// An earlier namespace of the same name may have been somebody else's.
    pub namespace_created: Nanoseconds,
    /// Whether it may ask in every namespace.
    pub sees_all: bool,
}

fn nanoseconds(milliseconds: i64) -> Nanoseconds {
    u64::try_from(milliseconds).unwrap_or_default().saturating_mul(MILLISECOND)
}

impl Reader<'_> {
    fn wants(&self, spec: &Spec, Record { flow, pod, start, end, is_denied, .. }: &Record) -> bool {
        let namespace = pod.as_deref().map(|pod| pod.namespace.as_str());
        let is_own = namespace == Some(self.namespace);
        let is_visible = if self.sees_all {
            is_own || spec.all_namespaces || spec.gateway.is_some()
        } else {
            is_own && *start >= self.namespace_created
        };
        is_visible
            && spec.source_namespace.as_deref().is_none_or(|it| namespace == Some(it))
            && spec.pod.as_ref().is_none_or(|it| pod.as_ref().is_some_and(|pod| pod.name == *it))
            && spec.destination.is_none_or(|it| it.contains(&flow.destination.ip()))
            && spec.destination_port.is_none_or(|it| it == flow.destination.port())
            && spec.egress_ip.is_none_or(|it| !is_denied && it == flow.egress.ip())
            && spec.egress_port.is_none_or(|it| !is_denied && it == flow.egress.port())
            && (*is_denied || !spec.denied)
            && spec.since.zip(*end).is_none_or(|(since, end)| end >= nanoseconds(since))
            && spec.until.is_none_or(|until| *start < nanoseconds(until))
    }

    fn may_name(&self, gateway: &Key) -> bool {
        self.sees_all || gateway.namespace == self.namespace
    }
}

impl Store {
    /// `replica` names this run of the controller.
    pub fn answer(&self, spec: &Spec, reader: &Reader, replica: &str) -> Status {
        if spec.all_namespaces && !reader.sees_all {
            return Status {
                error: "you may not read flows in every namespace; name yours with -n".into(),
                ..Status::default()
            };
        }
        let after = spec.cursors.get(replica).copied().unwrap_or_default();
        let is_asked =
            |key: &Key| spec.gateway.as_ref().is_none_or(|it| key.namespace == reader.namespace && key.name == *it);
        let (mut found, mut warnings) = (Vec::new(), Vec::new());
        for (key, flows) in self.gateways().filter(|(key, _)| is_asked(key)) {
            let ended = flows.records.range(flows.records.partition_point(|(number, _)| *number <= after)..);
            let ended = ended.filter(|(_, record)| reader.wants(spec, record)).take(PAGE + 1);
            found.extend(ended.map(|(number, record)| (*number, Record::clone(record))));
            let open = spec.open.then(|| flows.connections.records()).into_iter().flatten();
            found.extend(open.filter(|(number, record)| *number > after && reader.wants(spec, record)));

            if key.namespace == reader.namespace || spec.all_namespaces {
                let lost = flows.lost[Loss::Agent as usize];
                let forgotten =
                    flows.forgotten_until.filter(|until| spec.since.is_none_or(|it| nanoseconds(it) <= *until));
                let forgotten = forgotten.and_then(|it| Timestamp::from_nanosecond(it.into()).ok());
                let gaps = (flows.unread.values().cloned())
                    .chain((lost > 0).then(|| format!("its agents lost {lost} records")))
                    .chain(forgotten.map(|until| {
                        format!("records that ended before {until:.0} may be missing, as only recent ones are kept")
                    }));
                warnings.extend(gaps.map(|gap| format!("{key}: {gap}")));
            }
        }
        found.sort_unstable_by_key(|(number, _)| *number);
        let more = found.len() > PAGE;
        found.truncate(PAGE);
        let next = found.last().filter(|_| more).map_or(self.last_number, |(number, _)| *number);
        let lines = found.iter().map(|(_, record)| {
            let mut line = record.line();
            line.gateway.take_if(|_| !reader.may_name(&record.gateway));
            line.json()
        });
        Status { records: lines.collect(), replica: replica.into(), next, more, warnings, error: String::new() }
    }
}
