//! From the paths that a user names to text.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use encoding_rs::UTF_8;

use super::Refusal;

const MOST_MIB: u64 = 32;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// The files that `paths` name, each once.
pub fn expand(paths: &[PathBuf], refusals: &mut Vec<Refusal>) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in paths {
        let before = files.len();
        if path == "-" || !path.is_dir() {
            files.push(path.clone());
        } else if let Err(refusal) = walk(path, &mut files) {
            refusals.push(refusal);
        } else if files.len() == before {
            refusals.push(Refusal::of_file(path.display(), "this folder holds no .yaml, .yml or .json file"));
        }
    }
    let mut seen = BTreeSet::new();
    files.retain(|file| seen.insert(fs::canonicalize(file).unwrap_or_else(|_| file.clone())));
    files
}

/// Leaves out hidden entries, and links to folders, which can form a loop.
fn walk(folder: &Path, files: &mut Vec<PathBuf>) -> Result<(), Refusal> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = entries.map_err(|error| Refusal::of_file(folder.display(), error))?;
    entries.retain(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    entries.sort_by_key(fs::DirEntry::file_name);
    for path in entries.iter().map(fs::DirEntry::path) {
        let extension = path.extension().unwrap_or_default();
        // A link that leads nowhere is kept, so that reading it tells of the missing manifest.
        let is_file = path.is_file() || !path.exists();
        if path.is_dir() && !path.is_symlink() {
            walk(&path, files)?;
        } else if is_file && EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) {
            files.push(path);
        }
    }
    Ok(())
}

/// A file's name for messages, and its text.
pub fn text(path: &Path) -> Result<(String, String), Refusal> {
    let name = if path == "-" { "<stdin>".into() } else { path.display().to_string() };
    let (most, mut bytes) = (MOST_MIB << 20, Vec::new());
    let read = if path == "-" {
        io::stdin().take(most + 1).read_to_end(&mut bytes)
    } else {
        File::open(path).and_then(|file| file.take(most + 1).read_to_end(&mut bytes))
    };
    if read.map_err(|error| Refusal::of_file(&name, error))? as u64 > most {
        return Err(Refusal::of_file(name, format_args!("larger than {MOST_MIB} MiB; split it into several files")));
    }
    // Like kubectl, this puts U+FFFD for what does not decode, which in a comment does no harm.
    Ok((name, UTF_8.decode(&bytes).0.into_owned()))
}
