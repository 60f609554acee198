//! The folder that holds a running lab. Every machine sees it as `/lab`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, process};

use anyhow::{Context, Result, ensure};

#[derive(Clone, Debug)]
pub struct State(PathBuf);

impl State {
    pub fn locate() -> Result<Self> {
        Ok(Self(std::path::absolute(setting("POSTERN_LAB_DIR").unwrap_or_else(|| checkout().join(".lab")))?))
    }

    /// The first lab holds the folders of the others, which let tests that need a whole cluster run side by side.
    pub fn numbered(&self, number: usize) -> Self {
        if number == 1 { self.clone() } else { Self(self.path(format!("lab{number}"))) }
    }

    /// How many labs there are, with this one.
    pub fn count(&self) -> usize {
        let mut count = 1;
        while self.numbered(count + 1).folder().exists() {
            count += 1;
        }
        count
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        replace(&self.path(name), content.as_ref(), 0o644)
    }

    pub fn write_program(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        replace(&self.path(name), content.as_ref(), 0o755)
    }

    /// A program of the cache that this lab was started from.
    pub fn tool(&self, name: &str) -> PathBuf {
        self.path("cache/tools").join(name)
    }
}

/// Writes through a rename, so that a reader or a running program keeps a whole file.
pub fn replace(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let write = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let draft = path.with_added_extension(process::id().to_string());
        fs::write(&draft, content)?;
        fs::set_permissions(&draft, Permissions::from_mode(mode))?;
        fs::rename(draft, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The checkout that holds the working directory, or else the one that this program was built from.
pub fn checkout() -> PathBuf {
    let here = env::current_dir().unwrap_or_default();
    let mut candidates = here.ancestors().chain(Path::new(env!("CARGO_MANIFEST_DIR")).ancestors());
    candidates.find(|folder| folder.join("tests/lab/Cargo.toml").exists()).unwrap_or(&here).to_owned()
}

pub fn setting(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn require_root(purpose: &str) -> Result<()> {
    ensure!(nix::unistd::geteuid().is_root(), "{purpose} needs root; run this again as root");
    Ok(())
}

pub fn sha256(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest
        .as_ref()
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|n| char::from_digit(n.into(), 16))
        .collect()
}
