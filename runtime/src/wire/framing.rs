//! Finds the length-prefixed messages in a body. HTTP/2 frames may split them anywhere.

use std::mem;

use tonic::Status;

use super::decoding::Decoding;
use super::prefix::PREFIX;
pub(crate) use super::prefix::{frame, length};

/// One encoded message, as an interceptor observes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    bytes: &'a [u8],
    compressed: bool,
    decoding: Decoding,
}

impl<'a> Message<'a> {
    #[inline]
    fn new(flag: u8, bytes: &'a [u8]) -> Self {
        Self { bytes, compressed: flag != 0, decoding: Decoding::default() }
    }

    pub(crate) fn under(self, decoding: Decoding) -> Self {
        Self { decoding, ..self }
    }

    /// Decodes the message, after any compression that tonic has enabled. A message that is then
    /// over the call's [`max_message_size`](crate::Call::set_max_message_size) is refused.
    pub fn decode<T: prost::Message + Default + 'static>(&self) -> Result<T, Status> {
        self.decoding.decode(self.bytes, self.compressed)
    }

    /// The payload, without its length prefix.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Whether the payload is compressed, as the call's `grpc-encoding` says.
    pub fn is_compressed(&self) -> bool {
        self.compressed
    }
}

/// The message that `data` begins with and what follows it, if all of it is there.
#[inline]
pub(crate) fn split(data: &[u8]) -> Option<(Message<'_>, &[u8])> {
    let length = length(data)?;
    let (payload, rest) = data[PREFIX..].split_at_checked(length)?;
    Some((Message::new(data[0], payload), rest))
}

/// Follows message boundaries without keeping any payload.
#[derive(Clone, Debug, Default)]
pub struct Framing {
    prefix: [u8; PREFIX],
    prefix_read: usize,
    latest_length: usize,
    payload_left: usize,
    messages: u64,
}

impl Framing {
    /// Moves past `data`, and returns how many of its bytes were payload.
    #[inline]
    pub fn feed(&mut self, data: &[u8]) -> usize {
        // Most frames are one whole message.
        if let Some((message, [])) = split(data).filter(|_| self.at_boundary()) {
            (self.messages, self.latest_length) = (self.messages + 1, message.bytes.len());
            return self.latest_length;
        }
        let mut payload = 0;
        self.scan(data, |piece, _| payload += piece.bytes.len());
        payload
    }

    /// Whole messages so far.
    #[inline]
    pub fn messages(&self) -> u64 {
        self.messages
    }

    /// Whether no message is half read.
    #[inline]
    pub fn at_boundary(&self) -> bool {
        self.prefix_read == 0
    }

    /// How much has been fed of a payload that is not yet whole.
    #[inline]
    pub(crate) fn partial_length(&self) -> usize {
        if self.payload_left > 0 { self.latest_length - self.payload_left } else { 0 }
    }

    /// The length that the latest whole prefix gave.
    pub(crate) fn latest_length(&self) -> usize {
        self.latest_length
    }

    /// Whether a second message has begun.
    #[inline]
    pub(crate) fn is_past_one_message(&self) -> bool {
        self.messages + u64::from(!self.at_boundary()) > 1
    }

    /// Calls `visit` with each run of payload, and whether that run ends its message.
    fn scan<'a>(&mut self, mut data: &'a [u8], mut visit: impl FnMut(Message<'a>, bool)) {
        while !data.is_empty() {
            // A stream's frame is mostly whole messages, which need none of the state below.
            if self.at_boundary()
                && let Some((message, rest)) = split(data)
            {
                (data, self.latest_length) = (rest, message.bytes.len());
                self.messages += 1;
                visit(message, true);
                continue;
            }
            if self.prefix_read < PREFIX {
                let head = take(&mut data, PREFIX - self.prefix_read);
                self.prefix[self.prefix_read..][..head.len()].copy_from_slice(head);
                self.prefix_read += head.len();
                if self.prefix_read < PREFIX {
                    return;
                }
                self.latest_length = length(&self.prefix).unwrap_or_default();
                self.payload_left = self.latest_length;
            }
            let bytes = take(&mut data, self.payload_left);
            self.payload_left -= bytes.len();
            let is_last = self.payload_left == 0;
            if is_last {
                self.prefix_read = 0;
                self.messages += 1;
            }
            visit(Message::new(self.prefix[0], bytes), is_last);
        }
    }
}

fn take<'a>(data: &mut &'a [u8], at_most: usize) -> &'a [u8] {
    let (head, rest) = data.split_at(at_most.min(data.len()));
    *data = rest;
    head
}

/// Yields whole messages. It copies only those that span frames, and never trusts a length
/// prefix for an allocation.
#[derive(Debug, Default)]
pub struct Reassembler {
    framing: Framing,
    partial: Vec<u8>,
}

impl Reassembler {
    /// Calls `visit` for each message that `data` completes.
    pub fn feed(&mut self, data: &[u8], mut visit: impl FnMut(Message<'_>)) {
        self.framing.scan(data, |piece, is_last| {
            if is_last && self.partial.is_empty() {
                return visit(piece);
            }
            self.partial.extend_from_slice(piece.bytes);
            if is_last {
                visit(Message { bytes: &mem::take(&mut self.partial), ..piece });
            }
        });
    }
}
