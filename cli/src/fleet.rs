//! The processes that the command talks to.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use retune::admin::proto::admin_client::AdminClient;
use retune::tls::{ClientTls, Identity};
use retune::{Channel, Keepalive};
use tonic::{Response, Status};

use crate::Error;
use crate::args::Tls;

/// How long a process has to answer a question.
pub const QUESTION: Duration = Duration::from_secs(4);

/// How long it has to check or make a change, for which it runs the application's factories.
pub const CHANGE: Duration = Duration::from_secs(60);

/// Tells a process that has frozen from one whose factory is slow.
const KEEPALIVE: Keepalive = Keepalive {
    interval: Duration::from_secs(1),
    timeout: Duration::from_secs(3),
    while_idle: false,
};

pub type Client = AdminClient<Channel>;

/// In the order of their addresses, so that two writers meet at the first.
pub struct Fleet(pub Vec<Process>);

pub struct Process {
    pub address: String,
    client: Client,
}

/// What one process said.
pub struct Answer<T> {
    pub address: String,
    pub result: Result<T, Status>,
}

impl Fleet {
    pub fn new(addresses: &[String], tls: &Tls) -> Result<Self, Error> {
        let addresses = addresses.iter().map(|it| it.trim()).filter(|it| !it.is_empty());
        let addresses = BTreeSet::from_iter(addresses);
        if addresses.is_empty() {
            return Err("name a process, with --at unix:PATH, --at HOST:PORT or RETUNE_AT".into());
        }
        let tls = client_tls(tls)?;
        let processes = addresses.into_iter().map(|address| Process::new(address, tls.clone()));
        Ok(Self(processes.collect::<Result<_, _>>()?))
    }

    /// Asks every process at once.
    pub async fn ask<T>(
        &self,
        patience: Duration,
        call: impl AsyncFn(&mut Client) -> Result<Response<T>, Status>,
    ) -> Vec<Answer<T>> {
        join_all(self.0.iter().map(|process| process.ask(patience, &call))).await
    }
}

impl Process {
    fn new(address: &str, tls: Option<ClientTls>) -> Result<Self, Error> {
        let scheme = if address.starts_with(['/', '.']) { "unix:" } else { "" };
        let mut channel = Channel::builder(format!("{scheme}{address}"))
            .connect_timeout(QUESTION)
            .keepalive(KEEPALIVE);
        if let Some(tls) = tls {
            channel = channel.tls(tls);
        }
        let client = AdminClient::new(channel.build()?).max_decoding_message_size(256 << 20);
        Ok(Self { address: address.to_owned(), client })
    }

    pub async fn ask<T>(
        &self,
        patience: Duration,
        call: impl AsyncFn(&mut Client) -> Result<Response<T>, Status>,
    ) -> Answer<T> {
        let silence = |_| Status::unavailable(format!("no answer within {patience:?}"));
        let result = tokio::time::timeout(patience, call(&mut self.client.clone())).await;
        let result = result.map_err(silence).flatten().map(Response::into_inner);
        Answer { address: self.address.clone(), result }
    }
}

fn client_tls(Tls { ca, cert, key, server_name }: &Tls) -> Result<Option<ClientTls>, Error> {
    let read =
        |path: &Path| std::fs::read(path).map_err(|it| format!("cannot read {path:?}: {it}"));
    #[allow(deprecated, reason = "ring builds with nothing but a C compiler")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = match (ca, cert, key) {
        (None, None, None) if server_name.is_none() => return Ok(None),
        (Some(ca), None, None) => ClientTls::new(provider, &read(ca)?)?,
        (Some(ca), Some(cert), Some(key)) => ClientTls::mutual(
            &Identity::from_pem(provider, &read(cert)?, &read(key)?)?,
            &read(ca)?,
        )?,
        _ => return Err("TLS needs --ca, and --cert and --key together or not at all".into()),
    };
    Ok(Some(match server_name {
        Some(name) => tls.server_name(name)?,
        None => tls,
    }))
}
