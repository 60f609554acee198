//! Image archives that containerd, skopeo and Docker all read. The same files always give the same bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use crate::state::sha256;

const MEDIA: &str = "application/vnd.oci.image";

pub enum Entry {
    File(Vec<u8>),
    Program(Vec<u8>),
    Link(PathBuf),
}

/// The entries by their relative paths, and their folders, as a tar file.
pub fn tar(entries: &BTreeMap<PathBuf, Entry>) -> Result<Vec<u8>> {
    let header = |kind, mode, size: usize| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size as u64);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        header
    };
    let mut tar = Builder::new(Vec::new());
    let folders: BTreeSet<&Path> = entries.keys().flat_map(|path| path.ancestors().skip(1)).collect();
    for folder in folders.into_iter().filter(|folder| !folder.as_os_str().is_empty()) {
        tar.append_data(&mut header(EntryType::Directory, 0o755, 0), folder, std::io::empty())?;
    }
    for (path, entry) in entries {
        match entry {
            Entry::File(bytes) => {
                tar.append_data(&mut header(EntryType::Regular, 0o644, bytes.len()), path, &bytes[..])
            }
            Entry::Program(bytes) => {
                tar.append_data(&mut header(EntryType::Regular, 0o755, bytes.len()), path, &bytes[..])
            }
            Entry::Link(target) => tar.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target),
        }?;
    }
    Ok(tar.into_inner()?)
}

pub struct Image {
    /// What a container runtime knows it by, whatever its name.
    pub id: String,
    pub archive: Vec<u8>,
}

/// An image for this machine's architecture. Each layer is a tar file.
pub fn image(name: &str, layers: Vec<Vec<u8>>, config: &Value) -> Result<Image> {
    let mut entries = BTreeMap::new();
    let mut blob = |kind: &str, bytes: Vec<u8>| {
        let digest = format!("sha256:{}", sha256(&bytes));
        let descriptor = json!({"mediaType": format!("{MEDIA}.{kind}"), "digest": digest, "size": bytes.len()});
        entries.insert(blob_path(&descriptor).into(), Entry::File(bytes));
        descriptor
    };
    let layers: Vec<Value> = layers.into_iter().map(|layer| blob("layer.v1.tar", layer)).collect();
    let root = json!({"type": "layers", "diff_ids": layers.iter().map(|layer| &layer["digest"]).collect::<Vec<_>>()});
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let config = json!({"architecture": architecture, "os": "linux", "config": config, "rootfs": root});
    let config = blob("config.v1+json", config.to_string().into());
    let manifest = json!({"schemaVersion": 2, "mediaType": format!("{MEDIA}.manifest.v1+json"), "config": config, "layers": layers});
    let mut manifest = blob("manifest.v1+json", manifest.to_string().into());
    let tag = name.rsplit(':').next();
    manifest["annotations"] = json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": tag});
    let layers: Vec<String> = layers.iter().map(blob_path).collect();
    for (path, content) in [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        ("index.json", json!({"schemaVersion": 2, "manifests": [manifest]})),
        // For `docker load`.
        ("manifest.json", json!([{"Config": blob_path(&config), "RepoTags": [name], "Layers": layers}])),
    ] {
        entries.insert(path.into(), Entry::File(content.to_string().into()));
    }
    Ok(Image { id: config["digest"].as_str().unwrap_or_default().into(), archive: tar(&entries)? })
}

fn blob_path(descriptor: &Value) -> String {
    format!("blobs/{}", descriptor["digest"].as_str().unwrap_or_default().replace(':', "/"))
}
