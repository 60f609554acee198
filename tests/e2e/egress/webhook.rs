//! The webhook server, reached as the API server reaches it.

use anyhow::{Result, bail};
use kube::api::PostParams;
use kube::core::Request;
use lab::{Json, Kind, RELEASE, RELEASE_NAMESPACE};
use serde_json::json;

use super::spec;
use crate::turn;

#[test]
fn a_malformed_review_or_a_strangers_gets_a_clear_4xx_and_the_server_keeps_serving() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let containers = || -> Result<Vec<_>> {
        let pods = lab.api().list(Kind::POD, RELEASE_NAMESPACE, lab::CONTROLLERS)?;
        Ok(pods.iter().map(|pod| pod["status"]["containerStatuses"][0]["containerID"].clone()).collect())
    };
    let before = containers()?;
    let route = |kind| -> Result<String> {
        let configuration = lab.api().get(Kind("admissionregistration.k8s.io/v1", kind), "", RELEASE)?;
        Ok(configuration["webhooks"][0]["clientConfig"]["service"]["path"].text().into())
    };
    let routes = [
        (route("validatingwebhookconfigurations")?, 400, "not a valid AdmissionReview"),
        (route("mutatingwebhookconfigurations")?, 400, "not a valid AdmissionReview"),
        ("/convert".into(), 400, "not a valid ConversionReview"),
        ("/validate/egress".into(), 403, "only the API server is answered"),
        ("/mutate/egress-hold/0123456789abcdef0123456789abcdef".into(), 403, "only the API server is answered"),
    ];
    for (route, code, reason) in routes {
        for body in ["", "{\"request\":", "[]", "{\"request\": 7}"] {
            let path = format!("/api/v1/namespaces/{RELEASE_NAMESPACE}/services/https:{RELEASE}:webhook/proxy{route}");
            let request = Request::new(path).create(&PostParams::default(), body.into())?;
            let answer = lab.api().run(|client| async move { Ok(client.request_text(request).await) })?;
            let Err(kube::Error::Api(status)) = answer else { bail!("{route} answered {body:?} with {answer:?}") };
            assert_eq!(status.code, code, "{route} {body:?}: {status:?}");
            assert!(status.message.contains(reason), "{route} {body:?}: {status:?}");
        }
    }

    let scope = lab.scope("review")?;
    let stored = scope.gateway("exit", &spec("replicas: 0"))?.get()?;
    assert_eq!(stored["spec"]["internal"]["subnet"], json!(lab::DEFAULT_SUBNET), "the webhook fills in the default");
    assert_eq!(containers()?, before);
    Ok(())
}
