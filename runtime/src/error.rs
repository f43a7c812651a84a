//! Errors from building and updating. A call's own errors are `tonic::Status`.

use std::fmt::Debug;
use std::io;

/// Why something could not be built, bound or published. Whatever was running stays as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Stop has begun, so nothing more can be published.
    #[error("stopped: the policy can no longer change")]
    Stopped,

    /// A field of a policy, or a builder's option, is out of range.
    #[error("`{field}` must be {allowed}, but is {found}")]
    Invalid {
        /// The field's name.
        field: &'static str,
        /// Its allowed range.
        allowed: String,
        /// The value that was given.
        found: String,
    },

    /// Another update replaced the generation that this one was based on.
    #[error("generation {expected} is no longer current")]
    Superseded {
        /// The generation that the update was based on.
        expected: u64,
    },

    /// There is no rollout to promote or abort.
    #[error("no rollout is running")]
    NoRollout,

    /// A rule is for no method, or asks what its method does not allow.
    #[error("invalid rule {pattern:?}: {reason}")]
    InvalidRule {
        /// The rule's key, as it was written.
        pattern: String,
        /// What is wrong with it.
        reason: String,
    },

    /// A field of a rule is out of range.
    #[error("in the rule {pattern:?}, {cause}")]
    InRule {
        /// The rule's key, as it was written.
        pattern: String,
        /// The field's own error.
        #[source]
        cause: Box<Error>,
    },

    /// What a target or a policy says about one endpoint is out of range.
    #[error("for the endpoint {address:?}, {cause}")]
    InEndpoint {
        /// The address as it was written.
        address: String,
        /// The field's own error.
        #[source]
        cause: Box<Error>,
    },

    /// Retry was enabled where no [`Methods`](crate::Methods) were given.
    #[error(
        "retry needs to know which methods are idempotent: give the builder \
         `.methods(Methods::from_descriptors(..)?)` or `.methods(Methods::new().idempotent(..)?)`"
    )]
    RetryNeedsMethods,

    /// A channel's target cannot be used.
    #[error("invalid target {target:?}: {reason}")]
    InvalidTarget {
        /// The target as it was written.
        target: String,
        /// What is wrong with it.
        reason: String,
    },

    /// A method's declaration is malformed, or contradicts an earlier one.
    #[error("invalid method {path:?}: {reason}")]
    InvalidMethod {
        /// The path as it was written.
        path: String,
        /// What is wrong with it.
        reason: String,
    },

    /// The bytes are not a usable `FileDescriptorSet`.
    #[error("invalid descriptor set: {0}")]
    InvalidDescriptors(String),

    /// A server could not listen.
    #[error("cannot listen on {address:?}: {cause}")]
    Bind {
        /// The address as it was written.
        address: String,
        /// The operating system's answer.
        #[source]
        cause: io::Error,
    },

    /// A certificate, key or TLS setting cannot be used.
    #[error("invalid TLS setup: {0}")]
    Tls(String),
}

/// Fails with [`Error::Invalid`] unless `valid`.
pub(crate) fn require(
    valid: bool,
    field: &'static str,
    allowed: &str,
    found: impl Debug,
) -> Result<(), Error> {
    if valid {
        return Ok(());
    }
    Err(Error::Invalid { field, allowed: allowed.to_owned(), found: format!("{found:?}") })
}

/// Fails with [`Error::Invalid`] for a count or duration of zero.
pub(crate) fn positive<T>(field: &'static str, found: T) -> Result<(), Error>
where
    T: Debug + Default + PartialEq,
{
    require(found != T::default(), field, "above zero", found)
}

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

impl Error {
    pub(crate) fn in_rule(self, pattern: &str) -> Self {
        Self::InRule { pattern: pattern.to_owned(), cause: Box::new(self) }
    }

    pub(crate) fn in_endpoint(self, address: &str) -> Self {
        Self::InEndpoint { address: address.to_owned(), cause: Box::new(self) }
    }
}
