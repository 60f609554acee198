//! The Secret with the key that a release's replicas share.

use std::fmt;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use k8s_openapi::ByteString;
use ring::hmac;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct KeySecret {
    pub data: SigningKey,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct SigningKey {
    key: ByteString,
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("SigningKey")
    }
}

impl SigningKey {
    /// The Secret's other entry, the only one that gateway pods mount.
    pub const FOR_AGENTS: &str = "agents";

    pub fn new(bytes: [u8; 32]) -> Self {
        Self { key: ByteString(bytes.into()) }
    }

    pub fn sign(&self, text: &str) -> String {
        URL_SAFE_NO_PAD.encode(hmac::sign(&self.hmac(), text.as_bytes()))
    }

    pub fn has_signed(&self, text: &str, signature: &str) -> bool {
        URL_SAFE_NO_PAD.decode(signature).is_ok_and(|tag| hmac::verify(&self.hmac(), text.as_bytes(), &tag).is_ok())
    }

    fn hmac(&self) -> hmac::Key {
        hmac::Key::new(hmac::HMAC_SHA256, &self.key.0)
    }
}
