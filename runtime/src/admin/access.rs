//! Who may read and who may write.

use http::Extensions;
use tonic::Status;

use crate::interceptor::peer;
use crate::transport::client::target::unix_path;
use crate::{Error, Listener};

/// Who can reach the listener.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// The owner of a socket file.
    Owner,
    /// Any user of this machine.
    Machine,
    Network,
}

#[derive(Clone, Copy)]
pub(super) struct Access {
    reach: Reach,
    is_writable: bool,
}

impl Access {
    pub(super) fn new(address: &str, listener: &Listener, is_writable: bool) -> Self {
        let reach = match listener.local_addr() {
            Some(bound) if !bound.ip().to_canonical().is_loopback() => Reach::Network,
            None if unix_path(address).is_some() => Reach::Owner,
            _ => Reach::Machine,
        };
        Self { reach, is_writable }
    }

    /// Refuses a listener on which no caller could be told from a stranger.
    pub(super) fn check(self, address: &str, asks_for_certificates: bool) -> Result<(), Error> {
        let is_guarded = self.reach == Reach::Owner || asks_for_certificates;
        if is_guarded || (self.reach == Reach::Machine && !self.is_writable) {
            return Ok(());
        }
        let reason =
            "the admin service needs a socket file or mutual TLS, except to read on loopback";
        let cause = std::io::Error::new(std::io::ErrorKind::PermissionDenied, reason);
        Err(Error::Bind { address: address.to_owned(), cause })
    }

    pub(super) fn may_read(self, request: &Extensions) -> Result<(), Status> {
        if self.reach == Reach::Network && identity(request).is_none() {
            return Err(Status::unauthenticated("the admin service needs a client certificate"));
        }
        Ok(())
    }

    pub(super) fn may_write(self, request: &Extensions) -> Result<(), Status> {
        if !self.is_writable {
            return Err(Status::permission_denied("the admin service is read-only"));
        }
        if self.reach != Reach::Owner && identity(request).is_none() {
            return Err(Status::permission_denied("writing needs a client certificate"));
        }
        Ok(())
    }
}

/// The caller, for the log and the history.
pub(super) fn describe_peer(request: &Extensions) -> String {
    let place = peer::address(request).map(|it| it.to_string()).or_else(|| user(request));
    let place = place.unwrap_or_else(|| "an unknown peer".to_owned());
    identity(request).map(|name| format!("{name:?} at {place}")).unwrap_or(place)
}

#[cfg(unix)]
fn user(request: &Extensions) -> Option<String> {
    let user = request.get::<tonic::transport::server::UdsConnectInfo>()?.peer_cred?;
    let process = user.pid().map(|pid| format!(", pid {pid}")).unwrap_or_default();
    Some(format!("uid {}{process}", user.uid()))
}

#[cfg(not(unix))]
fn user(_: &Extensions) -> Option<String> {
    None
}

#[cfg(feature = "tls")]
fn identity(request: &Extensions) -> Option<String> {
    peer::identity(request).map(|identity| identity.name().to_owned())
}

#[cfg(not(feature = "tls"))]
fn identity(_: &Extensions) -> Option<String> {
    None
}
