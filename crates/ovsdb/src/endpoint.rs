//! Where a database listens.

use std::{fmt, net::Ipv6Addr, path::PathBuf, str::FromStr};

/// One address of a database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Tcp { host: String, port: u16 },
    Ssl { host: String, port: u16 },
    Unix(PathBuf),
}

/// One or more addresses of the same database, written with commas between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoints(Vec<Endpoint>);

/// Text that is not an endpoint.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} {problem}; write tcp:HOST:PORT, ssl:HOST:PORT or unix:PATH")]
pub struct InvalidEndpoint {
    text: String,
    problem: &'static str,
}

impl Endpoints {
    /// The endpoints in the order given. Never empty.
    pub fn as_slice(&self) -> &[Endpoint] {
        &self.0
    }

    pub fn need_tls(&self) -> bool {
        self.0.iter().any(|endpoint| matches!(endpoint, Endpoint::Ssl { .. }))
    }
}

impl FromStr for Endpoints {
    type Err = InvalidEndpoint;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split(',').map(|part| part.trim().parse()).collect::<Result<_, _>>().map(Self)
    }
}

impl FromStr for Endpoint {
    type Err = InvalidEndpoint;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':') {
            Some(("tcp", rest)) => host_and_port(rest).map(|(host, port)| Self::Tcp { host, port }),
            Some(("ssl", rest)) => host_and_port(rest).map(|(host, port)| Self::Ssl { host, port }),
            Some(("unix", "")) => Err("has no path"),
            Some(("unix", path)) => Ok(Self::Unix(path.into())),
            _ => Err("has no known scheme"),
        }
        .map_err(|problem| InvalidEndpoint { text: text.to_owned(), problem })
    }
}

fn host_and_port(text: &str) -> Result<(String, u16), &'static str> {
    let (host, port) = text.rsplit_once(':').ok_or("has no port")?;
    let port = port.parse().ok().filter(|port| *port != 0).ok_or("has no valid port")?;
    let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let host = bracketed.unwrap_or(host);
    let is_name = !host.is_empty() && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    match (host.parse::<Ipv6Addr>().is_ok(), bracketed) {
        (true, None) => Err("needs brackets around its IPv6 address"),
        (false, _) if !is_name => Err("has no valid host"),
        _ => Ok((host.to_owned(), port)),
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, host, port) = match self {
            Self::Tcp { host, port } => ("tcp", host, port),
            Self::Ssl { host, port } => ("ssl", host, port),
            Self::Unix(path) => return write!(f, "unix:{}", path.display()),
        };
        if host.contains(':') { write!(f, "{scheme}:[{host}]:{port}") } else { write!(f, "{scheme}:{host}:{port}") }
    }
}

impl fmt::Display for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Endpoint::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_list_may_mix_schemes_and_bracket_any_address() {
        let endpoints: Endpoints = "tcp:[10.0.0.1]:6641, ssl:[fd00::1]:1,ssl:nb.ovn:2,unix:/run/a:b".parse().unwrap();
        assert_eq!(endpoints.to_string(), "tcp:10.0.0.1:6641,ssl:[fd00::1]:1,ssl:nb.ovn:2,unix:/run/a:b");
    }

    #[test]
    fn a_bad_endpoint_is_named_with_its_problem() {
        for (text, message) in [
            ("", r#""" has no known scheme"#),
            ("tcp:a:1,", r#""" has no known scheme"#),
            ("ptcp:6641", "has no known scheme"),
            ("unix:", "has no path"),
            ("tcp:a:1,tcp:b", r#""tcp:b" has no port"#),
            ("tcp:a:0", "has no valid port"),
            ("tcp:[fd00::1]", "has no valid port"),
            ("tcp:fd00::1:6641", "needs brackets"),
            ("tcp://a:1", "has no valid host"),
            ("ssl::1", "has no valid host"),
        ] {
            let error = text.parse::<Endpoints>().unwrap_err().to_string();
            assert!(error.contains(message), "{text}: {error}");
        }
    }

    proptest! {
        #[test]
        fn what_parses_survives_printing(text in r"(tcp|ssl|unix):\[?[a-c0-9:.é]{0,6}\]?:[0-9]{0,5}") {
            if let Ok(endpoints) = text.parse::<Endpoints>() {
                prop_assert_eq!(endpoints.to_string().parse(), Ok(endpoints));
            }
        }
    }
}
