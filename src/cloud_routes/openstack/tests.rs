//! What a real cloud does not do on request, played by a scripted one on loopback.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::Request,
    response::{IntoResponse, Response},
    routing::post,
};
use hyper_util::client::proxy::matcher::Matcher;
use parking_lot::Mutex;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_util::sync::CancellationToken;

use super::*;

const TOKEN: &str = "token-0123";

struct Cloud {
    account: Account,
    /// The paths that were asked for.
    asked: Arc<Mutex<Vec<String>>>,
}

/// Serves HTTPS under a private CA. Keystone gives tokens that last `life` seconds, and Neutron gives `replies`.
async fn cloud(life: u32, replies: Vec<Response>) -> Cloud {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let endpoint =
        |interface, region, path| json!({"interface": interface, "region_id": region, "url": format!("{url}{path}")});
    let endpoints =
        [endpoint("public", "east", "/east"), endpoint("admin", "west", "/x"), endpoint("public", "west", "/v2.0/")];
    let token = json!({"token": {
        "issued_at": "2020-01-01T00:00:00.000000Z",
        "expires_at": format!("2020-01-01T00:00:{life:02}.000000Z"),
        "catalog": [{"type": "network", "endpoints": endpoints}],
    }});
    let (asked, replies) = (Arc::<Mutex<Vec<_>>>::default(), Arc::new(Mutex::new(VecDeque::from(replies))));
    let record = {
        let asked = asked.clone();
        move |request: Request| {
            asked.lock().push(request.uri().to_string());
            std::future::ready(request)
        }
    };
    let router = Router::new()
        .route("/v3/auth/tokens", post(move || std::future::ready(([("x-subject-token", TOKEN)], Json(token.clone())))))
        .fallback(move || std::future::ready(replies.lock().pop_front().unwrap()))
        .layer(axum::middleware::map_request(record));
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = made.signing_key.serialize_der().try_into().unwrap();
    let key = CertifiedKey::from_der(vec![made.cert.der().clone()], key, &webhook_certs::crypto_provider()).unwrap();
    let resolver = Arc::new(SingleCertAndKey::from(key));
    tokio::spawn(crate::webhook::serve(listener, resolver, router, CancellationToken::new()));
    let account = Account {
        keystone: format!("{url}/v3"),
        login: json!({"password": "hunter2"}),
        region: Some("west".into()),
        interface: "public".into(),
        tls: Tls { ca: Some(made.cert.pem()), ..Tls::default() },
    };
    Cloud { account, asked }
}

fn client(account: Account) -> Neutron {
    Neutron::new(account, Matcher::builder().build(), Requests::default()).unwrap()
}

fn reply(status: u16, body: Value) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
}

fn router() -> Response {
    reply(200, json!({"router": {"routes": [], "revision_number": 1}}))
}

async fn failure(account: Account) -> String {
    client(account).router("r").await.err().unwrap().to_string()
}

#[tokio::test]
async fn a_certificate_must_come_from_the_named_ca_unless_the_user_waives_that() {
    let Cloud { mut account, asked } = cloud(59, vec![router()]).await;
    account.tls.ca = None;
    assert!(failure(account.clone()).await.contains("set ca-file"));
    assert!(asked.lock().is_empty());
    account.tls.insecure = true;
    client(account).router("r").await.unwrap();
}

#[tokio::test]
async fn region_and_interface_choose_the_endpoint_and_nothing_is_guessed() {
    let Cloud { account, asked } = cloud(59, vec![router()]).await;
    client(account.clone()).router("r").await.unwrap();
    assert_eq!(*asked.lock(), ["/v3/auth/tokens", "/v2.0/routers/r"]);
    for region in [None, Some("north".into())] {
        let error = failure(Account { region, ..account.clone() }).await;
        assert!(error.ends_with("admin in west, public in east, public in west"), "{error}");
    }
}

#[tokio::test]
async fn a_token_is_kept_until_its_life_is_nearly_over() {
    for (life, logins) in [(59, 1), (0, 2)] {
        let Cloud { account, asked } = cloud(life, vec![router(), router()]).await;
        let neutron = client(account);
        neutron.router("r").await.unwrap();
        neutron.router("r").await.unwrap();
        assert_eq!(asked.lock().iter().filter(|path| path.ends_with("tokens")).count(), logins);
    }
}

#[tokio::test]
async fn a_busy_cloud_is_asked_again_but_not_for_ever() {
    let busy = |status| reply(status, Value::Null);
    let replies =
        vec![busy(429), busy(502), router(), busy(503), busy(503), busy(503), busy(503), busy(401), busy(401)];
    let account = cloud(59, replies).await.account;
    client(account.clone()).router("r").await.unwrap();
    assert_eq!(failure(account.clone()).await, "Neutron answered 503");
    assert_eq!(failure(account).await, "Neutron answered 401");
}

