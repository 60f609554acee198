//! v1's `observability`. One switch in it is v2's `flowLogs`; the rest is kept, and has no effect.

use serde_json::{Value, json};

pub const FIELD: &str = "observability";
pub const FLOW_LOGS: &str = "flowLogs";

/// Returns `flowLogs`, and what else there is.
pub fn split(mut observability: Value) -> (Option<Value>, Option<Value>) {
    let log = observability.pointer_mut("/conntrack/log").and_then(Value::as_object_mut);
    let flow_logs = log.and_then(|log| log.remove("enabled")).map(|enabled| json!({"enabled": enabled}));
    let is_empty = flow_logs.is_some() && observability == json!({"conntrack": {"log": {}}});
    (flow_logs, (!is_empty).then_some(observability))
}

pub fn join(flow_logs: Option<&Value>, rest: Option<Value>) -> Option<Value> {
    let Some(enabled) = flow_logs.and_then(|it| it.get("enabled")) else { return rest };
    let mut observability = rest.unwrap_or_default();
    json_patch::merge(&mut observability, &json!({"conntrack": {"log": {"enabled": enabled}}}));
    Some(observability)
}

/// The fields that Postern does not follow, each with its path below the spec and what holds in its place.
pub fn ignored(observability: &Value) -> Vec<(String, &'static str)> {
    let is_logged = observability["conntrack"]["log"]["enabled"] == true;
    let fields = |pointer: &'static str| {
        let fields = observability.pointer(pointer).and_then(Value::as_object).into_iter().flatten();
        fields.map(move |(name, value)| (format!("{FIELD}{}.{name}", pointer.replace('/', ".")), value))
    };
    let ignored = |(path, value): (String, &Value)| {
        let why = match &path[FIELD.len()..] {
            _ if *value == json!({}) => return None,
            ".conntrack" | ".conntrack.log" | ".conntrack.log.enabled" | ".interfaceMetrics" => return None,
            ".conntrack.metrics" if is_logged || value["enabled"] != true => return None,
            ".conntrack.metrics" => "the agent always has metrics, and those by namespace need conntrack.log.enabled",
            ".resources" => "there is no sidecar; spec.resources sets the agent's",
            ".serviceMonitor" => "the chart's monitoring.podMonitor covers every gateway",
            ".conntrack.log.events" | ".conntrack.log.filters" | ".conntrack.log.rateLimit" => {
                "every connection gets one record; filter with `postern flows`, or in the collector"
            }
            _ => "Postern does not know it",
        };
        Some((path, why))
    };
    ["", "/conntrack", "/conntrack/log"].into_iter().flat_map(fields).filter_map(ignored).collect()
}
