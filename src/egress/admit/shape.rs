//! Raw JSON against the CRD's schema: types, choices, unknown fields and defaults.
//!
//! A value that does not fit is reported and taken out, so that the rules can still check everything else.

use std::{collections::BTreeMap, fmt::Display};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps as Schema, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use parking_lot::Mutex;
use regex::Regex;
use serde_json::{Value, json};

use super::report::{FindingsBuilder, Quoted};
use crate::api::{
    Unknown,
    gateway::{counterpart, limits},
};

fn items(schema: &Schema) -> Option<&Schema> {
    if let Some(JSONSchemaPropsOrArray::Schema(items)) = &schema.items { Some(items) } else { None }
}

/// Writes the schema's defaults, as the API server does.
pub(super) fn fill(value: &mut Value, schema: &Schema) {
    match (value, items(schema)) {
        (Value::Object(fields), _) => {
            for (name, schema) in schema.properties.iter().flatten() {
                if let Some(default) = schema.default.as_ref().filter(|_| fields.get(name).is_none_or(Value::is_null)) {
                    fields.insert(name.clone(), default.0.clone());
                }
                if let Some(field) = fields.get_mut(name) {
                    fill(field, schema);
                }
            }
        }
        (Value::Array(list), Some(schema)) => list.iter_mut().for_each(|item| fill(item, schema)),
        _ => {}
    }
}

/// Takes out every field that says no more than its absence would.
pub(super) fn remove_defaults(value: &mut Value, schema: &Schema) {
    match (value, &schema.properties, items(schema)) {
        (Value::Object(fields), Some(properties), _) => fields.retain(|name, field| {
            let Some(schema) = properties.get(name) else { return !field.is_null() };
            remove_defaults(field, schema);
            let is_empty = [json!(null), json!(""), json!([]), json!({})].contains(field);
            !is_empty && schema.default.as_ref().is_none_or(|default| default.0 != *field)
        }),
        (Value::Array(list), _, Some(schema)) => list.iter_mut().for_each(|item| remove_defaults(item, schema)),
        _ => {}
    }
}

/// What `value` should have been, if it is not what the schema asks for.
fn schema_error(value: &Value, schema: &Schema) -> Option<String> {
    if let Some(choices) = schema.enum_.as_ref().filter(|choices| choices.iter().all(|choice| choice.0 != *value)) {
        let words: Vec<_> = choices.iter().filter_map(|choice| choice.0.as_str()).collect();
        return Some(format!("one of {}", words.join(", ")));
    }
    let is_int32 = value.as_i64().is_some_and(|number| i32::try_from(number).is_ok());
    let (fits, wanted) = match schema.type_.as_deref() {
        Some("object") => (value.is_object(), "an object"),
        Some("array") => (value.is_array(), "a list"),
        Some("string") => (value.is_string(), "a string"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        Some(_) if schema.format.as_deref() == Some("int32") => (is_int32, "a whole number of 32 bits"),
        Some(_) => (value.is_i64(), "a whole number"),
        None => (value.is_i64() || value.is_string(), "a whole number or a quoted string"),
    };
    (!fits).then(|| wanted.into())
}

/// Whether [`Repair`] and [`fill`] would both leave `value` alone, as they do with what an API server has prepared.
pub(super) fn is_finished(value: &Value, schema: &Schema) -> bool {
    let properties = schema.properties.as_ref();
    let field = |(name, field): (&String, &Value)| match &schema.additional_properties {
        Some(JSONSchemaPropsOrBool::Schema(schema)) => is_finished(field, schema),
        _ => properties.and_then(|known| known.get(name)).is_some_and(|schema| is_finished(field, schema)),
    };
    schema_error(value, schema).is_none()
        && match (value, items(schema)) {
            (Value::Object(fields), _) => {
                properties.into_iter().flatten().all(|(name, it)| it.default.is_none() || fields.contains_key(name))
                    && fields.iter().all(field)
            }
            (Value::Array(list), Some(schema)) => list.iter().all(|item| is_finished(item, schema)),
            _ => true,
        }
}

/// Whether the API server would let `value` through to the validating webhook.
pub(super) fn passes(value: &Value, schema: &Schema) -> bool {
    let is_within = |size: usize, least: Option<i64>, most: Option<i64>| {
        (least.unwrap_or(0)..=most.unwrap_or(i64::MAX)).contains(&size.try_into().unwrap_or(i64::MAX))
    };
    let field = |(name, field): (&String, &Value)| match &schema.additional_properties {
        Some(JSONSchemaPropsOrBool::Schema(schema)) => passes(field, schema),
        _ => schema.properties.as_ref().and_then(|known| known.get(name)).is_none_or(|schema| passes(field, schema)),
    };
    schema_error(value, schema).is_none()
        && match value {
            Value::Object(fields) => {
                schema.required.iter().flatten().all(|it| fields.contains_key(it)) && fields.iter().all(field)
            }
            Value::Array(list) => {
                is_within(list.len(), schema.min_items, schema.max_items)
                    && items(schema).is_none_or(|schema| list.iter().all(|item| passes(item, schema)))
            }
            Value::String(text) => {
                is_within(text.chars().count(), schema.min_length, schema.max_length)
                    && schema.pattern.as_ref().is_none_or(|pattern| matches(pattern, text))
            }
            other => other
                .as_f64()
                .is_none_or(|it| (schema.minimum.unwrap_or(it)..=schema.maximum.unwrap_or(it)).contains(&it)),
        }
}

fn matches(pattern: &str, text: &str) -> bool {
    static COMPILED: Mutex<BTreeMap<String, Option<Regex>>> = Mutex::new(BTreeMap::new());
    let mut compiled = COMPILED.lock();
    let regex = compiled.entry(pattern.into()).or_insert_with(|| Regex::new(pattern).ok());
    regex.as_ref().is_none_or(|regex| regex.is_match(text))
}

/// Reports each list that is so far past its bound that its entries are not worth reading. Returns whether any is.
pub(super) fn has_huge_list(value: &Value, schema: &Schema, path: &dyn Display, report: &mut FindingsBuilder) -> bool {
    match (value, items(schema)) {
        (Value::Object(fields), _) => fields.iter().any(|(name, field)| {
            let schema = schema.properties.as_ref().and_then(|known| known.get(name));
            schema.is_some_and(|schema| has_huge_list(field, schema, &format_args!("{path}.{name}"), report))
        }),
        (Value::Array(list), Some(item)) => {
            let most = schema.max_items.and_then(|most| most.try_into().ok()).unwrap_or(limits::RANGES);
            let mut objects = list.iter().enumerate().take_while(|_| item.properties.is_some());
            list.len() > 2 * limits::DESTINATIONS && !report.at_most(path, list.len(), most, "entries")
                || objects.any(|(index, object)| has_huge_list(object, item, &format_args!("{path}[{index}]"), report))
        }
        _ => false,
    }
}

pub(super) struct Repair<'a> {
    pub report: &'a mut FindingsBuilder,
    /// Whether an unknown field is a mistake. Another project may have added it to its own kind.
    pub strict: bool,
}

