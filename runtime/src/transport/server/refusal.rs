//! The answers to requests that no service should see.

use http::header::ALLOW;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use tonic::Status;

use crate::transport::metadata::HeaderLimit;
use crate::wire::{headers, status};

/// `None` for a gRPC request whose metadata fits `header_limit`.
#[inline]
pub(super) fn of<B>(request: &Request<B>, header_limit: u32) -> Option<Response<()>> {
    refuse_other_protocols(request).or_else(|| {
        let path = request.uri().path_and_query().map_or(0, |path| path.as_str().len());
        let excess =
            HeaderLimit::Own(header_limit as usize).check(request.headers(), path).err()?;
        Some(status::trailers_only(Err(excess.of_request()), ()))
    })
}

/// Answers in HTTP's own terms, since a gRPC error's 200 would look like success to this client.
fn refuse_other_protocols<B>(request: &Request<B>) -> Option<Response<()>> {
    let (http, reason) = match *request.method() {
        Method::POST if headers::is_grpc(request.headers()) => return None,
        Method::POST => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "the content type is not gRPC"),
        _ => (StatusCode::METHOD_NOT_ALLOWED, "gRPC uses only POST"),
    };
    let mut refusal = status::trailers_only(Err(Status::internal(reason)), ());
    *refusal.status_mut() = http;
    refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
    Some(refusal)
}
