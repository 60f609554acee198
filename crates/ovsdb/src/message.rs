//! JSON-RPC 1.0 envelopes. Payloads stay text, so that a large one never becomes a tree.

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::error::Fault;

#[derive(Debug)]
pub(crate) enum Message {
    Request { id: Value, method: String, params: Box<RawValue> },
    Notification { method: String, params: Box<RawValue> },
    Reply { id: u64, result: Result<Box<RawValue>, String> },
}

impl Message {
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        struct Envelope {
            id: Option<Value>,
            method: Option<String>,
            params: Option<Box<RawValue>>,
            result: Option<Box<RawValue>>,
            error: Option<Value>,
        }

        let Envelope { id, method, params, result, error } = serde_json::from_slice(bytes)?;
        if let Some((method, params)) = method.zip(params) {
            return Ok(match id {
                Some(id) => Self::Request { id, method, params },
                None => Self::Notification { method, params },
            });
        }
        let result = error.map(|error| Err(explain(&error))).or(result.map(Ok));
        match id.and_then(|id| id.as_u64()).zip(result) {
            Some((id, result)) => Ok(Self::Reply { id, result }),
            None => Err(Fault::Protocol("a message is neither a request nor a reply".to_owned())),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Request<'a, P> {
    pub id: u64,
    pub method: &'a str,
    pub params: P,
}

/// An error object of the protocol, in words.
pub(crate) fn explain(error: &Value) -> String {
    match (error.as_str().or(error["error"].as_str()), error["details"].as_str()) {
        (Some(kind), Some(details)) => format!("{kind} ({details})"),
        (Some(kind), None) => kind.to_owned(),
        (None, _) => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const UPDATE: &[u8] = br#"{"id":null,"method":"update3","params":[1,{"a":[]}]}"#;

    #[test]
    fn the_three_kinds_are_told_apart() {
        assert!(matches!(Message::parse(UPDATE), Ok(Message::Notification { method, .. }) if method == "update3"));
        assert!(matches!(Message::parse(br#"{"id":"e","method":"echo","params":[]}"#), Ok(Message::Request { .. })));
        let reply = Message::parse(br#"{"id":3,"result":[],"error":null}"#);
        assert!(matches!(reply, Ok(Message::Reply { id: 3, result: Ok(_) })));
        let refusal = Message::parse(br#"{"id":3,"result":null,"error":"unknown method"}"#);
        assert!(matches!(refusal, Ok(Message::Reply { result: Err(reason), .. }) if reason == "unknown method"));
        assert!(Message::parse(b"{}").unwrap_err().to_string().ends_with("neither a request nor a reply"));
    }

    #[test]
    fn deep_nesting_does_not_overflow_the_stack() {
        let text = format!(r#"{{"id":{}"#, "[".repeat(100_000));
        assert!(Message::parse(text.as_bytes()).unwrap_err().to_string().contains("recursion limit"));
    }

    proptest! {
        #[test]
        fn damaged_bytes_are_accepted_only_as_json(
            at in 0..UPDATE.len(),
            noise in prop::collection::vec(any::<u8>(), 0..8),
        ) {
            let bytes = [&UPDATE[..at], &noise, &UPDATE[at + 1..]].concat();
            if Message::parse(&bytes).is_ok() {
                prop_assert!(serde_json::from_slice::<serde::de::IgnoredAny>(&bytes).is_ok());
            }
        }
    }
}
