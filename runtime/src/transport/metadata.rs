//! Keeps a block of headers or trailers that is too large from failing more than its own call.
//!
//! h2 closes the connection over a block far past its limit, and silently cuts trailers short. So
//! h2 is given a much higher limit, and `max_header_list_size` is applied to what h2 has decoded.
//! What is sent has to fit the limit that the peer announced.

use http::HeaderMap;
use tonic::Status;

use crate::wire::{headers, status};

/// h2's limit on a client, which is h2's default.
pub(super) const CLIENT_CEILING: u32 = 16 << 20;

/// h2's limit on a server. Any client can make h2 buffer this much, so the limit is modest.
pub(super) fn server_ceiling(limit: u32) -> u32 {
    (2 * limit).max(256 << 10)
}

/// A limit on a block's size: this side's own, or the one that the peer announced.
#[derive(Clone, Copy)]
pub(super) enum HeaderLimit {
    Own(usize),
    Peer(usize),
}

/// A block that is over a limit.
pub(super) struct Excess {
    size: usize,
    limit: HeaderLimit,
}

impl HeaderLimit {
    /// `besides` is the size of the fields that are not in the map.
    #[inline]
    pub(super) fn check(self, fields: &HeaderMap, besides: usize) -> Result<(), Excess> {
        let (Self::Own(limit) | Self::Peer(limit)) = self;
        let size = headers::list_size(fields) + besides;
        if size <= limit { Ok(()) } else { Err(Excess { size, limit: self }) }
    }

    /// Replaces a response's headers or trailers, if they are too large, with a status that says
    /// so. A failure keeps its code and the start of its message. Returns whether they fitted.
    #[inline]
    pub(super) fn fit(self, fields: &mut HeaderMap, besides: usize) -> bool {
        self.check(fields, besides).map_err(|excess| excess.replace(fields)).is_ok()
    }
}

impl Excess {
    #[cold]
    pub(super) fn of_request(&self) -> Status {
        Status::resource_exhausted(self.describe("request"))
    }

    #[cold]
    fn replace(&self, fields: &mut HeaderMap) {
        let reason = self.describe("response");
        *fields = match status::code(fields) {
            Some(_) => status::abridge(std::mem::take(fields), &reason),
            None => status::to_trailers(Err(Status::resource_exhausted(reason))),
        };
    }

    fn describe(&self, whose: &str) -> String {
        let limit = match self.limit {
            HeaderLimit::Own(limit) => format!("`max_header_list_size` ({limit} bytes)"),
            HeaderLimit::Peer(limit) => {
                format!("the limit that the peer announced ({limit} bytes)")
            }
        };
        format!("the {whose}'s metadata is over {limit}, at {} bytes", self.size)
    }
}
