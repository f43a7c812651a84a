//! Checks a peer's response before a stub sees it, so that the stub, the interceptors and
//! telemetry all draw the same status from it.

use std::mem;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, Response, StatusCode};
use http_body::Frame;
use tonic::Status;

use super::{End, headers, status};

/// Fails if the response is not gRPC. One that is only a status passes, whatever its code. So
/// does an HTTP error with gRPC's content type, if a status can still follow in its trailers.
pub(crate) fn check_opening<B>(
    response: &mut Response<B>,
    has_ended: impl FnOnce(&B) -> bool,
) -> Result<(), Status> {
    let (http, fields) = (response.status(), response.headers_mut());
    if status::code(fields).is_some() {
        *fields = check_trailers(mem::take(fields));
        fields.entry(CONTENT_TYPE).or_insert(headers::GRPC);
        return Ok(());
    }
    let is_grpc = match http {
        StatusCode::OK => headers::is_grpc(fields) || !fields.contains_key(CONTENT_TYPE),
        _ => headers::is_grpc(fields) && !has_ended(response.body()),
    };
    if is_grpc { Ok(()) } else { Err(status::from_http(http, mem::take(response.headers_mut()))) }
}

/// The last frame of a response that began with `http`. It always has a status that tonic can read.
pub(crate) fn check_closing<D>(http: StatusCode, last: Option<Frame<D>>) -> Frame<D> {
    let mut trailers = last.and_then(|frame| frame.into_trailers().ok()).unwrap_or_default();
    if http != StatusCode::OK && status::code(&trailers).is_none() {
        trailers.insert(CONTENT_TYPE, headers::GRPC);
        return Frame::trailers(status::to_trailers(Err(status::from_http(http, trailers))));
    }
    Frame::trailers(check_trailers(trailers))
}

/// The trailers of a response that began with `http`, if they say that it succeeded.
pub(crate) fn from_end(http: StatusCode, end: End) -> Result<HeaderMap, Status> {
    if http == StatusCode::OK {
        return status::from_end(end);
    }
    status::from_end(Ok(check_closing::<()>(http, end?.map(Frame::trailers)).into_trailers().ok()))
}

#[inline]
fn check_trailers(mut trailers: HeaderMap) -> HeaderMap {
    if !status::is_ok(&trailers) {
        return status::to_trailers(status::from_end(Ok(Some(trailers))));
    }
    status::sanitize(&mut trailers);
    trailers
}
