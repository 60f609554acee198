//! The chart's generated files and the API reference, against the code that they come from.

use std::{env, fs, path::Path};

#[test]
fn the_generated_files_match_the_code() {
    let chart = Path::new(env!("CARGO_MANIFEST_DIR")).join("charts/postern");
    let mut stale = Vec::new();
    let reference = ("../../docs/api.md", postern::manifests::reference().unwrap());
    for (name, text) in postern::manifests::files().unwrap().into_iter().chain([reference]) {
        let path = chart.join(name);
        if env::var_os("UPDATE_GENERATED").is_some_and(|value| value == "1") {
            fs::write(&path, &text).unwrap();
        }
        if !fs::read_to_string(&path).is_ok_and(|present| present == text) {
            stale.push(name);
        }
    }
    assert!(stale.is_empty(), "{stale:?} differ from the code; run UPDATE_GENERATED=1 cargo test --test generated");
}

#[test]
fn the_chart_installs_the_version_of_this_crate() {
    let chart: serde_json::Value = serde_saphyr::from_str(include_str!("../charts/postern/Chart.yaml")).unwrap();
    assert_eq!(chart["appVersion"], env!("CARGO_PKG_VERSION"));
}
