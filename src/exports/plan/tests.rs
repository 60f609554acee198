use serde_json::Value;

use super::*;
use crate::exports::fixtures::{cluster, export, pod, slice, with};

/// Both clusters as one list of manifests, to which plans are applied.
struct Scene(Vec<Value>);

impl Scene {
    fn new(pods: &[&str], ingress: bool, spec: &Value) -> Self {
        Self(pods.iter().map(|name| pod(name)).chain([slice(pods, ingress), export("shop", "api", spec)]).collect())
    }

    fn plan(&self, key: &Key) -> Plan<ApiWrite> {
        let cluster = cluster(&self.0);
        let world = World {
            cluster: &cluster,
            hub: Hub::Up(&cluster.export_configs),
            mode: Mode::Manage,
            refusal: None,
            now: 7,
        };
        plan(key, &world, &Config { cluster: "west".into(), project: "acme".into() })
    }

    /// Plans every export until nothing is left to do, and returns what was done.
    fn settle(&mut self) -> Vec<String> {
        let mut done = Vec::new();
        for _ in 0..8 {
            let keys: Vec<_> = cluster(&self.0).exports.iter().map(|(key, _)| key.clone()).collect();
            let before = done.len();
            for key in keys {
                for write in self.plan(&key).steps {
                    done.push(write.to_string());
                    self.perform(&write);
                }
            }
            if done.len() == before {
                return done;
            }
        }
        panic!("it never settles: {done:?}");
    }

    fn perform(&mut self, ApiWrite { kind, key, verb, body }: &ApiWrite) {
        match verb {
            Verb::Create => self.0.push(with(body.clone(), &json!({"metadata": {"namespace": key.namespace}}))),
            Verb::Delete => self.0.retain(|it| it["kind"] != kind.name || it["metadata"]["name"] != key.name),
            _ => self.edit(kind.name, &key.name, body),
        }
    }

    fn edit(&mut self, kind: &str, name: &str, patch: &Value) {
        let found = self.0.iter_mut().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
        json_patch::merge(found.unwrap(), patch);
    }

    fn all(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|it| it["kind"] == kind).collect()
    }

    fn state(&self) -> &Value {
        &self.all("ServiceExport")[0]["status"]["exportStatus"]
    }
}

fn api() -> Key {
    Key::new("shop", "api")
}

#[test]
fn only_ready_staying_pods_of_the_slice_that_match_the_whole_selector_are_exported() {
    let selector =
        json!({"matchLabels": null, "matchExpressions": [{"key": "app", "operator": "In", "values": ["api"]}]});
    let mut scene =
        Scene::new(&["good", "unready", "leaving", "other", "pending"], false, &json!({"selector": selector}));
    scene.0.push(pod("outside"));
    scene.edit("Pod", "unready", &json!({"status": {"conditions": []}}));
    scene.edit("Pod", "leaving", &json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}));
    scene.edit("Pod", "other", &json!({"metadata": {"labels": {"app": "web"}}}));
    scene.edit("Pod", "pending", &json!({"status": {"phase": "Pending"}}));
    scene.settle();
    let dns = "good.west.api.shop.svc.slice.local";
    let endpoint = json!({"podName": "good", "cluster": "west", "nsmIp": "10.1.0.0", "dnsName": dns, "port": 80});
    assert_eq!(scene.all("ServiceExportConfig")[0]["spec"]["serviceDiscoveryEndpoints"], json!([endpoint]));
}

#[test]
fn an_export_with_no_usable_pod_says_why_and_an_annotation_exports_unready_ones() {
    let mut scene = Scene::new(&["a", "b"], false, &json!({}));
    scene.0.push(pod("c"));
    scene.edit("Pod", "a", &json!({"status": {"phase": "Pending", "conditions": []}}));
    scene.edit("Pod", "b", &json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}));
    scene.settle();
    let why = "pod a is not Ready; pod b is terminating; pod c has no NSM address in the Slice's status.appPods";
    assert_eq!(scene.plan(&api()).events[0].notice, Notice::warning("NoPodExported", why));

    scene.edit(
        "ServiceExport",
        "api",
        &json!({"metadata": {"annotations": {ServiceExport::PUBLISH_NOT_READY: "true"}}}),
    );
    scene.settle();
    let endpoints = scene.all("ServiceExportConfig")[0]["spec"]["serviceDiscoveryEndpoints"].as_array().unwrap();
    assert_eq!(endpoints.iter().map(|it| &it["podName"]).collect::<Vec<_>>(), ["a"]);
}

