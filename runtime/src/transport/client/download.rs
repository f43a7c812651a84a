//! A response's body. It holds the call's stream, and any unfinished upload, until the trailers.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame};
use tonic::{Code, Status};

use super::picked_stream::PickedStream;
use crate::rt::{AbortOnDropHandle, OnceLock};
use crate::transport::inbox::{Inbound, ReadError};
use crate::transport::pump::{Pump, Pumped};
use crate::wire::{Buffered, reply, status};

/// The messages and trailers that a [`Channel`](crate::Channel) receives.
pub struct Download(Option<Open>);

struct Open {
    check: reply::BodyCheck,
    stream: Inbound,
    upload: Option<Box<Upload>>,
    picked: PickedStream,
}

/// The rest of a request that was still open at the response's headers.
struct Upload {
    _task: AbortOnDropHandle<()>,
    /// Why the caller's own stream failed. The reset that follows cannot say.
    failure: Arc<OnceLock<Status>>,
}

impl Download {
    #[inline]
    pub(super) fn start(
        mut response: Response<Inbound>,
        picked: PickedStream,
        upload: Option<(Pump, Buffered<tonic::body::Body>)>,
    ) -> Response<Self> {
        if let Some(code) = status::code(response.headers()) {
            picked.report(|| code);
            return response.map(|_| Self(None));
        }
        let upload = upload.map(|(mut pump, mut body)| {
            let failure = Arc::new(OnceLock::new());
            let report = Arc::clone(&failure);
            let task = picked.permit().spawn(async move {
                let pumped = poll_fn(|cx| pump.poll(cx, &mut body, |_| ())).await;
                if let Pumped::Failed(status) = &pumped {
                    _ = report.set(status.clone());
                }
                _ = pump.end_upload(pumped);
            });
            Box::new(Upload { _task: AbortOnDropHandle::new(task), failure })
        });
        let check = reply::BodyCheck::of(&mut response);
        response.map(|stream| Self(Some(Open { check, stream, upload, picked })))
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Some(Open { check, stream, upload, picked }) = &mut self.0 else {
            return Poll::Ready(None);
        };
        let last = match ready!(stream.poll_frame(cx)) {
            Ok(Some(frame)) if frame.is_data() => {
                picked.received_data();
                return Poll::Ready(Some(Ok(check.data(frame))));
            }
            Ok(mut last) => {
                if let Some(trailers) = last.as_mut().and_then(Frame::trailers_mut) {
                    picked.permit().fit_metadata(trailers);
                }
                let last = check.closing(last);
                picked
                    .report(|| last.trailers_ref().and_then(status::code).unwrap_or(Code::Unknown));
                Ok(last)
            }
            // What fails on this side says nothing of the endpoint.
            Err(ReadError::Closed(status)) => Err(status),
            Err(ReadError::Stream(error)) => {
                let own_fault = upload.as_ref().and_then(|upload| upload.failure.get().cloned());
                Err(own_fault.unwrap_or_else(|| {
                    let status = picked.permit().status_of(&error);
                    picked.report(|| status.code());
                    status
                }))
            }
        };
        self.0 = None;
        Poll::Ready(Some(last))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }
}

impl fmt::Debug for Download {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Download").finish_non_exhaustive()
    }
}
