//! The fuzz targets. `make fuzz` searches for inputs that make one panic, and `cargo test` replays those in `seeds/`.
#![cfg(unix)]
#![allow(clippy::unwrap_used, clippy::missing_panics_doc, reason = "a panic is how a target reports")]

mod bfd;
mod cloud_conf;
mod election;
mod ovsdb;
mod replication;
mod review;

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

/// Returns whether the input was accepted, and panics if Postern mishandled it.
pub type Target = fn(&[u8]) -> bool;

const TARGETS: [(&str, Target); 6] = [
    ("bfd", bfd::run),
    ("cloud_conf", cloud_conf::run),
    ("election", election::run),
    ("ovsdb", ovsdb::run),
    ("replication", replication::run),
    ("review", review::run),
];

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());

pub fn named(name: &str) -> Option<Target> {
    TARGETS.into_iter().find(|(known, _)| *known == name).map(|(_, target)| target)
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use super::*;

    /// A seed that is refused at its first byte would lead the fuzzer nowhere.
    #[test]
    fn each_seed_is_accepted_unless_its_name_begins_with_refused() {
        for (name, target) in TARGETS {
            let seeds = Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(name);
            for seed in fs::read_dir(seeds).unwrap().map(Result::unwrap) {
                let sound = !seed.file_name().to_string_lossy().starts_with("refused");
                assert_eq!(target(&fs::read(seed.path()).unwrap()), sound, "{}", seed.path().display());
            }
        }
    }
}
