//! A file of OpenStack's settings, read both as `cloud.conf` and as `clouds.yaml`.

use std::{fs, path::Path, sync::LazyLock};

use postern::cloud_routes::Source;
use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| tempfile::tempdir().unwrap());
/// The seeds' password.
const SECRET: &str = "hunter2";

pub fn run(bytes: &[u8]) -> bool {
    // The settings can name further files, and a device would never end.
    let letters: String = bytes.iter().filter(|byte| byte.is_ascii_lowercase()).map(|byte| char::from(*byte)).collect();
    if letters.contains("dev") || letters.contains("proc") {
        return false;
    }
    let files = ["cloud.conf", "clouds.yaml"].map(|name| FOLDER.path().join(name));
    for file in &files {
        fs::write(file, bytes).unwrap();
    }
    files.map(|file| load(&file)).contains(&true)
}

fn load(file: &Path) -> bool {
    let router = file.ends_with("clouds.yaml").then(|| "r".to_owned());
    match (Source { file: file.into(), cloud: None, router }).load() {
        Ok(settings) => {
            let keystone = &settings.account.keystone;
            assert!(keystone.parse::<axum::http::Uri>().is_ok_and(|url| url.host().is_some()), "{keystone}");
            assert!(!settings.router.is_empty() && !settings.router.contains(['/', '?', '.']));
            true
        }
        Err(error) => {
            assert!(!format!("{error:#}").contains(SECRET), "an error quotes the file: {error:#}");
            false
        }
    }
}
