//! NetworkPolicies and ACLs that come after the gateway: the status, `explain` and packets must agree.

use lab::{BUSYBOX, CONTROL, NORTHBOUND, OUTSIDE_V4, RELEASE_NAMESPACE, Undo};
use serde_json::{Value, json};

use crate::{
    cli::{Ran, postern, postern_with_ovn_tools},
    failover::{
        cluster::{LAB, kubectl, nbctl},
        scene::Scene,
        wait::until,
    },
    turn,
};

/// A pod with the label of kube-ovn's, whose OVN tools are its node's.
fn central(scene: &Scene) {
    let script = "for tool in ovn-trace ovn-sbctl; do \
        printf '#!/bin/sh\\nexec chroot /node /usr/bin/%s \"$@\"\\n' $tool >/bin/$tool; chmod +x /bin/$tool; done; sleep 1d";
    let container = json!({
        "name": "main", "image": BUSYBOX, "command": ["/bin/sh", "-c", script],
        "env": [{"name": "OVN_SB_DB", "value": format!("tcp:{}:6642", CONTROL.v4())}],
        "volumeMounts": [{"name": "node", "mountPath": "/node/usr"}, {"name": "random", "mountPath": "/node/dev/urandom"}],
        "lifecycle": {"postStart": {"exec": {"command": ["/bin/sh", "-c", "ln -s usr/lib usr/lib64 /node"]}}},
    });
    let spec = json!({
        "hostNetwork": true, "terminationGracePeriodSeconds": 0, "containers": [container],
        "volumes": [{"name": "node", "hostPath": {"path": "/usr"}}, {"name": "random", "hostPath": {"path": "/dev/urandom"}}],
    });
    scene.scope.pod("central").label("app", "ovn-central").with(|pod| pod["spec"] = spec).start().unwrap();
}

fn apply_in(namespace: &str, spec: &Value) -> Undo {
    let metadata = json!({"name": "cut", "namespace": namespace});
    let policy =
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec});
    LAB.apply(&policy.to_string()).unwrap();
    let namespace = namespace.to_owned();
    Undo::new(move || LAB.kubectl(&["delete", "networkpolicy", "cut", "--namespace", &namespace]).map(drop))
}

#[test]
fn what_cuts_the_sources_off_is_named_and_explain_fails_with_it_and_ovn_trace_agrees() {
    let _turn = turn::alone();
    let scene = Scene::new(51);
    let (subnet, namespace) = (scene.subnet(), &scene.name);
    let destinations = json!({"include": ["203.0.113.0/24"]});
    let gateway = scene.gateway("main", json!({"sources": [{"subnets": [subnet]}], "destinations": destinations}));
    central(&scene);
    let (client, replica) = (scene.client("client", &subnet), gateway.ready(1).remove(0));
    let run = |more: &str| postern(&LAB, &format!("explain {namespace}/client --to {OUTSIDE_V4} {more}"), "").unwrap();
    let southbound = format!("--live --ovn-southbound tcp:{}:6642", CONTROL.v4());
    let explain = || run(&format!("-o json --ovn-northbound {NORTHBOUND} --live --kube-ovn-namespace {namespace}"));
    let verdict = |ran: &Ran| (ran.code, ran.json().unwrap()["paths"][0]["live"].clone());
    let live = |output: Value| json!({"protocol": "TCP", "to": "203.0.113.7:443", "output": output, "confirms": true});
    let passes = || {
        gateway.ready(1);
        client[0].until_exit_in(&replica.exits);
        assert_eq!(verdict(&explain()), (Some(0), live(format!("{}.{RELEASE_NAMESPACE}", replica.pod).into())));
    };
    let is_cut_by = |cause: &str| {
        gateway.until_blamed_on(&format!("every source is cut off: {cause}"));
        client[0].until_dropped();
        let ran = explain();
        assert_eq!(verdict(&ran), (Some(1), live(Value::Null)));
        assert!(ran.json().unwrap()["paths"][0]["reason"].as_str().unwrap().starts_with(cause), "{ran:?}");
    };
    passes();

    let own_pods = json!({"matchLabels": {"postern.dev/gateway-namespace": namespace}});
    for (home, pods, direction) in [(namespace.as_str(), json!({}), "Egress"), (RELEASE_NAMESPACE, own_pods, "Ingress")]
    {
        let policy = apply_in(home, &json!({"podSelector": pods, "policyTypes": [direction]}));
        is_cut_by(&format!("NetworkPolicy {home}/cut"));
        policy.now().unwrap();
        passes();
    }
    nbctl(&["acl-add", &subnet, "from-lport", "1500", "ip4.dst == 203.0.0.0/16", "drop"]);
    is_cut_by(&format!("the ACL at priority 1500 of switch {subnet} (ip4.dst == 203.0.0.0/16)"));
    until("it is an event", || kubectl(&["get", "events", "--namespace", namespace]).contains("priority 1500"));

    // Without the northbound database only the trace can know.
    let ran = postern_with_ovn_tools(&LAB, &format!("explain {namespace}/client {southbound}")).unwrap();
    assert!(ran.out.contains("NOT confirmed: in OVN a TCP packet to 203.0.113.1:443 is dropped"), "{ran:?}");
    assert_eq!((ran.code, ran.out.matches(" confirmed: ").count()), (Some(1), 3), "{ran:?}");
    nbctl(&["acl-del", &subnet, "from-lport", "1500", "ip4.dst == 203.0.0.0/16"]);
    passes();

    gateway.scale(0);
    client[0].until_dropped();
    gateway.ready(0);
    assert_eq!((run("").code, verdict(&explain())), (Some(1), (Some(1), live(Value::Null))));
}
