//! Reading, writing and inferring a call's final status.

use base64::Engine as _;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use percent_encoding::percent_decode;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use super::buffered::End;
use super::headers::{GRPC, drop_http_framing, find};
use super::spelling::is_spelt;

static STATUS: HeaderName = HeaderName::from_static("grpc-status");
static MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
static DETAILS: HeaderName = HeaderName::from_static("grpc-status-details-bin");

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(crate) fn deadline_exceeded() -> Status {
    Status::deadline_exceeded("the deadline passed")
}

pub(crate) fn stopped() -> Status {
    Status::unavailable("stopped: no more calls are served here")
}

/// The status of a rejection, which cannot be a success.
pub(crate) fn never_ok(rejection: Status) -> Status {
    match rejection.code() {
        Code::Ok => Status::internal("the call was rejected with the status OK"),
        _ => rejection,
    }
}

pub(crate) fn missing() -> Status {
    Status::unknown("the response ended without a grpc-status")
}

/// Mends what would keep tonic from reading the code. tonic panics on details that are not base64,
/// and reports a message that is not UTF-8 as UNKNOWN, even after a success.
#[inline]
pub(crate) fn sanitize(trailers: &mut HeaderMap) {
    if trailers.len() > 1 {
        mend(trailers);
    }
}

fn mend(trailers: &mut HeaderMap) {
    if find(trailers, &DETAILS).is_some_and(|text| BASE64.decode(text).is_err()) {
        trailers.remove(&DETAILS);
    }
    let is_text = |message: &HeaderValue| {
        let escapes_past_ascii = |pair: &[u8]| pair[0] == b'%' && pair[1] >= b'8';
        let bytes = message.as_bytes();
        (bytes.is_ascii() && !bytes.windows(2).any(escapes_past_ascii))
            || percent_decode(bytes).decode_utf8().is_ok()
    };
    if let Some(broken) = find(trailers, &MESSAGE).filter(|message| !is_text(message)) {
        let encoded = to_trailers(Err(Status::unknown(decode_message(broken))));
        trailers.insert(&MESSAGE, encoded[&MESSAGE].clone());
    }
}

/// The protocol forbids throwing away a message that is not UTF-8, and allows passing it on still
/// encoded.
fn decode_message(message: &HeaderValue) -> String {
    let mut text = Vec::with_capacity(message.len());
    text.extend(percent_decode(message.as_bytes()));
    String::from_utf8(text).unwrap_or_else(|_| String::from_utf8_lossy(message.as_bytes()).into())
}

/// The code in a block of headers or trailers.
#[inline]
pub(crate) fn code(headers: &HeaderMap) -> Option<Code> {
    find(headers, &STATUS).map(|code| Code::from_bytes(code.as_bytes()))
}

/// Moves the code, message and details out of a block of headers.
#[cold]
pub(super) fn take(headers: &mut HeaderMap) -> HeaderMap {
    let names = [&STATUS, &MESSAGE, &DETAILS].into_iter();
    names.filter_map(|name| Some((name.clone(), headers.remove(name)?))).collect()
}

#[inline]
pub(crate) fn is_ok(trailers: &HeaderMap) -> bool {
    find(trailers, &STATUS).is_some_and(|code| matches!(code.as_bytes(), b"0"))
}

/// Whether trailers say OK and nothing else, as most do.
#[inline]
pub(crate) fn is_only_ok(trailers: &HeaderMap) -> bool {
    let is_ok = |(name, code): (_, &HeaderValue)| name == STATUS && matches!(code.as_bytes(), b"0");
    trailers.len() == 1 && trailers.iter().next().is_some_and(is_ok)
}

/// A call's result: its trailers if they say OK, or else its status.
#[inline]
pub(crate) fn from_end(end: End) -> Result<HeaderMap, Status> {
    let trailers = end?.ok_or_else(missing)?;
    if is_ok(&trailers) { Ok(trailers) } else { Err(from_failure(&trailers)) }
}

/// The status in trailers that do not say OK. Its metadata leaves out `content-type`, so most have
/// none. tonic's own reader would copy every field, and panic on details that are not base64.
pub(crate) fn from_failure(trailers: &HeaderMap) -> Status {
    let Some(code) = code(trailers) else { return missing() };
    let message = find(trailers, &MESSAGE).map(decode_message).unwrap_or_default();
    let details = find(trailers, &DETAILS).and_then(|text| BASE64.decode(text).ok());
    let metadata = custom_fields(trailers).map(|(name, value)| (name.clone(), value.clone()));
    let metadata = MetadataMap::from_headers(metadata.collect());
    Status::with_details_and_metadata(code, message, details.unwrap_or_default().into(), metadata)
}

