//! Checks a peer's response before a stub sees it, so that the stub, the interceptors and
//! telemetry all draw the same status from it.

use std::mem;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::response::Parts;
use http::{HeaderMap, Response, StatusCode};
use http_body::{Body, Frame};
use tonic::{Code, Status};

use super::buffered::End;
use super::{headers, status};

/// Fails if the response is not gRPC. A Trailers-Only response passes, whatever its code. So does
/// an HTTP error with gRPC's content type, if a status can still follow in its trailers.
///
/// Afterwards the headers have a `grpc-status` only if that is the call's final status.
pub(crate) fn check_opening<B>(
    response: &mut Response<B>,
    has_ended: impl FnOnce(&B) -> bool,
) -> Result<(), Status> {
    let (http, fields) = (response.status(), response.headers());
    let is_grpc =
        headers::is_grpc(fields) || (http == StatusCode::OK && !fields.contains_key(CONTENT_TYPE));
    let code = status::code(fields);
    if is_grpc && http == StatusCode::OK && code.is_none() {
        return Ok(());
    }
    check_unusual_opening(response, code, is_grpc, has_ended)
}

#[cold]
fn check_unusual_opening<B>(
    response: &mut Response<B>,
    code: Option<Code>,
    is_grpc: bool,
    has_ended: impl FnOnce(&B) -> bool,
) -> Result<(), Status> {
    let (http, has_ended) = (response.status(), has_ended(response.body()));
    let fields = response.headers_mut();
    // A failure is final if the headers could not open a gRPC body. A gateway's error page is such
    // a response, and so is the status that the transport puts in place of oversized headers.
    let opens_a_body = http == StatusCode::OK && headers::is_grpc(fields);
    if code.is_some_and(|code| has_ended || (code != Code::Ok && !opens_a_body)) {
        *fields = check_trailers(mem::take(fields));
        if !headers::is_grpc(fields) {
            fields.insert(CONTENT_TYPE, headers::GRPC);
        }
        return Ok(());
    }
    let early = code.map(|_| EarlyStatus(status::take(fields)));
    if !is_grpc || has_ended {
        return Err(status::from_http(http, mem::take(fields)));
    }
    if let Some(early) = early {
        response.extensions_mut().insert(early);
    }
    Ok(())
}

/// Removes a status from the headers of a handler's response, unless nothing follows them. `body`
/// must have been read ahead, since a wrapped body may not know that it is empty.
#[inline]
pub(crate) fn drop_early_status(head: &mut Parts, body: &impl Body) {
    let has_status = status::code(&head.headers).is_some();
    if has_status && head.status == StatusCode::OK && !body.is_end_stream() {
        status::take(&mut head.headers);
    }
}

/// The status fields of headers that did not end their stream.
#[derive(Clone)]
struct EarlyStatus(HeaderMap);

/// Checks the body of a response that has passed [`check_opening`].
pub(crate) struct BodyCheck {
    http: StatusCode,
    /// This status stands if the body turns out to be empty. Middleware and proxies often turn a
    /// Trailers-Only response into headers and an empty body.
    early: Option<Box<EarlyStatus>>,
}

impl BodyCheck {
    #[inline]
    pub(crate) fn of<B>(response: &mut Response<B>) -> Self {
        Self { http: response.status(), early: response.extensions_mut().remove().map(Box::new) }
    }

    pub(crate) fn http(&self) -> StatusCode {
        self.http
    }

    /// Passes a data frame on.
    #[inline]
    pub(crate) fn data(&mut self, frame: Frame<Bytes>) -> Frame<Bytes> {
        self.early.take_if(|_| frame.data_ref().is_some_and(|data| !data.is_empty()));
        frame
    }

    /// The response's last frame. It always has a status that tonic can read.
    #[inline]
    pub(crate) fn closing(&mut self, last: Option<Frame<Bytes>>) -> Frame<Bytes> {
        check_closing(self.http, last.or_else(|| Some(Frame::trailers(self.early.take()?.0))))
    }
}

fn check_closing<D>(http: StatusCode, last: Option<Frame<D>>) -> Frame<D> {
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
    if !status::is_ok(&trailers) && !status::has_plain_code(&trailers) {
        return status::to_trailers(Err(status::from_failure(&trailers)));
    }
    status::sanitize(&mut trailers);
    trailers
}
