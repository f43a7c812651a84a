//! Checks a peer's response before a stub sees it, so that the stub, the interceptors and
//! telemetry all draw the same status from it.

use std::mem;

use http::header::CONTENT_TYPE;
use http::{Response, StatusCode};
use http_body::Frame;
use tonic::{Code, Status};

use super::{headers, status};

/// Fails if the response's headers already amount to an error. A trailers-only OK passes.
pub(crate) fn check_head<B>(response: &mut Response<B>) -> Result<(), Status> {
    let (http, fields) = (response.status(), response.headers_mut());
    match status::code(fields) {
        Some(Code::Ok) => {
            status::sanitize(fields);
            Ok(())
        }
        Some(_) => status::from_end(Ok(Some(mem::take(fields)))).map(drop),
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
    let mut trailers = last.and_then(|frame| frame.into_trailers().ok()).unwrap_or_default();
    if status::is_ok(&trailers) {
        status::sanitize(&mut trailers);
    } else {
        trailers = status::to_trailers(status::from_end(Ok(Some(trailers))));
    }
    Frame::trailers(trailers)
}
