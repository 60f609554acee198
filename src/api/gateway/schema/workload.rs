//! The fields that describe the gateway pods.

use super::{
    builder::{Schema, choice, int_or_string, integer, list, map, object, string},
    common::{name, requirement},
};

const PREFIX: &str = r"^$|^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*[-.]?$";
const QUANTITY: &str = r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$";
const RATE: &str = r"^([0-9]+|([0-9]+(\.[0-9]+)?|\.[0-9]+)(M|Mi|G|Gi))$";

pub(super) fn fields(parent: Schema) -> Schema {
    parent
        .field("prefix", name().pattern(PREFIX), "Put before the name of the Deployment. Immutable.")
        .field("image", string(), "An image that holds `postern agent`. Defaults to the one that the chart sets.")
        .field("nodeSelector", list(node_term()), "Where the pods may run. A node must match one entry.")
        .field("tolerations", list(toleration()), "The taints that the pods tolerate.")
        .field("resources", resources(), "Replaces the default requests and limits of the gateway container.")
        .field(
            "podAntiAffinity",
            choice(["Required", "Preferred"]),
            "Required gives each replica a node of its own. Preferred lets them share when nodes are short.",
        )
        .field("bandwidth", bandwidth(), "Limits the traffic of each replica.")
}

fn node_term() -> Schema {
    let on_labels = list(requirement("In, NotIn, Exists, DoesNotExist, Gt or Lt."));
    object()
        .field("matchLabels", map(string()), "Labels that the node must have.")
        .field("matchExpressions", on_labels, "Requirements on the node's labels.")
        .field("matchFields", list(requirement("In or NotIn.")), "Requirements on the node's metadata.name.")
}

fn toleration() -> Schema {
    object()
        .field("key", string(), "The taint's key. Empty, with the operator Exists, for every taint.")
        .field("operator", string(), "Equal, the default, or Exists.")
        .field("value", string(), "The taint's value, for Equal.")
        .field("effect", string(), "NoSchedule, PreferNoSchedule or NoExecute. Empty for all three.")
        .field("tolerationSeconds", integer("int64"), "How long a pod stays after a NoExecute taint appears.")
}

fn resources() -> Schema {
    let quantities = || map(int_or_string().pattern(QUANTITY));
    let claim = object()
        .field("name", string(), "The claim's name.")
        .field("request", string(), "A request within the claim.")
        .required("name");
    object()
        .field("requests", quantities(), "What the container is guaranteed, by resource name.")
        .field("limits", quantities(), "The most that the container may use, by resource name.")
        .field("claims", list(claim).at_most(0), "Refused, because a gateway pod has no resource claims.")
}

fn bandwidth() -> Schema {
    let rate = || {
        let rule = "type(self) != int || self >= 0 && self <= 2147483647";
        int_or_string().pattern(RATE).rule("", rule, "must be from 0 to 2147483647")
    };
    let unit = "A number of Mbit/s, or bit/s with the suffix M, Mi, G or Gi. 0 is no limit.";
    object().field("ingress", rate(), &format!("Traffic that comes in from outside. {unit}")).field(
        "egress",
        rate(),
        &format!("Traffic that leaves the cluster. {unit}"),
    )
}
