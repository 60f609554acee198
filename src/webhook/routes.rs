//! The routes, and what all of them do around a review: read the body within limits, time it, count it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{Bytes, HttpBody},
    extract::Request,
    http::{HeaderValue, StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::post,
};
use futures::StreamExt;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::{runtime::Handle, sync::Mutex};

use super::{
    Admission, Conversion, admission,
    answer::Answer,
    budget::{Budget, Charge},
    conversion, limits,
    metrics::Metrics,
    refusal::Refusal,
};
use crate::api::hash;

/// Builds the router that [`serve`](super::serve) takes.
#[must_use]
pub struct Routes {
    router: Router,
    metrics: Metrics,
    budget: Budget,
    token: Option<Token>,
}

/// What the path of an admission review must end with, once that is known.
pub type Token = watch::Receiver<Option<String>>;

impl Routes {
    /// Registers the `postern_admission_*` metrics under their full names.
    pub fn new(registry: &mut Registry) -> Self {
        Self { router: Router::new(), metrics: Metrics::register(registry), budget: Budget::default(), token: None }
    }

    /// Has the admission routes that are added from now on answer only at `<route>/<token>`.
    ///
    /// An API server shows a webhook no credentials unless it was started to. The path is the one secret that every API
    /// server can be given, through a webhook configuration, which no tenant can read.
    pub fn with_token(self, token: Option<Token>) -> Self {
        Self { token, ..self }
    }

    /// Adds `POST /validate/<module>` and `POST /mutate/<module>`.
    pub fn admission(self, module: &str, rules: Arc<dyn Admission>) -> Self {
        let (size, time) = (limits::ADMISSION_BODY, limits::ADMISSION_TIMEOUT);
        let (validator, token) = (Arc::clone(&rules), self.token.clone());
        let [validations, mutations]: [Arc<Mutex<()>>; 2] = Default::default();
        self.route((&format!("/validate/{module}"), token.clone()), size, time, move |body, charge| {
            let rules = Arc::clone(&validator);
            in_turn(body.len(), validations.clone(), async move { admission::validate(&*rules, body, charge).await })
        })
        .route((&format!("/mutate/{module}"), token), size, time, move |body, charge| {
            let rules = Arc::clone(&rules);
            in_turn(body.len(), mutations.clone(), async move { admission::mutate(&*rules, body, charge).await })
        })
    }

    /// Adds `POST /convert`. It needs no token, as it tells a caller nothing but what the caller sent.
    pub fn conversion(self, converter: Arc<dyn Conversion>) -> Self {
        self.route(("/convert", None), limits::CONVERSION_BODY, limits::CONVERSION_TIMEOUT, move |body, charge| {
            let converter = Arc::clone(&converter);
            compute(body, move |body| conversion::convert(&*converter, body, charge))
        })
    }

    pub fn into_router(self) -> Router {
        let message = "no webhook is served at this path; check that its module is on\n";
        self.router.fallback(move || async move { (StatusCode::NOT_FOUND, message) })
    }

    fn route<F, A>(mut self, (path, token): (&str, Option<Token>), size: usize, time: Duration, review: F) -> Self
    where
        F: Fn(Vec<u8>, Charge) -> A + Clone + Send + Sync + 'static,
        A: Future<Output = Result<Answer, Refusal>> + Send,
    {
        let (route, metrics, budget) = (Arc::<str>::from(path), self.metrics.clone(), self.budget.clone());
        let with_token = token.is_some().then(|| format!("{path}/{{token}}"));
        let handler = move |request: Request| async move {
            let started = Instant::now();
            let work = async move {
                token.map_or(Ok(()), |token| check_token(&request, &token))?;
                let mut charge = budget.open();
                let body = read(request, size, &mut charge).await?;
                review(body, charge).await
            };
            match tokio::time::timeout(time, work).await.unwrap_or(Err(Refusal::TimedOut(time))) {
                Ok(answer) => {
                    metrics.record(&route, answer.result, started.elapsed());
                    let json = HeaderValue::from_static("application/json");
                    ([(CONTENT_TYPE, json)], Bytes::from_owner(answer)).into_response()
                }
                Err(refusal) => {
                    metrics.record(&route, refusal.class().1, started.elapsed());
                    tracing::debug!(%route, %refusal, "refused a webhook request");
                    refusal.into_response()
                }
            }
        };
        for path in with_token.as_deref().into_iter().chain([path]) {
            self.router = self.router.route(path, post(handler.clone()));
        }
        self
    }
}

/// Hashes are compared, so that the time which it takes tells nothing of the token.
fn check_token(request: &Request, token: &Token) -> Result<(), Refusal> {
    let given = request.uri().path().rsplit('/').next().map(|given| hash(given, 32));
    (token.borrow().as_ref().is_some_and(|token| Some(hash(token, 32)) == given)).then_some(()).ok_or(Refusal::Stranger)
}

/// Charges bytes as they arrive: a length that is only announced must not take memory from others.
async fn read(request: Request, limit: usize, charge: &mut Charge) -> Result<Vec<u8>, Refusal> {
    let media_type = request.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    if !media_type.is_some_and(|name| name.trim().eq_ignore_ascii_case("application/json")) {
        return Err(Refusal::MediaType);
    }
    let announced = usize::try_from(request.body().size_hint().lower()).unwrap_or(usize::MAX);
    if announced > limit {
        return Err(Refusal::TooLarge(limit));
    }
    let mut body = Vec::with_capacity(announced.min(limits::OWN_MEMORY));
    let mut chunks = request.into_body().into_data_stream();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(Refusal::Unreadable)?;
        if body.len() + chunk.len() > limit {
            return Err(Refusal::TooLarge(limit));
        }
        charge.set(body.len() + chunk.len())?;
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// A route's reviews of large bodies run one at a time, and off the threads that serve the usual ones.
async fn in_turn<F>(size: usize, turns: Arc<Mutex<()>>, review: F) -> Result<Answer, Refusal>
where
    F: Future<Output = Result<Answer, Refusal>> + Send + 'static,
{
    if size <= limits::OWN_MEMORY {
        return review.await;
    }
    let (turn, runtime) = (turns.lock_owned().await, Handle::current());
    let work = move || {
        let _turn = turn;
        runtime.block_on(review)
    };
    tokio::task::spawn_blocking(work).await.map_err(Refusal::internal)?
}

/// Keeps work on a large body off the threads that serve everything else.
async fn compute<F>(body: Vec<u8>, work: F) -> Result<Answer, Refusal>
where
    F: FnOnce(&[u8]) -> Result<Answer, Refusal> + Send + 'static,
{
    if body.len() <= limits::OWN_MEMORY {
        return work(&body);
    }
    tokio::task::spawn_blocking(move || work(&body)).await.map_err(Refusal::internal)?
}
