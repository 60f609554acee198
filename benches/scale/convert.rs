//! One review of many gateways through the `/convert` route, against parsing and serialising its body.

use std::{hint::black_box, sync::Arc, time::Instant};

use anyhow::{Context, Result, ensure};
use axum::{
    body::{Body, Bytes, to_bytes},
    http::Request,
};
use lab::Json;
use postern::{
    api::gateway::{self, V1, V2},
    egress::Converter,
    webhook::Routes,
};
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::{
    figures::{Figures, median},
    objects,
};

const OBJECTS: usize = 10_000;
const ROUNDS: usize = 5;

/// Reports the worse of the two directions.
pub fn measure(figures: &mut Figures) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let router = Routes::new(&mut Registry::default()).conversion(Arc::new(Converter)).into_router();
    let mut directions = Vec::new();
    for (from, to) in [(V2, V1), (V1, V2)] {
        let body = Bytes::from(review(from, to)?.to_string());
        let (mut posterns, mut floors) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let request = Request::post("/convert").header("content-type", "application/json");
            let (request, began) = (request.body(Body::from(body.clone()))?, Instant::now());
            let answer = runtime.block_on(async {
                anyhow::Ok(to_bytes(router.clone().oneshot(request).await?.into_body(), usize::MAX).await?)
            })?;
            posterns.push(began.elapsed());

            let began = Instant::now();
            black_box(serde_json::to_vec(&serde_json::from_slice::<Value>(&body)?)?);
            floors.push(began.elapsed());

            let answer: Value = serde_json::from_slice(&answer)?;
            let converted = answer["response"]["convertedObjects"].items().iter().filter(|it| it["apiVersion"] == to);
            ensure!(converted.count() == OBJECTS, "the result is {}", answer["response"]["result"]);
        }
        directions.push((median(posterns), median(floors)));
    }
    let worse = directions.into_iter().max_by(|a, b| a.0.div_duration_f64(a.1).total_cmp(&b.0.div_duration_f64(b.1)));
    let (postern, floor) = worse.context("nothing was converted")?;
    figures.ratio("convert", postern, floor);
    Ok(())
}

/// The gateways have no status and no managed fields, which conversion would only pass through.
fn review(from: &str, to: &str) -> Result<Value> {
    let object = |number| {
        let mut object = objects::gateway(number, &objects::namespace(number));
        let defaults =
            json!({"vpc": objects::ROUTER, "internal": {"subnet": objects::SWITCH}, "whenUnavailable": "Bypass"});
        json_patch::merge(&mut object["spec"], &defaults);
        gateway::convert(object, from)
    };
    let objects = (0..OBJECTS).map(object).collect::<Result<Vec<_>, _>>()?;
    let request = json!({"uid": "705ab4f5-6393-11e8-b7cc-42010a800002", "desiredAPIVersion": to, "objects": objects});
    Ok(json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request}))
}
