//! A connection to a port on a gateway pod's loopback, through the API server and the kubelet. It works in any VPC.

use std::time::Duration;

use anyhow::{Context, anyhow};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, api::Portforwarder};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{api::Key, runtime::describe_error};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The connection ends with this.
pub struct Forward(Portforwarder);

impl Drop for Forward {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub async fn connect(
    client: &Client,
    pod: &Key,
    port: u16,
) -> anyhow::Result<(impl AsyncRead + AsyncWrite + Unpin + use<>, Forward)> {
    let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace);
    let forward = tokio::time::timeout(TIMEOUT, api.portforward(&pod.name, &[port])).await;
    let mut forward =
        Forward(forward.context("its kubelet did not answer")?.map_err(|it| anyhow!(describe_error(it)))?);
    Ok((forward.0.take_stream(port).context("the port was not forwarded")?, forward))
}
