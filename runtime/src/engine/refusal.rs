//! Why a call never reached its first interceptor.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use tonic::Status;

use crate::wire::status;

pub(crate) enum Refusal {
    Stopped,
    MalformedTimeout(Box<HeaderValue>),
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Stopped => status::stopped(),
            Refusal::MalformedTimeout(value) => {
                Self::internal(format!("malformed grpc-timeout {value:?}"))
            }
        }
    }
}

/// A limit that turned a call away.
pub(super) struct OverLimit {
    pub(super) scope: Arc<str>,
    pub(super) limit: Exceeded,
}

pub(super) enum Exceeded {
    Concurrency { limit: u32, queue: u32 },
    QueueTimeout(Duration),
    Rate(f64),
}

impl From<OverLimit> for Status {
    fn from(OverLimit { scope, limit }: OverLimit) -> Self {
        let scope = if &*scope == super::limits::TOP { "the server" } else { &scope };
        Self::resource_exhausted(match limit {
            Exceeded::Concurrency { limit, queue: 0 } => {
                format!("{scope} is at its `concurrency` limit of {limit}")
            }
            Exceeded::Concurrency { limit, queue } => format!(
                "{scope} is at its `concurrency` limit of {limit}, and its `queue` of {queue} is full"
            ),
            Exceeded::QueueTimeout(waited) => {
                format!("{scope} had no room within its `queue_timeout` of {waited:?}")
            }
            Exceeded::Rate(rate) => {
                format!("{scope} is over its `rate` limit of {rate} calls a second")
            }
        })
    }
}
