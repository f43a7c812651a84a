//! What an endpoint's health service says, by gRFC A17.

use prost::Message;

/// A channel watches at most this many services: a rollout's two policies may each name one.
pub(super) const WATCHES: usize = 2;

pub(crate) const WATCH_PATH: &str = "/grpc.health.v1.Health/Watch";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    /// The endpoint has not answered yet, so calls wait as they do for a dial.
    Unknown,
    /// The endpoint said SERVING, or has no health service.
    Serving,
    /// The endpoint said NOT_SERVING.
    NotServing,
    /// The watch failed or said something else, for this reason. A mistake in the check looks the
    /// same on every endpoint, so such an endpoint is used while none says SERVING.
    NoVerdict(String),
    /// The policy checks no health. Calls from an earlier generation still may, and they treat this
    /// like no verdict.
    Unwatched,
}

/// As much of a [`Health`] as picks need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Unusable,
    /// It takes calls while none says SERVING, and only then.
    Fallback,
    Serving,
}

#[derive(Message)]
struct HealthCheckRequest {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Message)]
struct HealthCheckResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

/// The message that starts a watch.
pub(crate) fn request(service: &str) -> Vec<u8> {
    HealthCheckRequest { service: service.to_owned() }.encode_to_vec()
}

impl Health {
    pub(super) fn verdict(&self) -> Verdict {
        match self {
            Self::Serving => Verdict::Serving,
            Self::NoVerdict(_) | Self::Unwatched => Verdict::Fallback,
            Self::Unknown | Self::NotServing => Verdict::Unusable,
        }
    }

    /// Reads one message of a watch.
    pub(crate) fn from_response(message: &[u8]) -> Self {
        let said = match HealthCheckResponse::decode(message).map(|response| response.status) {
            Ok(1) => return Self::Serving,
            Ok(2) => return Self::NotServing,
            Ok(3) => "SERVICE_UNKNOWN",
            Ok(_) => "UNKNOWN",
            Err(_) => "something unreadable",
        };
        Self::NoVerdict(format!("its health service says {said}"))
    }
}
