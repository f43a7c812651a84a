//! The task that follows the files, and its handle.

use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, spawn_blocking};

use super::credentials::Credentials;
use super::status::CertificateStatus;
use crate::Error;
use crate::config::source::command::{Command, until_released};
use crate::config::source::file::settle::{Readings, WatchedFiles};
use crate::tls::{Authorities, ClientTls, Identity, ServerTls};

/// The identity and authorities that a [`CertificateSource`](super::CertificateSource) keeps up to
/// date. Any number of servers and channels can share them.
///
/// Dropping this stops the source, and logs a warning, since it is often a slip: say
/// [`stop`](Self::stop) or [`detach`](Self::detach) to mean it. The last good ones stay in use.
#[derive(Debug)]
#[must_use = "dropping it stops the source; keep it, or call `detach`"]
pub struct Certificates {
    credentials: Arc<Credentials>,
    status: watch::Receiver<CertificateStatus>,
    command: oneshot::Sender<Command>,
    task: JoinHandle<()>,
}

impl Certificates {
    /// A server's settings. With authorities, each client must present a certificate from one.
    pub fn server_tls(&self) -> Result<ServerTls, Error> {
        let missing = || Error::Tls("a server needs the source to have an `identity`".into());
        let identity = self.identity().ok_or_else(missing)?;
        match self.authorities() {
            Some(authorities) => ServerTls::mutual_with(identity, authorities),
            None => ServerTls::new(identity),
        }
    }

    /// A client's settings. Without authorities, it trusts the operating system's.
    pub fn client_tls(&self) -> Result<ClientTls, Error> {
        let provider = Arc::clone(&self.credentials.provider);
        let tls = match self.authorities() {
            Some(authorities) => ClientTls::with_authorities(provider, authorities)?,
            None => ClientTls::with_system_roots(provider)?,
        };
        Ok(self.identity().into_iter().fold(tls, ClientTls::identity))
    }

    /// The identity, if the source has one.
    pub fn identity(&self) -> Option<&Identity> {
        self.credentials.identity.as_ref()
    }

    /// The authorities, if the source has them.
    pub fn authorities(&self) -> Option<&Authorities> {
        self.credentials.authorities.as_ref()
    }

    /// The source's state now.
    pub fn status(&self) -> CertificateStatus {
        self.status.borrow().clone()
    }

    /// The state as it changes. It does not keep the source running. Clone out of a `borrow`,
    /// which holds the source up while it lasts.
    pub fn subscribe(&self) -> watch::Receiver<CertificateStatus> {
        self.status.clone()
    }

    /// Lets the source run for as long as its runtime does.
    pub fn detach(self) {
        _ = self.command.send(Command::Detach);
    }

    /// Stops the source. When this returns it has no task left, and will replace nothing more.
    pub async fn stop(self) {
        _ = self.command.send(Command::Stop);
        _ = self.task.await;
    }

    pub(super) fn spawn(credentials: Credentials, files: WatchedFiles, first: Readings) -> Self {
        let (credentials, (command, commands)) = (Arc::new(credentials), oneshot::channel());
        let (sender, status) = watch::channel(loaded(&credentials, 1));
        let task = tokio::spawn(follow(Arc::clone(&credentials), files, first, sender, commands));
        Self { credentials, status, command, task }
    }
}

async fn follow(
    credentials: Arc<Credentials>,
    files: WatchedFiles,
    mut seen: Readings,
    status: watch::Sender<CertificateStatus>,
    command: oneshot::Receiver<Command>,
) {
    let paths = credentials.paths.all();
    let mut released = std::pin::pin!(until_released(command, || {
        tracing::warn!(?paths, "the certificates' handle was dropped, so edits are ignored");
    }));
    loop {
        // Only the wait is cut short, so that no replacement is still running after a stop.
        let readings = tokio::select! {
            biased;
            () = &mut released => break,
            readings = files.next() => readings,
        };
        // The same readings again change nothing and log nothing.
        if readings == seen {
            continue;
        }
        seen.clone_from(&readings);
        let shared = Arc::clone(&credentials);
        let reloaded = spawn_blocking(move || shared.reload(&readings)).await;
        match reloaded.unwrap_or_else(|error| Err(error.to_string())) {
            Ok(()) => {
                tracing::info!(?paths, "loaded new certificates");
                status.send_modify(|status| *status = loaded(&credentials, status.loads + 1));
            }
            Err(error) => {
                tracing::warn!(%error, "rejected certificates, and kept the last good ones");
                status.send_modify(|status| status.rejection = Some(error));
            }
        }
    }
    files.close().await;
    status.send_modify(|status| status.stopped = true);
}

fn loaded(credentials: &Credentials, loads: u64) -> CertificateStatus {
    let expires = credentials.identity.as_ref().and_then(Identity::expires);
    let loaded_at = SystemTime::now();
    CertificateStatus { loads, loaded_at, expires, rejection: None, stopped: false }
}
