//! How a direct call's record learns its final status. No driver reads such a call's response, so
//! its body reports the frames as the caller takes them.

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body::Frame;
use tonic::{Code, Status};

use crate::engine::Ticket;
use crate::wire::{Buffered, Framing, Rest, status};

/// A direct call's ticket, from its response's headers to its end.
pub(super) struct DirectBody {
    pub(super) ticket: Ticket,
    http: StatusCode,
    /// It is fed only if the record will be read.
    framing: Framing,
}

impl DirectBody {
    #[inline(always)]
    pub(super) fn new(ticket: Ticket, http: StatusCode) -> Self {
        Self { ticket, http, framing: Framing::default() }
    }

    /// Follows what the body yields. Anything but data is its end.
    #[inline(always)]
    pub(super) fn observe(&mut self, frame: Option<&Result<Frame<Bytes>, Status>>) {
        if !self.ticket.is_recorded() {
            return;
        }
        let end = match frame {
            Some(Ok(frame)) if frame.is_data() => {
                return frame.data_ref().into_iter().for_each(|data| _ = self.framing.feed(data));
            }
            Some(Ok(frame)) => Ok(frame.trailers_ref()),
            Some(Err(status)) => Err(status),
            None => Ok(None),
        };
        self.ticket.finish(|| code_of(end, self.http, &self.framing));
    }
}

/// Finishes the record of a call whose whole response has been read ahead, as a driver would.
#[inline]
pub(super) fn finish_if_whole<B>(
    ticket: &Ticket,
    http: StatusCode,
    headers: &HeaderMap,
    body: &Buffered<B>,
) {
    let Buffered { frames, rest: Rest::Ended(end) } = body else { return };
    ticket.finish(|| {
        let trailers_only = Some(headers).filter(|_| frames.is_empty());
        let end = end.as_ref().map(|trailers| trailers.as_ref().or(trailers_only));
        code_of(end, http, &frames.framing())
    });
}

/// The code that `outcome_of` gives a driven call, without the allocation of a status.
fn code_of(end: Result<Option<&HeaderMap>, &Status>, http: StatusCode, framing: &Framing) -> Code {
    match end.map(|trailers| trailers.and_then(status::code)) {
        Ok(Some(Code::Ok)) if !framing.at_boundary() => Code::Internal,
        Ok(Some(code)) => code,
        Ok(None) => status::code_of_http(http),
        Err(status) => status.code(),
    }
}
