//! The server on a loopback socket.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::PrivatePkcs8KeyDer,
    sign::{CertifiedKey, SingleCertAndKey},
};
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::sync::CancellationToken;

use super::{admission, router};
use crate::webhook::{connections::Connections, limits, serve};

const TIMEOUT: Duration = Duration::from_mins(1);

struct Server {
    address: SocketAddr,
    connector: TlsConnector,
    shutdown: CancellationToken,
    task: JoinHandle<std::io::Result<()>>,
}

impl Server {
    async fn start() -> Self {
        let provider = Arc::new(webhook_certs::crypto_provider());
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let key = CertifiedKey::from_der(vec![made.cert.der().clone()], key.into(), &provider).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(made.cert.der().clone()).unwrap();
        let client = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let connector = Arc::new(client.with_root_certificates(roots).with_no_client_auth()).into();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, shutdown) = (listener.local_addr().unwrap(), CancellationToken::new());
        let task = tokio::spawn(serve(listener, Arc::new(SingleCertAndKey::from(key)), router(), shutdown.clone()));
        Self { address, connector, shutdown, task }
    }

    async fn send(&self, text: &str) -> TlsStream<TcpStream> {
        let stream = TcpStream::connect(self.address).await.unwrap();
        let mut stream = self.connector.connect("localhost".try_into().unwrap(), stream).await.unwrap();
        stream.write_all(text.as_bytes()).await.unwrap();
        stream
    }
}

/// The head and the body of a valid request.
fn request(extra_header: &str) -> (String, String) {
    let body = admission(&json!({})).to_string();
    let headers = format!("content-type: application/json\r\ncontent-length: {}\r\n{extra_header}", body.len());
    (format!("POST /validate/test HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n\r\n"), body)
}

async fn read_until_closed(mut stream: impl AsyncRead + Unpin) -> String {
    let mut received = Vec::new();
    // A reset ends the connection as well as a close does.
    let _ = timeout(TIMEOUT, stream.read_to_end(&mut received)).await.expect("the connection stayed open");
    String::from_utf8_lossy(&received).into_owned()
}

#[tokio::test]
async fn silent_connections_do_not_lock_out_a_newcomer() {
    let server = Server::start().await;
    let mut silent = Vec::new();
    for _ in 0..limits::CONNECTIONS + 8 {
        silent.push(TcpStream::connect(server.address).await.unwrap());
    }
    let (head, body) = request("connection: close");
    let answer = read_until_closed(server.send(&(head + &body)).await).await;
    assert!(answer.contains(r#""allowed":true"#), "{answer}");
}

#[tokio::test]
async fn a_full_table_evicts_from_the_address_that_holds_most() {
    let mut table = Connections::default();
    let api_server = table.admit([192, 0, 2, 1].into());
    let crowd: Vec<_> = (0..limits::CONNECTIONS).map(|_| table.admit([192, 0, 2, 2].into())).collect();
    let evicted = |connection: &Arc<crate::webhook::connections::Connection>| {
        connection.request_began();
        futures::FutureExt::now_or_never(connection.expired()).is_some()
    };
    assert!(!evicted(&api_server));
    assert!(evicted(&crowd[0]));
    assert!(!crowd[1..].iter().any(evicted));
}

#[tokio::test]
async fn headers_that_never_end_lose_their_connection() {
    let server = Server::start().await;
    assert_eq!(read_until_closed(server.send("POST /convert HTTP/1.1\r\n").await).await, "");
}

#[tokio::test]
async fn oversized_headers_get_431() {
    let server = Server::start().await;
    let (head, _) = request(&format!("x-padding: {}", "a".repeat(limits::HEADER_BYTES)));
    let answer = read_until_closed(server.send(&head).await).await;
    assert!(answer.starts_with("HTTP/1.1 431"), "{answer}");
}

#[tokio::test]
async fn shutdown_answers_the_request_in_flight() {
    let server = Server::start().await;
    let (head, body) = request("expect: 100-continue");
    let mut stream = server.send(&head).await;
    let mut interim = [0; b"HTTP/1.1 100 Continue\r\n\r\n".len()];
    stream.read_exact(&mut interim).await.unwrap();
    server.shutdown.cancel();
    tokio::task::yield_now().await;
    stream.write_all(body.as_bytes()).await.unwrap();
    let answer = read_until_closed(stream).await;
    assert!(answer.contains(r#""allowed":true"#), "{answer}");
    timeout(TIMEOUT, server.task).await.unwrap().unwrap().unwrap();
}
