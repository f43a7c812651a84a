//! Checks that hold each request message back until it has passed.

use std::mem;

use bytes::Bytes;
use tonic::Status;

use crate::contain::contain;
use crate::wire::Decoding;
use crate::wire::framing::{self, Message};

type Check = Box<dyn FnMut(Message<'_>) -> Result<(), Status> + Send + Sync>;

/// One interceptor's checks, and the start of a message that they have not seen yet.
#[derive(Default)]
pub(crate) struct Checks {
    pub(super) each: Vec<Check>,
    held: Vec<u8>,
    /// Why a message was refused, until those before it in its frame have been handed on.
    refusal: Option<Status>,
}

impl Checks {
    pub(crate) fn is_empty(&self) -> bool {
        self.each.is_empty()
    }

    /// Returns the messages that `frame` completes, up to any that is refused. It copies only those
    /// that span frames, and keeps no buffer of any that it returns.
    pub(crate) fn pass(&mut self, mut frame: Bytes, decoding: Decoding) -> Result<Bytes, Status> {
        if self.is_empty() {
            return Ok(frame);
        }
        if !self.held.is_empty() {
            self.held.extend_from_slice(&frame);
            if first_message(&self.held, decoding)?.is_none() {
                return Ok(Bytes::new());
            }
            frame = mem::take(&mut self.held).into();
        }
        let mut rest = &frame[..];
        match self.advance(&mut rest, decoding) {
            Ok(()) => self.held = rest.to_vec(),
            Err(refusal) => self.refusal = Some(refusal),
        }
        Ok(frame.slice(..frame.len() - rest.len()))
    }

    /// Moves `rest` past each whole message that passes.
    fn advance(&mut self, rest: &mut &[u8], decoding: Decoding) -> Result<(), Status> {
        while let Some((message, after)) = first_message(rest, decoding)? {
            for check in &mut self.each {
                contain("a message check", || check(message.under(decoding)))??;
            }
            *rest = after;
        }
        Ok(())
    }

    /// Why the last frame was cut short, if it was.
    pub(crate) fn take_refusal(&mut self) -> Option<Status> {
        self.refusal.take()
    }

    pub(crate) fn finish(&self) -> Result<(), Status> {
        match self.held.is_empty() {
            true => Ok(()),
            false => Err(Status::internal("the request ended inside a message")),
        }
    }
}

/// The first whole message in `data`, and what follows it. One that is too large is refused as
/// soon as its prefix is there.
fn first_message(data: &[u8], decoding: Decoding) -> Result<Option<(Message<'_>, &[u8])>, Status> {
    decoding.check_length(framing::length(data).unwrap_or_default())?;
    Ok(framing::split(data))
}
