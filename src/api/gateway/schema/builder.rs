//! A short way to write structural OpenAPI schemas.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSON, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool, ValidationRule,
};
use serde_json::Value;

#[derive(Clone)]
#[must_use]
pub(super) struct Schema(pub JSONSchemaProps);

fn of_type(name: &str) -> Schema {
    Schema(JSONSchemaProps { type_: Some(name.into()), ..JSONSchemaProps::default() })
}

pub(super) fn string() -> Schema {
    of_type("string")
}

pub(super) fn boolean() -> Schema {
    of_type("boolean")
}

pub(super) fn integer(format: &str) -> Schema {
    Schema(JSONSchemaProps { format: Some(format.into()), ..of_type("integer").0 })
}

pub(super) fn between(least: i32, most: impl Into<f64>) -> Schema {
    Schema(JSONSchemaProps { minimum: Some(least.into()), maximum: Some(most.into()), ..integer("int32").0 })
}

pub(super) fn int_or_string() -> Schema {
    Schema(JSONSchemaProps { x_kubernetes_int_or_string: Some(true), ..JSONSchemaProps::default() })
}

/// One of some words, the first by default.
pub(super) fn choice<const N: usize>(words: [&str; N]) -> Schema {
    let words = words.map(|word| JSON(word.into()));
    Schema(JSONSchemaProps { default: words.first().cloned(), enum_: Some(words.into()), ..string().0 })
}

pub(super) fn list(items: Schema) -> Schema {
    Schema(JSONSchemaProps { items: Some(JSONSchemaPropsOrArray::Schema(items.0.into())), ..of_type("array").0 })
}

pub(super) fn map(values: Schema) -> Schema {
    let values = JSONSchemaPropsOrBool::Schema(values.0.into());
    Schema(JSONSchemaProps { additional_properties: Some(values), ..object().0 })
}

pub(super) fn object() -> Schema {
    of_type("object")
}

/// An object of any content.
pub(super) fn opaque() -> Schema {
    Schema(JSONSchemaProps { x_kubernetes_preserve_unknown_fields: Some(true), ..object().0 })
}

impl Schema {
    pub fn field(mut self, name: &str, mut schema: Self, description: &str) -> Self {
        schema.0.description = Some(description.into());
        self.0.properties.get_or_insert_default().insert(name.into(), schema.0);
        self
    }

    pub fn required(mut self, name: &str) -> Self {
        self.0.required.get_or_insert_default().push(name.into());
        self
    }

    pub fn or(mut self, default: impl Into<Value>) -> Self {
        self.0.default = Some(JSON(default.into()));
        self
    }

    pub fn without_default(mut self) -> Self {
        self.0.default = None;
        self
    }

    pub fn pattern(mut self, pattern: &str) -> Self {
        self.0.pattern = Some(pattern.into());
        self
    }

    /// Bounds the items of a list or the characters of a string.
    pub fn at_most(mut self, count: usize) -> Self {
        let bound = if self.0.items.is_some() { &mut self.0.max_items } else { &mut self.0.max_length };
        *bound = count.try_into().ok();
        self
    }

    pub fn not_empty(mut self) -> Self {
        let bound = if self.0.items.is_some() { &mut self.0.min_items } else { &mut self.0.min_length };
        *bound = Some(1);
        self
    }

    /// Refuses a change to the string at `path`, in the webhook's words, unless the CEL expression `unless` holds.
    pub fn immutable(mut self, path: &str, unless: &str) -> Self {
        let [old, new] = ["oldSelf", "self"].map(|root| format!("(has({root}.{path}) ? {root}.{path} : '')"));
        self.0.x_kubernetes_validations.get_or_insert_default().push(ValidationRule {
            field_path: Some(format!(".{path}")),
            rule: format!("{unless} || {old} == {new}"),
            reason: Some("FieldValueForbidden".into()),
            message_expression: Some(format!(
                r#"'cannot change from "' + {old} + '" to "' + {new} + '"; create a new gateway instead'"#
            )),
            ..ValidationRule::default()
        });
        self
    }

    /// Adds a CEL rule, which is reported at `path` below this schema.
    pub fn rule(mut self, path: &str, rule: &str, message: &str) -> Self {
        self.0.x_kubernetes_validations.get_or_insert_default().push(ValidationRule {
            field_path: (!path.is_empty()).then(|| format!(".{path}")),
            rule: rule.into(),
            message: Some(message.into()),
            ..ValidationRule::default()
        });
        self
    }
}
