//! Manifests from files, folders and standard input, read as kubectl reads them, with the place of every field.
//!
//! ```text
//! path ── files ──> text ── yaml, scalar ──> values and outlines ── lists opened ──> documents
//! ```

mod files;
mod outline;
mod place;
mod scalar;
mod yaml;

use std::{path::PathBuf, sync::Arc};

use serde_json::Value;

pub use self::place::{Place, Refusal};
use self::{outline::Outline, place::Source, yaml::Node};
use crate::api::Key;

/// One object, which has an `apiVersion` and a `kind`.
#[derive(Debug)]
pub struct Document {
    pub value: Value,
    source: Arc<Source>,
    outline: Outline,
}

impl Document {
    pub fn api_version(&self) -> &str {
        self.value["apiVersion"].as_str().unwrap_or_default()
    }

    pub fn group(&self) -> &str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    /// Where a field such as `spec.sources[0].cidrs` is written or, if it is not, its nearest parent.
    pub fn locate(&self, field: &str) -> Place {
        Place { source: self.source.clone(), span: self.outline.find(field) }
    }

    /// The fields that are written twice, of which the last counts.
    pub fn repeated(&self) -> Vec<String> {
        self.outline.repeated()
    }

    /// The object without its null fields, which mean the same as omitted ones.
    pub fn pruned(&self) -> Value {
        fn prune(value: &mut Value) {
            match value {
                Value::Object(fields) => {
                    fields.retain(|_, field| !field.is_null());
                    fields.values_mut().for_each(prune);
                }
                Value::Array(items) => items.iter_mut().for_each(prune),
                _ => {}
            }
        }
        let mut value = self.value.clone();
        prune(&mut value);
        value
    }
}

/// An object's namespace and name, each empty if it has none.
pub fn key(object: &Value) -> Key {
    let text = |field| object["metadata"][field].as_str().unwrap_or_default();
    Key::new(text("namespace"), text("name"))
}

/// What some paths hold.
#[derive(Debug, Default)]
pub struct Input {
    /// Every object, in order.
    pub documents: Vec<Document>,
    /// The first fault of each file that has one.
    pub refusals: Vec<Refusal>,
    /// The files of folders that are something else than manifests, such as a chart's values.
    pub skipped: Vec<String>,
}

/// The path `-` is standard input.
pub fn read(paths: &[PathBuf]) -> Input {
    let mut input = Input::default();
    for file in files::expand(paths, &mut input.refusals) {
        match files::text(&file) {
            Err(refusal) => input.refusals.push(refusal),
            Ok((name, text)) => match parse(name.clone(), &text) {
                Ok(more) => input.documents.extend(more),
                Err(_) if !paths.contains(&file) && is_no_manifest(&text) => input.skipped.push(name),
                Err(refusal) => input.refusals.push(refusal),
            },
        }
    }
    // A template or an export that failed leaves nothing, which must not pass for a clean result.
    if input.documents.is_empty() && input.refusals.is_empty() {
        input.refusals.push(Refusal { message: "the input holds no objects".into(), place: None });
    }
    input
}

/// A manifest that lacks its kind is a mistake and not another sort of file, so any two of these fields make one.
fn is_no_manifest(text: &str) -> bool {
    let is_object = |value: &Value| {
        ["apiVersion", "kind", "metadata", "spec"].iter().filter(|it| value.get(it).is_some()).count() > 1
    };
    let has_object =
        |Node { value, .. }: &Node| is_object(value) || value.as_array().is_some_and(|all| all.iter().any(is_object));
    yaml::parse(text).is_ok_and(|nodes| !nodes.iter().any(has_object))
}

/// The objects in one file's text.
pub fn parse(name: String, text: &str) -> Result<Vec<Document>, Refusal> {
    // kubectl reads each document by itself, so in files that were joined each may have its own byte-order mark.
    let text = text.replace("\n\u{feff}", "\n");
    let ends_line = |(at, end): &(usize, &str)| *end == "\n" || !text[at + 1..].starts_with('\n');
    let breaks = text.match_indices(['\n', '\r']).filter(ends_line).map(|(at, _)| at + 1).collect();
    let source = Arc::new(Source { name, text, breaks });
    let mut documents = Vec::new();
    let nodes = yaml::parse(&source.text);
    let opened = nodes.and_then(|nodes| nodes.into_iter().try_for_each(|node| open(node, &source, &mut documents)));
    opened.map_err(|(span, mut message)| {
        // Text pasted from a web page brings these, and they look like spaces.
        if let Some(at) = source.text.find('\u{a0}') {
            let line = Place { source: source.clone(), span: at..at }.line();
            message = format!("{message}; line {line} has a no-break space, which YAML does not take for a space");
        }
        Refusal { message, place: Some(Place { source, span }) }
    })?;
    Ok(documents)
}

/// Adds an object, or the items of a list of objects.
fn open(Node { mut value, outline }: Node, source: &Arc<Source>, documents: &mut Vec<Document>) -> yaml::Result<()> {
    match value {
        Value::Null => return Ok(()),
        Value::Object(_) => {}
        Value::Array(_) => {
            return Err((outline.span, "this is a bare list; put `---` between objects, or use kind: List".into()));
        }
        _ => return Err((outline.span, "this is not a Kubernetes object, which has an apiVersion and a kind".into())),
    }
    for field in ["apiVersion", "kind"] {
        if value[field].as_str().is_none_or(str::is_empty) {
            return Err((outline.find(field), format!("this object has no {field}, so kubectl would refuse it")));
        }
    }
    let item_kind = value["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    let Some(item_kind) = item_kind.filter(|kind| kind.is_empty() || value["items"].is_array()) else {
        documents.push(Document { value, source: source.clone(), outline });
        return Ok(());
    };
    let items = match value["items"].take() {
        Value::Array(items) => items,
        Value::Null => Vec::new(),
        _ => return Err((outline.find("items"), "a List keeps its objects in a list named items".into())),
    };
    for (mut item, outline) in items.into_iter().zip(outline.into_items("items")) {
        // The API server leaves both out of the items of a list of one kind.
        if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
            (item["kind"], item["apiVersion"]) = (item_kind.as_str().into(), value["apiVersion"].clone());
        }
        open(Node { value: item, outline }, source, documents)?;
    }
    Ok(())
}
