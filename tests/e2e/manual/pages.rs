//! Reads the fenced blocks of `README.md` and `docs/`, and the files of `examples/`.

use std::{fmt, fs, path::Path};

use anyhow::{Context, Result, ensure};

pub const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Clone)]
pub struct Block {
    /// From the checkout's root.
    pub page: String,
    pub line: usize,
    pub language: String,
    pub text: String,
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.page, self.line)
    }
}

impl Block {
    /// The Kubernetes objects that it is, or that it holds as a here-document.
    pub fn manifest(&self) -> Option<&str> {
        let here = || self.text.split_once("<<EOF\n")?.1.split_once("EOF\n").map(|(document, _)| document);
        let text = if self.language == "yaml" { &self.text } else { here()? };
        text.lines().any(|line| line.starts_with("apiVersion:")).then_some(text)
    }

    /// What one would type. Of a `console` block, that is the lines with a prompt.
    pub fn commands(&self) -> String {
        if self.language != "console" {
            return self.text.clone();
        }
        self.text.lines().filter_map(|line| line.strip_prefix("$ ")).flat_map(|line| [line, "\n"]).collect()
    }

    /// What a `console` block shows its commands to print.
    pub fn output(&self) -> String {
        self.text.lines().filter(|line| !line.starts_with("$ ")).flat_map(|line| [line, "\n"]).collect()
    }
}

/// `text` with each substitution made. One that finds nothing is an error, as it may be what makes a command safe.
pub fn substituted(text: &str, substitutions: &[(&str, &str)]) -> Result<String> {
    substitutions.iter().try_fold(text.to_owned(), |text, (from, to)| {
        ensure!(text.contains(from), "the test replaces {from:?}, which is no longer in:\n{text}");
        Ok(text.replace(from, to))
    })
}

pub fn read(path: &str) -> Result<String> {
    fs::read_to_string(Path::new(CHECKOUT).join(path)).with_context(|| format!("cannot read {path}"))
}

fn files(folder: &str, extension: &str) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(Path::new(CHECKOUT).join(folder))? {
        let entry = entry?;
        let path = format!("{folder}/{}", entry.file_name().display());
        if entry.file_type()?.is_dir() {
            paths.extend(files(&path, extension)?);
        } else if path.ends_with(extension) {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

pub fn blocks() -> Result<Vec<Block>> {
    let mut blocks = Vec::new();
    for page in ["README.md".to_owned()].into_iter().chain(files("docs", ".md")?) {
        let text = read(&page)?;
        let mut lines = text.lines().zip(1..);
        while let Some((fence, line)) = lines.next() {
            let Some((margin, language)) = fence.split_once("```").filter(|(margin, _)| margin.trim().is_empty())
            else {
                continue;
            };
            let body = lines.by_ref().map(|(text, _)| text.strip_prefix(margin).unwrap_or(text));
            let text = body.take_while(|text| *text != "```").flat_map(|text| [text, "\n"]).collect();
            blocks.push(Block { page: page.clone(), line, language: language.into(), text });
        }
    }
    Ok(blocks)
}

/// Each file as one block.
pub fn examples() -> Result<Vec<Block>> {
    let block = |page: String| Ok(Block { text: read(&page)?, page, line: 1, language: "yaml".into() });
    files("examples", ".yaml")?.into_iter().map(block).collect()
}
