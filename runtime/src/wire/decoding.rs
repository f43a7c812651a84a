//! Turns one encoded message into a prost type, with tonic's own decompression.

use std::marker::PhantomData;

use futures_util::FutureExt;
use http::{HeaderMap, HeaderName};
use tonic::codec::{CompressionEncoding, DecodeBuf, Decoder};
use tonic::{Status, Streaming};

use super::buffered::{Buffered, Frames};
use super::{framing, headers};

static ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");

/// The largest message that tonic decodes by default.
pub(crate) const DEFAULT_LIMIT: usize = 4 << 20;

/// How one direction of a call is decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Decoding {
    compression: Option<CompressionEncoding>,
    limit: usize,
}

impl Default for Decoding {
    fn default() -> Self {
        Self { compression: None, limit: DEFAULT_LIMIT }
    }
}

impl Decoding {
    #[allow(clippy::useless_conversion, reason = "each type depends on tonic's features")]
    pub(crate) fn new(headers: &HeaderMap, limit: usize) -> Self {
        let compression = match headers::find(headers, &ENCODING).map(|name| name.as_bytes()) {
            Some(b"gzip") => Option::from(CompressionEncoding::Gzip),
            Some(b"deflate") => Option::from(CompressionEncoding::Deflate),
            Some(b"zstd") => Option::from(CompressionEncoding::Zstd),
            _ => None,
        };
        Self { compression, limit }
    }

    pub(crate) fn check_length(&self, length: usize) -> Result<(), Status> {
        if length <= self.limit {
            return Ok(());
        }
        Err(Status::resource_exhausted(format!(
            "a message of {length} bytes is over the {} that an interceptor reads",
            self.limit
        )))
    }

    pub(super) fn decode<T>(&self, payload: &[u8], is_compressed: bool) -> Result<T, Status>
    where
        T: prost::Message + Default + 'static,
    {
        self.check_length(payload.len())?;
        if !is_compressed {
            return T::decode(payload).map_err(malformed);
        }
        let Some(compression) = self.compression else {
            return Err(Status::unimplemented(
                "a message is compressed, and its `grpc-encoding` is not one that tonic has enabled",
            ));
        };
        let body = Frames::one(framing::frame(payload, true)?);
        let body = Buffered::<tonic::body::Body>::ended(body, Ok(None));
        let mut messages =
            Streaming::new_request(Prost(PhantomData), body, Some(compression), Some(self.limit));
        let decoded = messages.message().now_or_never().transpose()?.flatten();
        decoded.ok_or_else(|| Status::internal("a compressed message could not be read"))
    }
}

/// tonic has a variant only for each compression that is enabled, and no way to list them. A
/// variant hides the constant of the same name here, so each name is an encoding or `None`.
#[allow(non_upper_case_globals, dead_code, reason = "they stand in for variants")]
trait NotEnabled {
    const Gzip: Option<CompressionEncoding> = None;
    const Deflate: Option<CompressionEncoding> = None;
    const Zstd: Option<CompressionEncoding> = None;
}

impl NotEnabled for CompressionEncoding {}

struct Prost<T>(PhantomData<T>);

impl<T: prost::Message + Default> Decoder for Prost<T> {
    type Item = T;
    type Error = Status;

    fn decode(&mut self, payload: &mut DecodeBuf<'_>) -> Result<Option<T>, Status> {
        T::decode(payload).map(Some).map_err(malformed)
    }
}

fn malformed(error: prost::DecodeError) -> Status {
    Status::internal(error.to_string())
}
