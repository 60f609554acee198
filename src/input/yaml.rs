//! Builds values and their outlines from the events of a YAML parser.

use std::{collections::HashMap, ops::Range};

use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Marker, Options, Parser, ScalarStyle, Span, Tag};

use super::{outline::Outline, scalar};

/// What a value weighs, besides the bytes of its text.
const NODE_WEIGHT: usize = 64;
/// The weight that one file's anchors and aliases may copy.
const MOST_COPIED: usize = 16 << 20;
const MOST_NODES: usize = 2_000_000;
/// Each takes most of a kilobyte in memory, however short its text.
const MOST_MAPPINGS: usize = 300_000;

pub type Result<T> = std::result::Result<T, (Range<usize>, String)>;

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub value: Value,
    pub outline: Outline,
}

/// The root of each document.
pub fn parse(text: &str) -> Result<Vec<Node>> {
    // The parser would take it for the end of the text, and say nothing of the rest.
    if let Some(at) = text.find('\0') {
        return Err((at..at + 1, "YAML cannot hold a NUL character; save it as UTF-8".into()));
    }
    let mut builder = Builder::default();
    for part in json_values(text).unwrap_or_else(|| std::iter::once(0..text.len()).collect()) {
        builder.feed(&text[part.clone()], part.start)?;
    }
    Ok(builder.roots)
}

/// JSON is YAML, but several JSON objects in a row, as jq prints them, are not.
fn json_values(text: &str) -> Option<Vec<Range<usize>>> {
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while let Some(value) = stream.next() {
        value.ok()?;
        let end = stream.byte_offset();
        parts.push(end - text[start..end].trim_start().len()..end);
        start = end;
    }
    Some(parts)
}

/// A list or a mapping that has begun.
struct Open {
    node: Node,
    anchor: usize,
    /// The builder's weight when it began.
    weight: usize,
    key: Option<Node>,
}

#[derive(Default)]
struct Builder {
    roots: Vec<Node>,
    open: Vec<Open>,
    anchors: HashMap<usize, (Node, usize)>,
    weight: usize,
    copied: usize,
    nodes: usize,
    mappings: usize,
}

impl Builder {
    fn feed(&mut self, text: &str, base: usize) -> Result<()> {
        let offset = |marker: &Marker| {
            let counted = || text.char_indices().nth(marker.index()).map_or(text.len(), |(at, _)| at);
            base + marker.byte_offset().unwrap_or_else(counted).min(text.len())
        };
        let mut options = Options::default();
        options.set_emit_comments(false);
        for step in Parser::new_from_str_with_options(text, options) {
            let (event, Span { start, end, .. }) =
                step.map_err(|error| (offset(error.marker())..offset(error.marker()) + 1, error.info()))?;
            self.event(event, offset(&start)..offset(&end))?;
        }
        Ok(())
    }

    fn event(&mut self, event: Event, span: Range<usize>) -> Result<()> {
        let node = |value| Node { value, outline: Outline { span: span.clone(), ..Outline::default() } };
        let weight = self.weight;
        if event.is_node() {
            self.weight += NODE_WEIGHT + event.scalar().map_or(0, |(text, _)| text.len());
            self.nodes += 1;
            if self.nodes > MOST_NODES {
                return Err((span, format!("this file has more than {MOST_NODES} values; split it")));
            }
        }
        if self.mappings > MOST_MAPPINGS {
            return Err((span, format!("this file has more than {MOST_MAPPINGS} mappings; split it")));
        }
        let mut begin = |value, anchor| self.open.push(Open { node: node(value), anchor, weight, key: None });
        match event {
            Event::MappingStart(_, anchor, _) => begin(Map::new().into(), anchor),
            Event::SequenceStart(_, anchor, _) => begin(Value::Array(Vec::new()), anchor),
            Event::MappingEnd | Event::SequenceEnd => {
                if let Some(Open { mut node, anchor, weight, .. }) = self.open.pop() {
                    self.mappings += usize::from(!node.outline.fields.is_empty());
                    node.outline.close();
                    self.finish(node, anchor, weight)?;
                }
            }
            Event::Scalar(text, style, anchor, tag) => {
                let value = value(&text, style, tag.as_deref()).map_err(|reason| (span.clone(), reason))?;
                let mut node = node(value);
                node.outline.merged = text == "<<" && style == ScalarStyle::Plain;
                self.finish(node, anchor, weight)?;
            }
            Event::Alias(anchor) => {
                let looped =
                    || (span.clone(), "this alias is inside its own anchor, or in another document".to_owned());
                let (mut copy, size) = self.anchors.get(&anchor).ok_or_else(looped)?.clone();
                self.charge(size, &span)?;
                self.weight += size;
                copy.outline.span = span;
                self.finish(copy, 0, weight)?;
            }
            Event::DocumentEnd => self.anchors.clear(),
            _ => {}
        }
        Ok(())
    }

