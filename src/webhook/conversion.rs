//! The `ConversionReview` envelope. Objects are parsed, converted and written one at a time, so a long list costs
//! little more memory than its text.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor},
};
use serde_json::{Value, json, value::RawValue};

use super::{
    Conversion,
    answer::Answer,
    budget::{Charge, parsed_size},
    limits,
    refusal::Refusal,
};

const API_VERSION: &str = "apiextensions.k8s.io/v1";
const KIND: &str = "ConversionReview";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct Review<'a> {
    api_version: String,
    #[serde(borrow)]
    request: Request<'a>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Request<'a> {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    #[serde(borrow, deserialize_with = "bounded_list")]
    objects: Vec<&'a RawValue>,
}

fn bounded_list<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<&'de RawValue>, D::Error> {
    struct List;

    impl<'de> Visitor<'de> for List {
        type Value = Vec<&'de RawValue>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a list of objects")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            let mut objects = Vec::new();
            while let Some(object) = items.next_element()? {
                if objects.len() == limits::CONVERSION_OBJECTS {
                    return Err(A::Error::custom(format_args!("more than {} objects; list in pages", objects.len())));
                }
                objects.push(object);
            }
            Ok(objects)
        }
    }

    deserializer.deserialize_seq(List)
}

pub(super) fn convert(conversion: &dyn Conversion, body: &[u8], mut charge: Charge) -> Result<Answer, Refusal> {
    let Review { api_version, request } =
        serde_json::from_slice(body).map_err(|error| Refusal::malformed(KIND, error))?;
    if api_version != API_VERSION {
        return Err(Refusal::malformed(KIND, format_args!("apiVersion must be {API_VERSION}")));
    }
    let uid = Value::String(request.uid);
    let mut out = format!(r#"{{"apiVersion":"{API_VERSION}","kind":"{KIND}","response":{{"uid":{uid},"#).into_bytes();
    out.extend_from_slice(br#""result":{"status":"Success"},"convertedObjects":["#);
    for (index, raw) in request.objects.iter().enumerate() {
        charge.set(body.len() + out.len() + 2 * parsed_size(raw.get().as_bytes()))?;
        let object: Value = serde_json::from_str(raw.get())
            .map_err(|error| Refusal::malformed(KIND, format_args!("objects[{index}]: {error}")))?;
        if !object.is_object() {
            return Err(Refusal::malformed(KIND, format_args!("objects[{index}] is not an object")));
        }
        match conversion.convert(object, &request.desired) {
            Ok(converted) => {
                if index > 0 {
                    out.push(b',');
                }
                serde_json::to_writer(&mut out, &converted).map_err(Refusal::internal)?;
            }
            Err(reason) => {
                let message = format!("cannot convert {} to {}: {reason}", describe(index, raw), request.desired);
                let response = json!({"uid": uid, "result": {"status": "Failure", "message": message}});
                let review = json!({"apiVersion": API_VERSION, "kind": KIND, "response": response});
                return Answer::new("failed", review.to_string().into_bytes(), charge);
            }
        }
    }
    out.extend_from_slice(b"]}}");
    Answer::new("converted", out, charge)
}

/// Names the one object that fails a whole list.
fn describe(index: usize, raw: &RawValue) -> String {
    let object: Value = serde_json::from_str(raw.get()).unwrap_or_default();
    match (object["metadata"]["namespace"].as_str(), object["metadata"]["name"].as_str()) {
        (Some(namespace), Some(name)) => format!("{namespace}/{name}"),
        (None, Some(name)) => name.to_owned(),
        (_, None) => format!("objects[{index}]"),
    }
}
