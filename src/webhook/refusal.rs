//! Why a request got an HTTP error and no review.

use std::time::Duration;

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("only the API server is answered, and it calls the path that the webhook configuration gives")]
    Stranger,
    #[error("the Content-Type must be application/json")]
    MediaType,
    #[error("the body is not a valid {kind}: {reason}")]
    Malformed { kind: &'static str, reason: String },
    #[error("the body could not be read: {0}")]
    Unreadable(axum::Error),
    #[error("the body is larger than this route's limit of {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("the body holds too many JSON values to fit in memory; send fewer or smaller objects")]
    TooComplex,
    #[error("other large requests are using the server's memory; try again")]
    Busy,
    #[error("the request was not received and answered within {} s", .0.as_secs())]
    TimedOut(Duration),
    #[error("the server failed to answer: {0}")]
    Internal(String),
}

impl Refusal {
    pub(super) fn malformed(kind: &'static str, reason: impl std::fmt::Display) -> Self {
        // Parse errors quote the offending value, which can be as long as the body.
        Self::Malformed { kind, reason: reason.to_string().chars().take(300).collect() }
    }

    pub(super) fn internal(error: impl std::fmt::Display) -> Self {
        Self::Internal(error.to_string())
    }

    /// The HTTP status, and the `result` label in metrics.
    pub(super) fn class(&self) -> (StatusCode, &'static str) {
        match self {
            Self::Stranger => (StatusCode::FORBIDDEN, "forbidden"),
            Self::MediaType => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "malformed"),
            Self::Malformed { .. } | Self::Unreadable(_) => (StatusCode::BAD_REQUEST, "malformed"),
            Self::TooLarge(_) | Self::TooComplex => (StatusCode::PAYLOAD_TOO_LARGE, "too_large"),
            Self::Busy => (StatusCode::SERVICE_UNAVAILABLE, "busy"),
            Self::TimedOut(_) => (StatusCode::REQUEST_TIMEOUT, "timeout"),
            Self::Internal(_) => (StatusCode::INTERNAL_SERVER_ERROR, "failed"),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.class().0, format!("{self}\n")).into_response()
    }
}