    fn charge(&mut self, weight: usize, span: &Range<usize>) -> Result<()> {
        self.copied += weight;
        if self.copied > MOST_COPIED {
            return Err((span.clone(), "the aliases in this file expand too far; write the values out".into()));
        }
        Ok(())
    }

    /// Puts a whole node into its parent.
    fn finish(&mut self, node: Node, anchor: usize, began: usize) -> Result<()> {
        if anchor != 0 {
            self.charge(self.weight - began, &node.outline.span)?;
            self.anchors.insert(anchor, (node.clone(), self.weight - began));
        }
        let Some(Open { node: Node { value, outline }, key, .. }) = self.open.last_mut() else {
            self.roots.push(node);
            return Ok(());
        };
        match (value, key.take()) {
            (Value::Object(fields), Some(key)) if key.outline.merged => merge(fields, outline, node, &key)?,
            (Value::Object(fields), Some(key)) => insert(fields, outline, key, node)?,
            (Value::Array(items), _) => {
                items.push(node.value);
                outline.items.push(node.outline);
            }
            _ => *key = Some(node),
        }
        Ok(())
    }
}

fn value(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> std::result::Result<Value, String> {
    match tag.map(Tag::core_suffix) {
        None if style == ScalarStyle::Plain => scalar::resolve(text),
        Some(Some(kind @ ("int" | "float" | "bool" | "null"))) => {
            let value = scalar::resolve(text)?;
            if value.is_string() { Err(format!("this is not a valid !!{kind}")) } else { Ok(value) }
        }
        _ => Ok(text.into()),
    }
}

fn insert(fields: &mut Map<String, Value>, outline: &mut Outline, key: Node, mut field: Node) -> Result<()> {
    let span = key.outline.span;
    let name = match key.value {
        Value::String(name) => name,
        Value::Bool(_) | Value::Number(_) => key.value.to_string(),
        Value::Null => return Err((span, "this key is empty; name it, or put it in quotes".into())),
        _ => return Err((span, "a key must be a word; if this is a template, render it first".into())),
    };
    if fields.is_empty() {
        outline.span = span.clone();
    }
    let is_scalar = !(field.value.is_object() || field.value.is_array() || field.value.is_null());
    field.outline.span = span.start..if is_scalar { field.outline.span.end } else { span.end };
    (field.outline.repeats, field.outline.merged) = (false, false);
    fields.insert(name.clone(), field.value);
    outline.fields.push((name, field.outline));
    Ok(())
}

/// In kubectl a merge replaces the keys that stand above it. Of several mappings, the first wins.
fn merge(fields: &mut Map<String, Value>, outline: &mut Outline, node: Node, key: &Node) -> Result<()> {
    let mappings = match node.value {
        Value::Array(items) => items.into_iter().zip(node.outline.items).rev().collect(),
        single => vec![(single, node.outline)],
    };
    for (mapping, places) in mappings {
        let Value::Object(mapping) = mapping else {
            return Err((key.outline.span.clone(), "<< takes a mapping, or a list of mappings".into()));
        };
        fields.extend(mapping);
        outline.fields.extend(places.fields.into_iter().map(|(name, place)| (name, Outline { merged: true, ..place })));
    }
    Ok(())
}
