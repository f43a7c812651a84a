//! Checks a peer's response before a stub sees it, so that the stub, the interceptors and
//! telemetry all draw the same status from it.

use std::mem;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, Response, StatusCode};
use http_body::Frame;
use tonic::Status;

use super::{headers, status};

/// Fails if the response is not gRPC. One that is only a status passes, whatever its code.
pub(crate) fn check_head<B>(response: &mut Response<B>) -> Result<(), Status> {
    let (http, fields) = (response.status(), response.headers_mut());
    match status::code(fields) {
        Some(_) => {
            *fields = check_trailers(mem::take(fields));
            fields.entry(CONTENT_TYPE).or_insert(headers::GRPC);
            Ok(())
        }
        None if http == StatusCode::OK
            && (headers::is_grpc(fields) || !fields.contains_key(CONTENT_TYPE)) =>
        {
            Ok(())
        }
        None => Err(status::from_http(http, mem::take(fields))),
    }
}

/// The last frame of a response, which always has a status that tonic can read.
pub(crate) fn check_end<D>(last: Option<Frame<D>>) -> Frame<D> {
    let trailers = last.and_then(|frame| frame.into_trailers().ok());
    Frame::trailers(check_trailers(trailers.unwrap_or_default()))
}

#[inline]
fn check_trailers(mut trailers: HeaderMap) -> HeaderMap {
    if !status::is_ok(&trailers) {
        return status::to_trailers(status::from_end(Ok(Some(trailers))));
    }
    status::sanitize(&mut trailers);
    trailers
}
