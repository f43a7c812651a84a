//! Finding, sizing, cleaning and copying header fields cheaply.

use http::header::{CONNECTION, CONTENT_TYPE, HOST, TE};
use http::{HeaderMap, HeaderName, HeaderValue};

pub(crate) const GRPC: HeaderValue = HeaderValue::from_static("application/grpc");
const TRAILERS: HeaderValue = HeaderValue::from_static("trailers");

/// `HeaderMap::get` for gRPC's own fields. The map would hash their long names, which costs more
/// than comparing them with the few fields that a call has.
#[inline]
pub(crate) fn find<'a>(headers: &'a HeaderMap, wanted: &HeaderName) -> Option<&'a HeaderValue> {
    value_at(headers, headers.keys().position(|name| name == wanted)?, wanted)
}

/// The first value of `name`, which is the key at `position`.
fn value_at<'a>(
    headers: &'a HeaderMap,
    position: usize,
    name: &HeaderName,
) -> Option<&'a HeaderValue> {
    let has_repeats = headers.len() > headers.keys_len();
    if position < 4 && !has_repeats { headers.values().nth(position) } else { headers.get(name) }
}

/// Whether the content type is gRPC's, with or without a subtype. grpc-web's is not.
pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    let suffix = |value| HeaderValue::as_bytes(value).strip_prefix(b"application/grpc");
    matches!(find(headers, &CONTENT_TYPE).and_then(suffix), Some([] | [b'+' | b';', ..]))
}

/// Whether gRPC or HTTP/2 gives a field of this name a meaning.
pub(crate) fn is_reserved(name: &str) -> bool {
    const OF_HTTP: [&str; 7] = [
        "connection",
        "host",
        "keep-alive",
        "proxy-connection",
        "te",
        "transfer-encoding",
        "upgrade",
    ];
    name.starts_with("grpc-") || name.starts_with("content-") || OF_HTTP.contains(&name)
}

/// The size of these fields as HTTP/2's header list limit counts it.
pub(crate) fn list_size<'a>(
    fields: impl IntoIterator<Item = (&'a HeaderName, &'a HeaderValue)>,
) -> usize {
    fields.into_iter().map(|(name, value)| name.as_str().len() + value.len() + 32).sum()
}

/// Drops the fields that describe one HTTP message or hop, which get into metadata that is copied
/// from an HTTP/1 message. HTTP/2 forbids most of them, and a copied length would be wrong.
#[inline]
pub(crate) fn drop_http_framing(headers: &mut HeaderMap) {
    if headers.iter().any(|(name, value)| is_http_framing(name, value)) {
        remove_http_framing(headers);
    }
}

/// [`drop_http_framing`] for a request, which also loses `host`. RFC 9113, section 8.3.1, forbids
/// a `host` that differs from `:authority`, and nginx refuses a request that has both.
#[inline]
pub(crate) fn clean_request(headers: &mut HeaderMap) {
    if headers.iter().any(|(name, value)| name == HOST || is_http_framing(name, value)) {
        headers.remove(HOST);
        remove_http_framing(headers);
    }
}

#[inline]
fn is_http_framing(name: &HeaderName, value: &HeaderValue) -> bool {
    match name.as_str() {
        "connection" | "content-length" | "keep-alive" | "proxy-connection" => true,
        "transfer-encoding" | "upgrade" => true,
        "te" => value.as_bytes() != b"trailers",
        _ => false,
    }
}

#[cold]
fn remove_http_framing(headers: &mut HeaderMap) {
    // `connection` lists more fields of its hop. The fields that gRPC needs stay even if listed.
    let listed = headers.get_all(CONNECTION).iter().filter_map(|names| names.to_str().ok());
    let listed = listed
        .flat_map(|names| names.split(','))
        .filter_map(|name| name.trim().parse::<HeaderName>().ok())
        .filter(|name| name != TE && name != CONTENT_TYPE && !name.as_str().starts_with("grpc-"));
    let framing = headers.iter().filter(|(name, value)| is_http_framing(name, value));
    let unwanted: Vec<_> = framing.map(|(name, _)| name.clone()).chain(listed).collect();
    for name in unwanted {
        headers.remove(name);
    }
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
}
