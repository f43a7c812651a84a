//! Policies, their publication, and the path that each call takes under one.

pub(crate) mod balancing;
pub(crate) mod client;
mod control;
pub(crate) mod deadline;
pub(crate) mod engine;
mod one_way;
pub(crate) mod request;
pub(crate) mod response;
pub(crate) mod server;
pub(crate) mod setters;

use std::fmt::Debug;
use std::time::Duration;

use retune_core::chain::MAX_INTERCEPTORS;

pub use self::control::{Control, ServerControl, Snapshot};
use crate::error::{Error, require};
use crate::wire::timeout;
use crate::{Chain, Retry};

/// What a client applies to each call. The default is the empty policy, which costs nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Policy {
    /// They run once per call, around all of its attempts.
    pub interceptors: Chain,
    /// How failed attempts are repeated.
    pub retry: Retry,
    /// The time allowed to a call that sets none itself. It spares declared streams, and for an
    /// undeclared method lasts only until the response headers.
    pub timeout: Option<Duration>,
}

/// What a server applies to each call. The default is the empty policy, which costs nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ServerPolicy {
    /// They run around the handler.
    pub interceptors: Chain,
    /// The most time allowed to a call, whatever it asks for. It spares declared streams, and for
    /// an undeclared method lasts only until the response headers.
    pub timeout: Option<Duration>,
}

/// [`Policy`] or [`ServerPolicy`], for code that works with either side's [`Control`].
pub trait AnyPolicy: sealed::Convert + Clone + Debug + Default + Send + Sync + 'static {}

impl AnyPolicy for Policy {}
impl AnyPolicy for ServerPolicy {}

pub(crate) mod sealed {
    use super::{Policy, Retry, ServerPolicy};

    /// Both sides store a `Policy`; a server's has retry disabled.
    pub trait Convert {
        const SIDE: Side;

        fn from_stored(stored: Policy) -> Self;
        fn into_stored(self) -> Policy;
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Side {
        Client,
        Server,
    }

    impl Side {
        pub(crate) fn name(self) -> &'static str {
            match self {
                Self::Client => "client",
                Self::Server => "server",
            }
        }
    }

    impl Convert for Policy {
        const SIDE: Side = Side::Client;

        fn from_stored(stored: Policy) -> Self {
            stored
        }

        fn into_stored(self) -> Policy {
            self
        }
    }

    impl Convert for ServerPolicy {
        const SIDE: Side = Side::Server;

        fn from_stored(Policy { interceptors, timeout, .. }: Policy) -> Self {
            Self { interceptors, timeout }
        }

        fn into_stored(self) -> Policy {
            Policy {
                interceptors: self.interceptors,
                retry: Retry::Disabled,
                timeout: self.timeout,
            }
        }
    }
}

impl Policy {
    pub(crate) fn is_empty(&self) -> bool {
        self.interceptors.is_empty() && !self.retry.is_enabled() && self.timeout.is_none()
    }

    /// Checks every range. Whether retry has methods to work on is the engine's to check.
    pub(crate) fn validate(&self) -> Result<(), Error> {
        let length = self.interceptors.len();
        require(length <= MAX_INTERCEPTORS, "interceptors", "at most 64 in number", length)?;
        if let Some(timeout) = self.timeout {
            let valid = !timeout.is_zero() && timeout <= timeout::MAX;
            require(valid, "timeout", "above zero and at most 99999999 hours", timeout)?;
        }
        self.retry.validate()
    }
}
