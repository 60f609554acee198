//! What a route sends back.

use super::{budget::Charge, refusal::Refusal};

/// A serialised review, which stays charged to the budget until the client has read it.
pub(super) struct Answer {
    pub result: &'static str,
    json: Vec<u8>,
    _charge: Charge,
}

impl Answer {
    pub(super) fn new(result: &'static str, json: Vec<u8>, mut charge: Charge) -> Result<Self, Refusal> {
        charge.set(json.len())?;
        Ok(Self { result, json, _charge: charge })
    }
}

impl AsRef<[u8]> for Answer {
    fn as_ref(&self) -> &[u8] {
        &self.json
    }
}
