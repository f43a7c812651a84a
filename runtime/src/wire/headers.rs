//! Finding, sizing and copying header fields cheaply.

use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderName, HeaderValue};

pub(crate) const GRPC: HeaderValue = HeaderValue::from_static("application/grpc");
const TRAILERS: HeaderValue = HeaderValue::from_static("trailers");

/// `HeaderMap::get` for gRPC's own fields. The map would hash their long names, which costs more
/// than comparing them with the few fields that a call has.
#[inline]
pub(crate) fn find<'a>(headers: &'a HeaderMap, wanted: &HeaderName) -> Option<&'a HeaderValue> {
    match headers.keys().position(|name| name == wanted)? {
        0 => headers.values().next(),
        _ => headers.get(wanted),
    }
}

/// Whether the content type is gRPC's, with or without a subtype. grpc-web's is not.
pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    let suffix = |value| HeaderValue::as_bytes(value).strip_prefix(b"application/grpc");
    matches!(find(headers, &CONTENT_TYPE).and_then(suffix), Some([] | [b'+' | b';', ..]))
}

/// The size of these fields as HTTP/2's header list limit counts it.
pub(crate) fn list_size<'a>(
    fields: impl IntoIterator<Item = (&'a HeaderName, &'a HeaderValue)>,
) -> usize {
    fields.into_iter().map(|(name, value)| name.as_str().len() + value.len() + 32).sum()
}

/// A request's headers, kept for another attempt. A call with no metadata allocates nothing.
pub(crate) struct SavedHeaders(Vec<(HeaderName, HeaderValue)>);

impl SavedHeaders {
    pub(crate) fn new(headers: &HeaderMap) -> Self {
        let mut saved = Vec::new();
        for (name, value) in headers {
            if name != TE && (name != CONTENT_TYPE || value != "application/grpc") {
                saved.push((name.clone(), value.clone()));
            }
        }
        Self(saved)
    }

    pub(crate) fn restore(&self) -> HeaderMap {
        let mut headers: HeaderMap = self.0.iter().cloned().collect();
        headers.entry(CONTENT_TYPE).or_insert(GRPC);
        headers.insert(TE, TRAILERS);
        headers
    }

    pub(crate) fn list_size(&self) -> usize {
        list_size(self.0.iter().map(|(name, value)| (name, value)))
    }
}
