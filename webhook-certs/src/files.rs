//! Certificates that someone else issues, read from a mounted Secret.

use std::{
    io::ErrorKind,
    path::Path,
    time::{Duration, Instant, SystemTime},
};

use futures::StreamExt;
use kube::Client;
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};

use crate::{
    certificate::{self, Certificate},
    error::Error,
    pace::Changes,
    resolver::{Leaf, Resolver},
    settling::Settling,
    targets::Targets,
};

const POLL: Duration = Duration::from_secs(1);
const SETTLING: Duration = Duration::from_secs(5);

pub(crate) struct Files<'a> {
    client: &'a Client,
    directory: &'a Path,
    targets: &'a Targets,
    resolver: &'a Resolver,
    /// The `ca.crt` that came with the certificate being served.
    serving_under: Vec<Certificate>,
    settling: Settling,
}

impl<'a> Files<'a> {
    pub(crate) fn new(client: &'a Client, directory: &'a Path, targets: &'a Targets, resolver: &'a Resolver) -> Self {
        Self { client, directory, targets, resolver, serving_under: Vec::new(), settling: Settling::default() }
    }

    /// Compares contents, because the kubelet swaps a symbolic link and leaves no useful modification time.
    pub(crate) fn changes(&self) -> Changes {
        let next = |(directory, last): (std::path::PathBuf, Option<Pems>)| async move {
            loop {
                tokio::time::sleep(POLL).await;
                let now = Pems::read(&directory).await.ok();
                if now != last {
                    return Some(((), (directory, now)));
                }
            }
        };
        futures::stream::unfold((self.directory.to_owned(), None), next).boxed()
    }

    /// Unusable files leave the last good certificate in service, and its CA in the bundles.
    pub(crate) async fn pass(&mut self) -> Result<Option<Duration>, Error> {
        let now = SystemTime::now();
        let (leaf, authorities) =
            match Pems::read(self.directory).await.and_then(|pems| pems.parse(self.directory, now)) {
                Ok(usable) => usable,
                Err(unusable) => return self.publish(&self.serving_under, now).await.and(Err(unusable)),
            };
        let nothing_to_protect = self.resolver.current().is_none_or(|current| current.not_after <= now);
        if nothing_to_protect || authorities.is_empty() || authorities == self.serving_under {
            self.serve(&leaf, &authorities);
        }
        self.publish(&authorities, now).await?;
        self.resolver.mark_trusted();

        if authorities == self.serving_under {
            return Ok(None);
        }
        let remaining = self.settling.remaining(&authorities, SETTLING, Instant::now());
        if remaining.is_none() {
            self.serve(&leaf, &authorities);
        }
        Ok(remaining)
    }

    /// Only expired CAs are removed: replicas see new files at different times, and would undo each other.
    async fn publish(&self, authorities: &[Certificate], now: SystemTime) -> Result<(), Error> {
        if authorities.is_empty() {
            return Ok(());
        }
        let extended = |present: &[Certificate]| certificate::live([present, authorities].concat(), now);
        self.targets.read(self.client).await.write(extended).await
    }

    fn serve(&mut self, leaf: &Leaf, authorities: &[Certificate]) {
        if self.resolver.current().is_none_or(|current| current.key.cert != leaf.key.cert)
            || self.serving_under != authorities
        {
            self.resolver.serve(leaf.clone());
            self.serving_under = authorities.to_vec();
        }
    }
}

#[derive(PartialEq)]
struct Pems {
    chain: Vec<u8>,
    key: Vec<u8>,
    authorities: Vec<u8>,
}

impl Pems {
    async fn read(directory: &Path) -> Result<Self, Error> {
        let read = async |name: &str, required: bool| {
            let path = directory.join(name);
            match tokio::fs::read(&path).await {
                Err(error) if !required && error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
                other => other.map_err(|error| Error::unusable(path.display(), format!("cannot be read: {error}"))),
            }
        };
        let (chain, key) = (read("tls.crt", true).await?, read("tls.key", true).await?);
        Ok(Self { chain, key, authorities: read("ca.crt", false).await? })
    }

    fn parse(&self, directory: &Path, now: SystemTime) -> Result<(Leaf, Vec<Certificate>), Error> {
        let unusable = |name: &str, problem: &str| Error::unusable(directory.join(name).display(), problem);
        let chain = certificate::from_pem(&self.chain);
        match chain.first() {
            None => return Err(unusable("tls.crt", "holds no PEM certificate")),
            Some(first) if first.not_after <= now => return Err(unusable("tls.crt", "has expired; issue a new one")),
            Some(_) => {}
        }
        let authorities = certificate::live(certificate::from_pem(&self.authorities), now);
        if authorities.is_empty() && !self.authorities.trim_ascii().is_empty() {
            return Err(unusable("ca.crt", "holds no unexpired PEM certificate"));
        }
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .map_err(|_| unusable("tls.key", "holds no unencrypted PEM private key"))?;
        let leaf = Leaf::new(&chain, key, authorities.iter().map(|ca| ca.not_after).max())
            .map_err(|error| unusable("tls.key", &format!("is not a usable key for tls.crt ({error})")))?;
        Ok((leaf, authorities))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pems() -> Pems {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        Pems { chain: made.cert.pem().into(), key: made.signing_key.serialize_pem().into(), authorities: Vec::new() }
    }

    #[test]
    fn unusable_files_are_named_with_the_problem() {
        let now = SystemTime::now();
        let (leaf, _) = pems().parse(Path::new("tls"), now).unwrap();
        for (pems, now, message) in [
            (Pems { chain: b"text".into(), ..pems() }, now, "tls.crt holds no PEM certificate"),
            (pems(), leaf.not_after, "tls.crt has expired"),
            (Pems { key: Vec::new(), ..pems() }, now, "tls.key holds no unencrypted PEM private key"),
            (Pems { key: pems().key, ..pems() }, now, "tls.key is not a usable key for tls.crt"),
            (Pems { authorities: b"text".into(), ..pems() }, now, "ca.crt holds no unexpired PEM certificate"),
        ] {
            let error = pems.parse(Path::new("tls"), now).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
