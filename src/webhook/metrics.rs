//! Counts and times the requests of each route.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

type Labels<const N: usize> = [(&'static str, String); N];

#[derive(Clone)]
pub(super) struct Metrics {
    requests: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
}

impl Metrics {
    pub(super) fn register(registry: &mut Registry) -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets(0.000_25, 2.0, 16));
        let metrics = Self { requests: Family::default(), durations: Family::new_with_constructor(histogram) };
        registry.register("postern_admission_requests", "Webhook requests by result", metrics.requests.clone());
        registry.register(
            "postern_admission_duration_seconds",
            "Time from a webhook request's headers to its answer",
            metrics.durations.clone(),
        );
        metrics
    }

    pub(super) fn record(&self, route: &str, result: &str, duration: Duration) {
        self.requests.get_or_create(&[("route", route.to_owned()), ("result", result.to_owned())]).inc();
        self.durations.get_or_create(&[("route", route.to_owned())]).observe(duration.as_secs_f64());
    }
}
