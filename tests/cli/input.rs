//! Files as people save them.

use serde_json::{Value, json};

use crate::postern;

const CLEAN: &str = include_str!("../../examples/failover.yaml");

fn read(input: impl AsRef<[u8]>) -> Value {
    postern("convert --to v2 -o json -", input).json()["items"].take()
}

fn data(yaml: &str) -> Value {
    read(format!("apiVersion: v1\nkind: ConfigMap\ndata:\n{yaml}"))[0]["data"].take()
}

#[test]
fn every_way_to_save_a_gateway_gives_the_same_gateway() {
    let clean = read(CLEAN);
    let object = &clean[0];
    assert_eq!(object["spec"]["bfd"]["minRX"], 100);
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let mut bare = object.clone();
    bare.as_object_mut().unwrap().retain(|name, _| name != "kind" && name != "apiVersion");
    let forms: [(&str, Vec<u8>); 11] = [
        ("BOM and CRLF", windows.clone().into()),
        ("UTF-16LE", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", windows.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("a Latin-1 comment", [b"# caf\xe9\n", CLEAN.as_bytes()].concat()),
        ("Helm", format!("---\n# Source: a.yaml\n\n---\n# Source: b.yaml\n{CLEAN}\n---\n").into()),
        ("JSON with tabs", format!("{object:#}").replace("  ", "\t").into()),
        ("List", json!({"apiVersion": "v1", "kind": "List", "items": [object]}).to_string().into()),
        (
            "raw list",
            json!({"apiVersion": "postern.dev/v2", "kind": "VpcEgressGatewayList", "items": [bare]}).to_string().into(),
        ),
        ("nulls", format!("{CLEAN}  workload:\n  vpc: null\nstatus: ~\n").into()),
        ("anchors", CLEAN.replace("minRX: 100, minTX: 100", "minRX: &t 100, <<: {minTX: *t}").into()),
        ("YAML 1.1", CLEAN.replace("enabled: true", "enabled: yes").replace("replicas: 2", "replicas: 2.0").into()),
    ];
    for (name, bytes) in forms {
        assert_eq!(read(bytes), clean, "{name}");
    }
    assert_eq!(read(format!("\u{feff}{CLEAN}---\n\u{feff}{CLEAN}")), json!([object, object]));
    assert_eq!(read(format!("{object}\n{object:#}")), json!([object, object]));
}

#[test]
fn words_mean_what_they_mean_to_kubectl_and_are_written_back_so() {
    let yaml = "  a: [no, On, y, '1', 010, 0x1f, 1_000, 1e3, 08, 1.5, 1.2.3, 12:30, 2001-01-01, !!str 5, 0o17]\n  \
                b: ['no', 'y', '010', '1_000', '1e3', '~', '', '0o17', '0b1', '<<', '=']\n  y: 1\n  'n': 2\n";
    let expected = json!({
        "a": [false, true, true, "1", 8, 31, 1000, 1000, 8, 1.5, "1.2.3", "12:30", "2001-01-01", "5", 15],
        "b": ["no", "y", "010", "1_000", "1e3", "~", "", "0o17", "0b1", "<<", "="],
        "true": 1,
        "n": 2,
    });
    assert_eq!(data(yaml), expected);
    let written = postern("convert --to v2 -", format!("apiVersion: v1\nkind: ConfigMap\ndata:\n{yaml}")).out;
    assert_eq!(read(written)[0]["data"], expected);
}

#[test]
fn a_merge_replaces_the_keys_above_it_and_not_those_below() {
    assert_eq!(data("  a: 1\n  <<: [{a: 2, b: 2, c: 2}, {c: 3}]\n  b: 4\n"), json!({"a": 2, "b": 4, "c": 2}));
    assert_eq!(data("  '<<': 1\n"), json!({"<<": 1}));
}

#[test]
fn of_a_key_written_twice_the_last_counts_with_a_warning() {
    let input = format!("{CLEAN}  replicas: 0\n");
    assert_eq!(read(&input)[0]["spec"]["replicas"], 0);
    let found = postern("check -o json -", &input).json();
    assert_eq!(json!([found[0]["field"], found[0]["line"]]), json!(["spec.replicas", input.lines().count()]));
    assert!(found[0]["message"].as_str().unwrap().contains("twice"));
}

#[test]
fn what_kubectl_refuses_is_refused_with_the_place_and_the_reason() {
    let laughs = (1..40).map(|n| format!("k{n}: &a{n} [*a{m}, *a{m}, *a{m}]\n", m = n - 1));
    let laughs = format!("k0: &a0 ha\n{}", laughs.collect::<Vec<_>>().concat());
    for (input, place, reason) in [
        ("kind: A\nspec:\n\ta: 1\n", ":3:", "tab"),
        ("kind: A\na: *b\n", ":2:4", "anchor"),
        ("a: &a [*a]\n", ":1:8", "its own anchor"),
        ("kind: A\na: {{ .Values.a }}\n", ":2:", "template"),
        ("kind: A\na: .inf\n", ":2:4", "quotes"),
        ("# é\nkind: A\n", ":2:1", "no apiVersion"),
        ("- {apiVersion: v1, kind: A}\n", ":1:", "bare list"),
        ("---\n# nothing\n", "input", "holds no objects"),
        ("kind:\u{a0}A\napiVersion: v1\n", ":2:", "line 1 has a no-break space"),
        ("just words\n", ":1:1", "not a Kubernetes object"),
        ("k\0i\0n\0d\0", "<stdin>", "save it as UTF-8"),
        (&laughs, "<stdin>:", "expand too far"),
        (&"[".repeat(100_000), "<stdin>:1:", "limit"),
        (&"#".repeat(33 << 20), "<stdin>", "larger than 32 MiB"),
    ] {
        for command in ["check -", "convert --to v2 -", "plan -"] {
            let ran = postern(command, input);
            assert!(
                ran.code == 2 && ran.out.is_empty() && ran.err.contains(place) && ran.err.contains(reason),
                "{ran:?}"
            );
        }
    }
}

#[test]
fn in_a_folder_other_sorts_of_files_are_skipped_and_a_broken_one_hides_no_finding() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    let check = |file: &str| postern(&format!("check {}/{file}", folder.path().display()), "");
    write("Chart.yaml", "apiVersion: v2\nname: shop\n");
    write("kustomization.yaml", "resources: [gateway.yaml]\n");
    write("patch.json", r#"[{"op": "remove", "path": "/spec"}]"#);
    write("values.yaml", "replicas: 2\n");
    write("gateway.yaml", &CLEAN.replace("replicas: 2", "replicas: 11"));
    let ran = check("");
    assert!(ran.code == 1 && ran.out.contains("from 0 to 10") && ran.err.contains("values.yaml"), "{ran:?}");
    assert!(check("values.yaml").err.contains("has no apiVersion"));
    write("kindless.yaml", "apiVersion: postern.dev/v2\nmetadata: {name: a}\n");
    let ran = check("");
    assert!(ran.code == 2 && ran.out.contains("from 0 to 10") && ran.err.contains("has no kind"), "{ran:?}");
    assert!(ran.out.ends_with("Some of the input could not be read.\n"), "{ran:?}");
}

#[test]
fn in_a_folder_a_link_to_a_missing_manifest_is_named() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("gateway.yaml"), CLEAN).unwrap();
    std::os::unix::fs::symlink("moved.yaml", folder.path().join("link.yaml")).unwrap();
    let ran = postern(&format!("check {}", folder.path().display()), "");
    assert!(ran.code == 2 && ran.err.contains("link.yaml") && ran.err.contains("No such file"), "{ran:?}");
}

#[test]
fn neither_one_long_line_nor_a_flood_of_mappings_multiplies_the_work() {
    let spec = json!({"external": {"subnet": "a"}, "sources": [{"cidrs": vec!["x"; 2000]}]});
    let object =
        json!({"apiVersion": "postern.dev/v2", "kind": "VpcEgressGateway", "metadata": {"name": "a"}, "spec": spec});
    let text = object.to_string();
    let ran = postern("check -", &text);
    let column = text.rfind(r#""x""#).unwrap() + 1;
    assert!(ran.out.contains(&format!("<stdin>:1:{column}")) && ran.out.contains("2000 errors"));

    let nested = format!("- {}1{}\n", "{a: ".repeat(100), "}".repeat(100));
    let ran = postern("check -", format!("apiVersion: v1\nkind: ConfigMap\ndata:\n{}", nested.repeat(9000)));
    assert!(ran.code == 2 && ran.err.contains("more than 300000 mappings"), "{}", ran.err);
}