#[test]
fn an_ingress_leads_to_the_first_port_and_says_so() {
    let ports = json!({"ports": [{"name": "web", "containerPort": 80}, {"name": "metrics", "containerPort": 9090}]});
    let mut scene = Scene::new(&["a"], true, &ports);
    scene.settle();
    assert_eq!(scene.all("VirtualService")[0]["spec"]["tcp"][0]["route"][0]["destination"]["port"]["number"], 80);
    assert_eq!(scene.plan(&api()).events[0].notice.reason, "PortsUnreachable");
}

#[test]
fn kubeslices_order_of_pods_and_its_bare_ports_need_no_write() {
    let mut scene = Scene::new(&["a", "b", "c"], true, &json!({"ports": [{"containerPort": 80}]}));
    scene.settle();
    let entry = scene.all("ServiceEntry")[0]["metadata"]["name"].as_str().unwrap().to_owned();
    scene.edit("ServiceEntry", &entry, &json!({"spec": {"ports": [{"number": 80, "targetPort": 80}]}}));
    let mut tcp = scene.all("VirtualService")[0]["spec"]["tcp"].clone();
    let route = tcp[0]["route"].as_array_mut().unwrap();
    route.reverse();
    (route[0]["weight"], route[2]["weight"]) = (34.into(), 33.into());
    scene.edit("VirtualService", "api-shop", &json!({"spec": {"tcp": tcp}}));
    assert_eq!(scene.settle(), [""; 0]);
}

#[test]
fn the_finalizer_comes_before_anything_is_published() {
    let steps = Scene::new(&["a"], true, &json!({})).plan(&api()).steps;
    let kinds: Vec<_> = steps.iter().map(|write| write.kind.name).collect();
    assert_eq!(kinds, ["ServiceExport", "ServiceEntry", "VirtualService", "ServiceExportConfig"]);
    assert_eq!(steps[0].verb, Verb::Finalizers);
}