impl Repair<'_> {
    /// Returns whether `value` itself fits. What does not fit below it is removed, or in a list emptied.
    pub fn value(&mut self, value: &mut Value, schema: &Schema, path: &dyn Display) -> bool {
        if let Some(wanted) = schema_error(value, schema) {
            let found = match &*value {
                Value::Object(_) => "an object".into(),
                Value::Array(_) => "a list".into(),
                Value::String(text) => Quoted(text).to_string(),
                other => other.to_string(),
            };
            let is_port = schema.properties.as_ref().is_some_and(|fields| fields.contains_key("endPort"));
            let hint = if is_port && value.is_u64() { format!("; write {{port: {found}}}") } else { String::new() };
            self.report.error(path, format_args!("must be {wanted}, not {found}{hint}"));
            return false;
        }
        match (value, items(schema)) {
            (Value::Object(fields), _) if schema.x_kubernetes_preserve_unknown_fields.is_none() => {
                fields.retain(|name, field| !field.is_null() && self.field(name, field, schema, path));
            }
            (Value::Array(list), Some(schema)) => {
                for (index, item) in list.iter_mut().enumerate() {
                    if !self.value(item, schema, &format_args!("{path}[{index}]")) {
                        *item = if schema.properties.is_some() { json!({}) } else { json!("") };
                    }
                }
            }
            _ => {}
        }
        true
    }

    fn field(&mut self, name: &str, value: &mut Value, parent: &Schema, path: &dyn Display) -> bool {
        if let Some(JSONSchemaPropsOrBool::Schema(schema)) = &parent.additional_properties {
            return self.value(value, schema, &format_args!("{path}[{name}]"));
        }
        if let Some(schema) = parent.properties.as_ref().and_then(|known| known.get(name)) {
            return self.value(value, schema, &format_args!("{path}.{name}"));
        }
        if self.strict {
            let known: Vec<&str> = parent.properties.iter().flatten().map(|(known, _)| known.as_str()).collect();
            let field = Unknown::new(name, value);
            let hint = counterpart::advice(name, &known).or_else(|| field.guess(&known, 3));
            self.report.error(format_args!("{path}.{}", field.name), Unknown::message(hint));
        }
        false
    }
}
