//! Reads an object under review without its managed fields, which are most of its tree and which no rule reads.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor, value::SeqAccessDeserializer},
};
use serde_json::{Map, Value};

pub(super) fn slim<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Value, D::Error> {
    Without(&["metadata", "managedFields"]).deserialize(deserializer)
}

/// Any value, less the field at this path.
struct Without(&'static [&'static str]);

impl<'de> DeserializeSeed<'de> for Without {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {
        $(fn $visit<E: Error>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        })*
    };
}

impl<'de> Visitor<'de> for Without {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Value, A::Error> {
        let mut kept = Map::new();
        while let Some(name) = fields.next_key::<String>()? {
            let value = match self.0 {
                [last] if name == *last => fields.next_value().map(|IgnoredAny| None)?,
                [first, rest @ ..] if name == *first => Some(fields.next_value_seed(Self(rest))?),
                _ => Some(fields.next_value()?),
            };
            kept.extend(value.map(|value| (name, value)));
        }
        Ok(kept.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Value, A::Error> {
        Value::deserialize(SeqAccessDeserializer::new(items))
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_managed_fields_of_the_metadata_are_left_out() {
        let mut object = json!({"metadata": {"name": "a"}, "managedFields": 1, "spec": {"managedFields": 2}});
        let wanted = object.clone();
        object["metadata"]["managedFields"] = json!([{"manager": "kubectl"}]);
        assert_eq!(slim(object).unwrap(), wanted);
        for other in [json!(null), json!(true), json!(-1), json!(1), json!(0.5), json!("a"), json!([{}])] {
            assert_eq!(slim(json!({"metadata": other})).unwrap(), json!({"metadata": other}));
        }
    }
}
