//! The retry headers of gRFC A6.

use std::time::Duration;

use http::{HeaderMap, HeaderName};
use retune_core::budget::Pushback;
use tonic::Status;

pub(crate) static PREVIOUS_ATTEMPTS: HeaderName =
    HeaderName::from_static("grpc-previous-rpc-attempts");

const HEADER: &str = "grpc-retry-pushback-ms";
const MAX_MILLIS: u64 = 60_000;

/// Reads a header value. One that is negative, unreadable or over a minute means "do not retry".
pub fn parse(value: &[u8]) -> Pushback {
    match str::from_utf8(value).ok().and_then(|text| text.parse().ok()) {
        Some(millis @ ..=MAX_MILLIS) => Pushback::After(Duration::from_millis(millis)),
        _ => Pushback::Refuse,
    }
}

pub(crate) fn is_in(trailers: &HeaderMap) -> bool {
    trailers.keys().any(|name| name.as_str() == HEADER)
}

pub(crate) fn of(status: &Status) -> Pushback {
    let mut values = status.metadata().get_all(HEADER).iter();
    match (values.next(), values.next()) {
        (None, _) => Pushback::Absent,
        (Some(value), None) => parse(value.as_encoded_bytes()),
        (Some(_), Some(_)) => Pushback::Refuse,
    }
}
