//! The webhook server, reached as the API server reaches it.

use anyhow::{Result, bail};
use kube::api::PostParams;
use kube::core::Request;
use lab::{Kind, RELEASE, RELEASE_NAMESPACE};
use serde_json::json;

use super::spec;
use crate::turn;

#[test]
fn a_malformed_review_gets_a_clear_4xx_and_the_server_keeps_serving() -> Result<()> {
    let _turn = turn::shared();
    let lab = turn::lab()?;
    let containers = || -> Result<Vec<_>> {
        let pods = lab.api().list(Kind::POD, RELEASE_NAMESPACE, "")?;
        Ok(pods.iter().map(|pod| pod["status"]["containerStatuses"][0]["containerID"].clone()).collect())
    };
    let before = containers()?;
    let routes =
        [("validate/egress", "AdmissionReview"), ("mutate/egress", "AdmissionReview"), ("convert", "ConversionReview")];
    for (route, kind) in routes {
        for body in ["", "{\"request\":", "[]", "{\"request\": 7}"] {
            let path = format!("/api/v1/namespaces/{RELEASE_NAMESPACE}/services/https:{RELEASE}:webhook/proxy/{route}");
            let request = Request::new(path).create(&PostParams::default(), body.into())?;
            let answer = lab.api().run(|client| async move { Ok(client.request_text(request).await) })?;
            let Err(kube::Error::Api(status)) = answer else { bail!("{route} answered {body:?} with {answer:?}") };
            assert_eq!(status.code, 400, "{route} {body:?}: {status:?}");
            assert!(status.message.contains(&format!("not a valid {kind}")), "{route} {body:?}: {status:?}");
        }
    }

    let scope = lab.scope("review")?;
    let stored = scope.gateway("exit", &spec("replicas: 0"))?.get()?;
    assert_eq!(stored["spec"]["internal"]["subnet"], json!(lab::DEFAULT_SUBNET), "the webhook fills in the default");
    assert_eq!(containers()?, before);
    Ok(())
}
