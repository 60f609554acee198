//! The `CustomResourceDefinition`s of `VpcEgressGateway`, `EgressPool` and `FlowQuery`.

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{
        CustomResourceColumnDefinition, CustomResourceConversion, CustomResourceDefinition,
        CustomResourceDefinitionNames, CustomResourceDefinitionSpec, CustomResourceDefinitionVersion,
        CustomResourceSubresourceScale, CustomResourceSubresourceStatus, CustomResourceSubresources,
        CustomResourceValidation, JSONSchemaProps, ServiceReference, WebhookClientConfig, WebhookConversion,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};

use super::{
    Kind, View,
    egress_pool::EgressPool,
    flow_query,
    gateway::{schema, v2::Gateway},
};

/// That of gateways, with conversion served on port 443 of the given Service. The CA bundle is added at run time.
pub fn definition(namespace: &str, service: &str) -> CustomResourceDefinition {
    let service = ServiceReference {
        namespace: namespace.into(),
        name: service.into(),
        path: Some("/convert".into()),
        port: Some(443),
    };
    let webhook = WebhookConversion {
        client_config: Some(WebhookClientConfig { service: Some(service), ..WebhookClientConfig::default() }),
        conversion_review_versions: vec!["v1".into()],
    };
    let versions = vec![
        version("v2", &schema::V2_SPEC, ".spec.external.subnet"),
        version("v1", &schema::V1_SPEC, ".spec.externalSubnet"),
    ];
    let mut definition = of_kind(Gateway::KIND, "Namespaced", versions);
    definition.spec.names.short_names = Some(vec!["pveg".into()]);
    definition.spec.conversion = Some(CustomResourceConversion { strategy: "Webhook".into(), webhook: Some(webhook) });
    definition
}

pub fn pool_definition() -> CustomResourceDefinition {
    let status = Some(CustomResourceSubresourceStatus(serde_json::json!({})));
    let version = CustomResourceDefinitionVersion {
        name: EgressPool::KIND.version.into(),
        served: true,
        storage: true,
        schema: Some(CustomResourceValidation { open_api_v3_schema: Some(schema::egress_pool()) }),
        subresources: Some(CustomResourceSubresources { status, scale: None }),
        additional_printer_columns: Some(vec![
            column("Subnet", "string", ".spec.subnet", false),
            column("Addresses", "string", ".status.addresses", false),
            column("Used", "integer", ".status.used", false),
            column("Age", "date", ".metadata.creationTimestamp", false),
            column("Problem", "string", ".status.problems[0]", true),
        ]),
        ..CustomResourceDefinitionVersion::default()
    };
    of_kind(EgressPool::KIND, "Cluster", vec![version])
}

pub fn flow_query_definition() -> CustomResourceDefinition {
    let version = CustomResourceDefinitionVersion {
        name: flow_query::KIND.version.into(),
        served: true,
        storage: true,
        schema: Some(CustomResourceValidation { open_api_v3_schema: Some(schema::flow_query()) }),
        ..CustomResourceDefinitionVersion::default()
    };
    of_kind(flow_query::KIND, "Namespaced", vec![version])
}

fn of_kind(kind: Kind, scope: &str, versions: Vec<CustomResourceDefinitionVersion>) -> CustomResourceDefinition {
    CustomResourceDefinition {
        metadata: ObjectMeta { name: Some(kind.resource()), ..ObjectMeta::default() },
        spec: CustomResourceDefinitionSpec {
            group: kind.group.into(),
            names: CustomResourceDefinitionNames {
                kind: kind.name.into(),
                list_kind: Some(format!("{}List", kind.name)),
                plural: kind.plural.into(),
                singular: Some(kind.name.to_lowercase()),
                ..CustomResourceDefinitionNames::default()
            },
            scope: scope.into(),
            versions,
            ..CustomResourceDefinitionSpec::default()
        },
        status: None,
    }
}

fn column(name: &str, kind: &str, path: &str, wide: bool) -> CustomResourceColumnDefinition {
    CustomResourceColumnDefinition {
        name: name.into(),
        type_: kind.into(),
        json_path: path.into(),
        priority: wide.then_some(1),
        ..CustomResourceColumnDefinition::default()
    }
}

fn version(name: &str, spec: &JSONSchemaProps, external_subnet: &str) -> CustomResourceDefinitionVersion {
    CustomResourceDefinitionVersion {
        name: name.into(),
        served: true,
        storage: name == Gateway::KIND.version,
        schema: Some(CustomResourceValidation { open_api_v3_schema: Some(schema::gateway(spec)) }),
        subresources: Some(CustomResourceSubresources {
            status: Some(CustomResourceSubresourceStatus(serde_json::json!({}))),
            scale: Some(CustomResourceSubresourceScale {
                spec_replicas_path: ".spec.replicas".into(),
                status_replicas_path: ".status.replicas".into(),
                label_selector_path: Some(".status.labelSelector".into()),
            }),
        }),
        additional_printer_columns: Some(vec![
            column("VPC", "string", ".spec.vpc", false),
            column("Replicas", "integer", ".spec.replicas", false),
            column("Egress IPs", "string", ".status.columns.egress", false),
            column("External IPs", "string", ".status.columns.external", false),
            column("Ready", "boolean", ".status.ready", false),
            column("Reason", "string", r#".status.conditions[?(@.type=="Ready")].reason"#, false),
            column("Age", "date", ".metadata.creationTimestamp", false),
            column("Phase", "string", ".status.phase", true),
            column("BFD", "boolean", ".spec.bfd.enabled", true),
            column("Pods", "integer", ".status.selectedPods", true),
            column("External Subnet", "string", external_subnet, true),
            column("Internal IPs", "string", ".status.columns.internal", true),
            column("Nodes", "string", ".status.columns.nodes", true),
        ]),
        ..CustomResourceDefinitionVersion::default()
    }
}
