//! What can go wrong in a pass.

use std::time::Duration;

/// The client has no read timeout of its own, and a hung call would stop renewal.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot {action}: {source}")]
    Api { action: String, source: Box<kube::Error> },
    #[error("cannot {0}: the API server did not answer in time")]
    Timeout(String),
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("cannot serve the certificate: {0}")]
    Tls(#[from] rustls::Error),
    #[error("cannot encode a patch: {0}")]
    Patch(#[from] serde_json::Error),
    #[error("{name} {problem}")]
    Unusable { name: String, problem: String },
}

impl Error {
    pub(crate) fn unusable(name: impl std::fmt::Display, problem: impl Into<String>) -> Self {
        Self::Unusable { name: name.to_string(), problem: problem.into() }
    }

    pub(crate) fn is_lost_race(&self) -> bool {
        matches!(self, Self::Api { source, .. } if matches!(&**source, kube::Error::Api(status) if status.code == 409))
    }
}

/// Makes an API call; `action` completes the sentence "cannot …".
pub(crate) async fn call<T>(action: String, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match tokio::time::timeout(CALL_TIMEOUT, request).await {
        Ok(answer) => answer.map_err(|source| Error::Api { action, source: Box::new(source) }),
        Err(_) => Err(Error::Timeout(action)),
    }
}