#[test]
fn an_export_without_ports_is_an_error_and_a_bad_alias_is_only_left_out() {
    let mut scene = Scene::new(&["a"], true, &json!({"aliases": ["a_b", "good"]}));
    scene.settle();
    assert_eq!(scene.all("ServiceExportConfig")[0]["spec"]["aliases"], json!(["good"]));
    assert!(scene.plan(&api()).events[0].notice.message.starts_with(r#"left out: "a_b""#));
    scene.edit("ServiceExport", "api", &json!({"spec": {"ports": []}}));
    scene.settle();
    assert_eq!((scene.state(), scene.0.len()), (&json!("ERROR"), 3));
    assert_eq!(scene.plan(&api()).events[0].notice.message, "spec.ports: list at least one port");
}

#[test]
fn every_field_of_a_port_reaches_the_hub_and_istio() {
    let mut scene = Scene::new(&["a"], true, &json!({}));
    scene.settle();
    let mut port = json!({"name": "http", "containerPort": 80});
    for (field, value) in [("name", json!("grpc")), ("servicePort", json!(8)), ("serviceProtocol", json!("HTTPS"))] {
        port[field] = value.clone();
        scene.edit("ServiceExport", "api", &json!({"spec": {"ports": [port]}}));
        scene.settle();
        assert_eq!(scene.all("ServiceExportConfig")[0]["spec"]["serviceDiscoveryPorts"][0][field], value);
    }
    assert_eq!(scene.all("ServiceEntry")[0]["spec"]["ports"][0]["name"], "grpc");
    let route = &scene.all("VirtualService")[0]["spec"];
    assert_eq!((&route["http"], &route["tcp"][0]["route"][0]["weight"]), (&Value::Null, &json!(100)));
}

#[test]
fn a_move_to_another_slice_replaces_the_hub_object() {
    let mut scene = Scene::new(&["a"], false, &json!({}));
    scene.0.push(with(slice(&["a"], false), &json!({"metadata": {"name": "blue"}})));
    scene.settle();
    scene.edit("ServiceExport", "api", &json!({"spec": {"slice": "blue"}}));
    let done: Vec<_> = scene.settle().into_iter().filter(|it| it.contains("Config")).collect();
    assert_eq!(done, ["delete", "create"].map(|verb| format!("{verb} ServiceExportConfig acme/api-shop-west")));
    assert_eq!(scene.all("ServiceExport")[0]["metadata"]["labels"][SLICE_LABEL], "blue");
}

#[test]
fn a_terminating_hub_object_is_not_taken_for_published() {
    let mut scene = Scene::new(&["a"], false, &json!({}));
    scene.settle();
    scene.edit("ServiceExportConfig", "api-shop-west", &json!({"metadata": {"deletionTimestamp": "now"}}));
    assert_eq!(scene.settle(), ["update the status of ServiceExport shop/api"]);
    assert_eq!(scene.state(), "PENDING");
}

#[test]
fn a_slice_without_settings_withdraws_nothing() {
    let mut scene = Scene::new(&["a"], true, &json!({}));
    scene.settle();
    scene.edit("Slice", "red", &json!({"status": null}));
    assert_eq!(scene.settle(), ["update the status of ServiceExport shop/api"]);
    assert_eq!(scene.state(), "PENDING");
}

#[test]
fn the_second_export_of_a_hub_name_neither_overwrites_nor_withdraws_the_first() {
    let mut scene = Scene::new(&["a"], true, &json!({}));
    scene.edit("ServiceExport", "api", &json!({"metadata": {"name": "api-eu"}}));
    scene.settle();
    scene.0.push(export("eu-shop", "api", &json!({})));
    let mut done = scene.settle();
    let events = scene.plan(&Key::new("eu-shop", "api")).events;
    assert!(events[0].notice.message.contains("api-eu-shop-west on the hub belongs to shop/api-eu"));
    scene.edit("ServiceExport", "api", &json!({"metadata": {"deletionTimestamp": "now"}}));
    done.extend(scene.settle());
    assert!(done.iter().all(|it| it.ends_with("ServiceExport eu-shop/api")), "{done:?}");
    assert_eq!(scene.all("ServiceExport")[1]["metadata"]["finalizers"], json!([]));
}

#[test]
fn two_exports_of_one_pod_each_have_an_entry() {
    let mut scene = Scene::new(&["a"], true, &json!({}));
    scene.0.push(export("shop", "admin", &json!({})));
    scene.settle();
    let entries = scene.all("ServiceEntry");
    assert_ne!(entries[0]["metadata"]["name"], entries[1]["metadata"]["name"]);
}

#[test]
fn kubeslices_own_objects_are_adopted_and_those_of_imports_are_left_alone() {
    let mut scene = Scene::new(&["a"], true, &json!({}));
    scene.settle();
    let entry = scene.all("ServiceEntry")[0].clone();
    scene.edit(
        "ServiceEntry",
        entry["metadata"]["name"].as_str().unwrap(),
        &json!({"metadata": {"name": "a-shop-ingress"}}),
    );
    scene.edit("VirtualService", "api-shop", &json!({"metadata": {"labels": null}}));
    scene.0.push(with(entry, &json!({"metadata": {"name": "a-west"}})));
    assert_eq!(scene.settle(), [""; 0]);
    scene.edit("ServiceExport", "api", &json!({"metadata": {"deletionTimestamp": "now"}}));
    scene.settle();
    assert_eq!((scene.all("VirtualService").len(), scene.all("ServiceEntry").len()), (0, 1));
}

#[test]
fn a_foreign_virtual_service_is_reported_and_kept() {
    let mut scene = Scene::new(&["a"], true, &json!({}));
    scene.0.push(json!({
        "apiVersion": "networking.istio.io/v1beta1", "kind": "VirtualService",
        "metadata": {"namespace": "kubeslice-system", "name": "api-shop"},
        "spec": {"hosts": ["api.shop.svc.slice.local"]},
    }));
    assert!(!scene.settle().iter().any(|it| it.contains("VirtualService") || it.contains("Config")));
    assert!(scene.plan(&api()).events[0].notice.message.contains("is not this export's"));
}

#[test]
fn weights_sum_to_100_and_past_100_pods_none_is_zero() {
    let weights = |count: usize| -> Vec<u64> {
        let names: Vec<_> = (0..count).map(|at| format!("p{at}")).collect();
        let mut scene = Scene::new(&names.iter().map(String::as_str).collect::<Vec<_>>(), true, &json!({}));
        scene.settle();
        let route = scene.all("VirtualService")[0]["spec"]["http"][0]["route"].as_array().unwrap();
        route.iter().map(|it| it["weight"].as_u64().unwrap()).collect()
    };
    assert_eq!(weights(3), [34, 33, 33]);
    assert_eq!(weights(101), [1; 101]);
}

#[test]
fn without_its_export_a_hub_object_goes_only_if_postern_made_it() {
    let mut scene = Scene::new(&["a"], false, &json!({}));
    scene.settle();
    scene.0.retain(|it| it["kind"] != "ServiceExport");
    assert_eq!(scene.plan(&api()).steps[0].to_string(), "delete ServiceExportConfig acme/api-shop-west");
    scene.edit("ServiceExportConfig", "api-shop-west", &json!({"metadata": {"labels": null}}));
    assert_eq!(scene.plan(&api()).steps, []);
}