/// Whether `trailers` can be sent for `status` as they are, which spares encoding it.
pub(crate) fn is_written_in(status: &Status, trailers: &HeaderMap) -> bool {
    let message = find(trailers, &MESSAGE).map_or(&[][..], HeaderValue::as_bytes);
    has_plain_code(trailers)
        && code(trailers) == Some(status.code())
        && (status.details().is_empty() && find(trailers, &DETAILS).is_none())
        && percent_decode(message).eq(status.message().bytes())
        && custom_fields(trailers).eq(status.metadata().as_ref())
}

/// Whether every stub reads the same code in these trailers. tonic makes UNKNOWN of text that is no
/// code, and takes the first of a repeated field.
#[inline]
pub(super) fn has_plain_code(trailers: &HeaderMap) -> bool {
    trailers.len() == trailers.keys_len() && code(trailers).is_some_and(|it| it != Code::Unknown)
}

fn custom_fields(trailers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    trailers.iter().filter(|(name, _)| ![&CONTENT_TYPE, &STATUS, &MESSAGE, &DETAILS].contains(name))
}

/// The trailers for a call's result. The inverse of [`from_end`].
#[inline]
pub(crate) fn to_trailers(result: Result<HeaderMap, Status>) -> HeaderMap {
    match result {
        Ok(trailers) if is_ok(&trailers) => trailers,
        Ok(mut trailers) => {
            trailers.insert(&STATUS, HeaderValue::from_static("0"));
            trailers
        }
        Err(status) => {
            let mut trailers = HeaderMap::new();
            status.add_header(&mut trailers).expect("an encoded status is a valid header value");
            trailers
        }
    }
}

/// A response that is its status and nothing else.
pub(crate) fn trailers_only<B>(result: Result<HeaderMap, Status>, empty: B) -> Response<B> {
    let mut response = Response::new(empty);
    *response.headers_mut() = to_trailers(result);
    response.headers_mut().insert(CONTENT_TYPE, GRPC);
    response
}

/// Cuts trailers down to their code and the start of their message.
pub(crate) fn abridge(trailers: HeaderMap, reason: &str) -> HeaderMap {
    let Err(status) = from_end(Ok(Some(trailers))) else {
        return to_trailers(Err(Status::resource_exhausted(reason)));
    };
    let start = &status.message()[..status.message().floor_char_boundary(256)];
    to_trailers(Err(Status::new(status.code(), format!("{start} ({reason})"))))
}

/// The status of a response that has none of its own, by gRPC's HTTP mapping document.
pub(crate) fn from_http(http: StatusCode, mut headers: HeaderMap) -> Status {
    let content_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let message = format!(
        "not a gRPC response: HTTP status {http}, content type {:?}",
        content_type.unwrap_or_default()
    );
    // A handler may pass this status on, and these fields would then spoil its own response.
    drop_http_framing(&mut headers);
    headers.remove(&DETAILS);
    Status::with_metadata(code_of_http(http), message, MetadataMap::from_headers(headers))
}

pub(crate) fn code_of_http(http: StatusCode) -> Code {
    match http.as_u16() {
        400 => Code::Internal,
        401 => Code::Unauthenticated,
        403 => Code::PermissionDenied,
        404 => Code::Unimplemented,
        429 | 502 | 503 | 504 => Code::Unavailable,
        _ => Code::Unknown,
    }
}

/// The name that gRPC's documents give a code.
pub(crate) fn name(code: Code) -> &'static str {
    match code {
        Code::Ok => "OK",
        Code::Cancelled => "CANCELLED",
        Code::Unknown => "UNKNOWN",
        Code::InvalidArgument => "INVALID_ARGUMENT",
        Code::DeadlineExceeded => "DEADLINE_EXCEEDED",
        Code::NotFound => "NOT_FOUND",
        Code::AlreadyExists => "ALREADY_EXISTS",
        Code::PermissionDenied => "PERMISSION_DENIED",
        Code::ResourceExhausted => "RESOURCE_EXHAUSTED",
        Code::FailedPrecondition => "FAILED_PRECONDITION",
        Code::Aborted => "ABORTED",
        Code::OutOfRange => "OUT_OF_RANGE",
        Code::Unimplemented => "UNIMPLEMENTED",
        Code::Internal => "INTERNAL",
        Code::Unavailable => "UNAVAILABLE",
        Code::DataLoss => "DATA_LOSS",
        Code::Unauthenticated => "UNAUTHENTICATED",
    }
}

/// Whether `text` is a spelling of `code`'s name.
pub(crate) fn is_named(code: Code, text: &str) -> bool {
    is_spelt(text, name(code)) || (code == Code::Cancelled && is_spelt(text, "canceled"))
}

/// A status in a few words, for use inside another's message.
pub(crate) fn summary(status: &Status) -> String {
    format!("{}: {}", name(status.code()), status.message())
}
