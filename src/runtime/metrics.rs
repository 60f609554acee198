//! The metrics of the runtime, and those that every controller keeps.

use std::{
    fmt,
    time::{Duration, SystemTime},
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{
        MetricType,
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::{Watches, lease::Leadership, step::Counts};

type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Clone)]
pub struct Controllers {
    reconciles: Family<Labels<2>, Counter>,
    duration: Histogram,
    queue: Family<Labels<1>, Gauge>,
    writes: Family<Labels<1>, Counter>,
    pending: Family<Labels<1>, Gauge>,
    contested: Family<Labels<1>, Gauge>,
}

impl Controllers {
    pub fn new(registry: &mut Registry) -> Self {
        let this = Self {
            reconciles: Family::default(),
            duration: Histogram::new(exponential_buckets(0.001, 3.0, 10)),
            queue: Family::default(),
            writes: Family::default(),
            pending: Family::default(),
            contested: Family::default(),
        };
        registry.register("postern_reconciles", "Objects reconciled", this.reconciles.clone());
        registry.register(
            "postern_reconcile_duration_seconds",
            "Time to plan one batch of changes",
            this.duration.clone(),
        );
        registry.register("postern_queue_depth", "Objects with writes waiting or under way", this.queue.clone());
        registry.register("postern_writes", "Writes sent to OVN and the API server", this.writes.clone());
        registry.register("postern_pending_changes", "Writes that observe mode holds back", this.pending.clone());
        let help = "Objects that are left alone, because another controller undoes or refuses their writes";
        registry.register("postern_contested_objects", help, this.contested.clone());
        this
    }

    pub fn stepped(&self, module: &'static str, took: Duration, counts: Counts) {
        for (result, count) in [("success", counts.succeeded), ("error", counts.failed)] {
            if count > 0 {
                self.reconciles.get_or_create(&[("module", module), ("result", result)]).inc_by(count);
            }
        }
        self.duration.observe(took.as_secs_f64());
        self.set_gauges(module, counts);
    }

    pub fn set_gauges(&self, module: &'static str, counts: Counts) {
        for (gauges, value) in [(&self.queue, counts.queued), (&self.contested, counts.contested)] {
            gauges.get_or_create(&[("module", module)]).set(value.try_into().unwrap_or(i64::MAX));
        }
    }

    pub fn is_contested(&self, module: &'static str) -> bool {
        self.contested.get(&[("module", module)]).is_some_and(|gauge| gauge.get() > 0)
    }

    pub fn held_back(&self, module: &'static str, writes: usize) {
        self.pending.get_or_create(&[("module", module)]).set(writes.try_into().unwrap_or(i64::MAX));
    }

    pub fn wrote(&self, target: &'static str) {
        self.writes.get_or_create(&[("target", target)]).inc();
    }
}

/// Writes metrics whose values are read at each scrape.
pub struct Scrape<'a>(DescriptorEncoder<'a>);

impl Scrape<'_> {
    pub fn flag(&mut self, name: &str, help: &str, value: bool) -> fmt::Result {
        ConstGauge::new(i64::from(value)).encode(self.0.encode_descriptor(name, help, None, MetricType::Gauge)?)
    }

    pub fn counter(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        ConstCounter::new(value).encode(self.0.encode_descriptor(name, help, None, MetricType::Counter)?)
    }

    /// One counter for each set of values of `labels`.
    pub fn counters<const N: usize>(
        &mut self,
        (name, help): (&str, &str),
        labels: [&str; N],
        values: impl IntoIterator<Item = ([String; N], u64)>,
    ) -> fmt::Result {
        self.family((name, help, MetricType::Counter), labels, values, ConstCounter::new)
    }

    /// One gauge for each set of values of `labels`.
    pub fn gauges<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&str; N],
        values: impl IntoIterator<Item = ([String; N], u64)>,
    ) -> fmt::Result {
        let gauge = |value: u64| ConstGauge::new(value.try_into().unwrap_or(i64::MAX));
        self.family((name, help, MetricType::Gauge), labels, values, gauge)
    }

    fn family<const N: usize, M: EncodeMetric>(
        &mut self,
        (name, help, kind): (&str, &str, MetricType),
        labels: [&str; N],
        values: impl IntoIterator<Item = ([String; N], u64)>,
        metric: impl Fn(u64) -> M,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        values.into_iter().try_for_each(|(keys, value)| {
            let labels: Vec<_> = labels.into_iter().zip(keys).collect();
            metric(value).encode(family.encode_family(&labels)?)
        })
    }
}

struct Sampler<F>(F);

impl<F> fmt::Debug for Sampler<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sampler")
    }
}

impl<F: Fn(&mut Scrape) -> fmt::Result + Send + Sync + 'static> Collector for Sampler<F> {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        self.0(&mut Scrape(encoder))
    }
}

/// Calls `sample` at each scrape.
pub fn on_scrape(registry: &mut Registry, sample: impl Fn(&mut Scrape) -> fmt::Result + Send + Sync + 'static) {
    registry.register_collector(Box::new(Sampler(sample)));
}

/// Registers the state of the process itself. `expiries` gives the end of each certificate's life.
pub fn register(
    registry: &mut Registry,
    watches: Watches,
    leadership: Leadership,
    expiries: impl Fn() -> [(&'static str, Option<SystemTime>); 2] + Send + Sync + 'static,
) {
    on_scrape(registry, move |scrape| {
        scrape.flag("postern_leader", "Whether this replica holds the Lease.", leadership.leads())?;
        let health = watches.health();
        scrape.gauges(
            "postern_watch_stale_seconds",
            "How long a watch has been failing.",
            ["kind"],
            health.iter().map(|watch| ([watch.kind.resource()], watch.stale.as_secs())),
        )?;
        scrape.gauges(
            "postern_undecodable_objects",
            "Objects that cannot be read, and are kept in their last good form.",
            ["kind"],
            health.iter().map(|watch| ([watch.kind.resource()], watch.undecodable as u64)),
        )?;
        let seconds = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        scrape.gauges(
            "postern_certificate_expiry_timestamp_seconds",
            "When a webhook certificate expires.",
            ["certificate"],
            expiries().into_iter().filter_map(|(name, time)| Some(([name.into()], seconds(time?)))),
        )
    });
}