#[tokio::test]
async fn a_silent_cloud_is_given_up_on() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let keystone = format!("http://{}/v3", listener.local_addr().unwrap());
    let account = Account { keystone, ..cloud(59, vec![]).await.account };
    let mut http = http::Http::new(&account.tls, Matcher::builder().build(), Requests::default()).unwrap();
    http.deadline = Duration::from_millis(20);
    let error = account.log_in(&http).await.err().unwrap().to_string();
    assert!(error.ends_with("no answer within 20ms"), "{error}");
}

#[tokio::test]
async fn neither_a_link_nor_a_redirect_takes_the_token_to_another_origin() {
    let other = cloud(59, vec![]).await;
    let href = format!("{}/ports?marker=a", other.account.keystone);
    let links = json!([{"rel": "previous", "href": "?marker=z"}, {"rel": "next", "href": href}]);
    let page = |id, links: &Value| reply(200, json!({"ports": [{"id": id}], "ports_links": links}));
    let redirect = axum::response::Redirect::temporary(&href).into_response();
    let replies = vec![page("a", &links), page("b", &json!([])), redirect, page("a", &links), page("a", &links)];
    let Cloud { mut account, asked } = cloud(59, replies).await;
    account.tls.insecure = true;
    let neutron = client(account);

    let ports = neutron.ports("network_id", "n").await.unwrap();
    assert_eq!(ports.iter().map(|port| &port.id).collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(asked.lock()[2], "/v2.0/ports?marker=a");
    assert_eq!(neutron.ports("network_id", "n").await.unwrap_err().to_string(), "Neutron answered 307");
    assert!(neutron.ports("network_id", "n").await.unwrap_err().to_string().contains("lead nowhere"));
    assert!(other.asked.lock().is_empty());
}

#[tokio::test]
async fn a_reply_that_echoes_a_secret_is_not_repeated() {
    let echo = json!({"NeutronError": {"type": "Odd", "message": format!("bad {TOKEN}")}});
    let account = cloud(59, vec![reply(400, echo), reply(400, json!({"error": {"message": "hunter2"}}))]).await.account;
    assert_eq!(failure(account.clone()).await, "Neutron answered 400 Odd: bad ….");
    let error = failure(Account { keystone: format!("{}/wrong", account.keystone), ..account }).await;
    assert!(error.starts_with("Keystone answered 400") && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn a_cloud_without_a_needed_extension_is_refused_and_named() {
    for (has, lacks) in [("revision-if-match", "extraroute"), ("extraroute", "revision-if-match")] {
        let account = cloud(59, vec![reply(200, json!({"extensions": [{"alias": has}]}))]).await.account;
        let error = client(account).features().await.unwrap_err().to_string();
        assert!(error.contains(&format!("lacks the extension {lacks}")), "{error}");
    }
}

#[tokio::test]
async fn refused_credentials_are_not_tried_again_at_once() {
    let Cloud { account, asked } = cloud(59, (0..9).map(|_| reply(401, Value::Null)).collect()).await;
    let neutron = client(Account { keystone: format!("{}/refusing", account.keystone), ..account });
    for _ in 0..9 {
        assert!(neutron.router("r").await.err().unwrap().to_string().starts_with("Keystone answered 401"));
    }
    assert_eq!(asked.lock().len(), 1);
}

#[tokio::test]
async fn a_proxy_carries_the_requests_unless_the_host_is_exempt() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (proxy, heads) = (format!("http://me:pw@{}", listener.local_addr().unwrap()), Arc::<Mutex<String>>::default());
    let seen = heads.clone();
    tokio::spawn(async move {
        loop {
            let (mut client, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
            while client.read_line(&mut head).await.unwrap() > 2 {}
            let mut server = TcpStream::connect(head.split(' ').nth(1).unwrap()).await.unwrap();
            seen.lock().push_str(&head);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    let account = cloud(59, vec![router(), router()]).await.account;
    for (exempt, is_proxied) in [("127.0.0.0/8", false), ("other.test", true)] {
        let proxies = Matcher::builder().https(&proxy).no(exempt).build();
        Neutron::new(account.clone(), proxies, Requests::default()).unwrap().router("r").await.unwrap();
        let heads = heads.lock();
        assert_eq!(heads.starts_with("CONNECT 127.0.0.1:") && heads.contains("Basic bWU6cHc="), is_proxied, "{heads}");
    }
}
