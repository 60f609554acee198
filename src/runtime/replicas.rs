//! Whether this replica alone has lost the API server.
//!
//! Such a replica refuses what it cannot check, so it should leave the Service. If all have lost it, none leaves: the
//! API server may still reach them, and stored gateways must stay convertible.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::body::{Body, to_bytes};
use hyper_util::{client::legacy::Client as HttpClient, rt::TokioExecutor};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{Api, Client, api::ListParams};
use tokio::time::{Instant, timeout};

use super::ReplicaStatus;

const PERIOD: Duration = Duration::from_secs(2);
const API_TIMEOUT: Duration = Duration::from_secs(4);
const PEER_TIMEOUT: Duration = Duration::from_secs(1);
/// Longer than the other replicas take to notice an outage that they share.
const LOST_AFTER: Duration = Duration::from_secs(8);
const MOST_STATUS_BYTES: usize = 64 << 10;

#[derive(Clone, Default)]
pub struct Replicas(Arc<Flags>);

#[derive(Default)]
struct Flags {
    reaches_api_server: AtomicBool,
    is_cut_off_alone: AtomicBool,
}

impl Replicas {
    pub fn reaches_api_server(&self) -> bool {
        self.0.reaches_api_server.load(Relaxed)
    }

    pub fn is_cut_off_alone(&self) -> bool {
        self.0.is_cut_off_alone.load(Relaxed)
    }

    /// Runs for ever. Listing the Service's endpoints is the probe, and tells where the others are.
    pub async fn follow(self, client: Client, namespace: String, service: String) {
        let api = Api::<EndpointSlice>::namespaced(client, &namespace);
        let params = ListParams::default().labels(&format!("kubernetes.io/service-name={service}"));
        let (mut addresses, mut reached_at) = (Vec::new(), Instant::now());
        loop {
            let reaches = match timeout(API_TIMEOUT, api.list(&params)).await {
                Ok(Ok(slices)) => {
                    addresses = slices.iter().flat_map(status_addresses).collect();
                    true
                }
                Ok(Err(kube::Error::Api(status))) => status.code == 403,
                _ => false,
            };
            self.0.reaches_api_server.store(reaches, Relaxed);
            reached_at = if reaches { Instant::now() } else { reached_at };
            let is_alone = reached_at.elapsed() >= LOST_AFTER && any_reaches_api_server(&addresses).await;
            if self.0.is_cut_off_alone.swap(is_alone, Relaxed) != is_alone && is_alone {
                tracing::warn!("cannot reach the API server, while another replica can; leaving the Service");
            }
            tokio::time::sleep(PERIOD).await;
        }
    }
}

fn status_addresses(slice: &EndpointSlice) -> Vec<SocketAddr> {
    let port = slice.ports.iter().flatten().find(|port| port.name.as_deref() == Some("metrics"));
    let port = port.and_then(|port| u16::try_from(port.port?).ok());
    let addresses = slice.endpoints.iter().flat_map(|endpoint| &endpoint.addresses);
    addresses.filter_map(|address| Some(SocketAddr::new(address.parse().ok()?, port?))).collect()
}

async fn any_reaches_api_server(addresses: &[SocketAddr]) -> bool {
    let client = HttpClient::builder(TokioExecutor::new()).build_http::<Body>();
    let ask = async |address: &SocketAddr| {
        let response = client.get(format!("http://{address}/status").parse().ok()?).await.ok()?;
        let body = to_bytes(Body::new(response.into_body()), MOST_STATUS_BYTES).await.ok()?;
        serde_json::from_slice::<ReplicaStatus>(&body).ok()
    };
    for address in addresses {
        if timeout(PEER_TIMEOUT, ask(address)).await.ok().flatten().is_some_and(|status| status.reaches_api_server) {
            return true;
        }
    }
    false
}
