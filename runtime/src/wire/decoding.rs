//! Turns one encoded message into a prost type, with tonic's own decompression.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderMap, HeaderName};
use http_body::{Body, Frame};
use tonic::codec::{CompressionEncoding, DecodeBuf, Decoder};
use tonic::{Status, Streaming};

use super::{headers, prefix};

static ENCODING: HeaderName = HeaderName::from_static("grpc-encoding");

/// The largest message that tonic decodes by default.
pub(crate) const DEFAULT_LIMIT: usize = 4 << 20;

/// How one direction of a call is decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Decoding {
    encoding: Encoding,
    limit: usize,
}

/// What `grpc-encoding` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Encoding {
    Identity,
    Enabled(CompressionEncoding),
    Unknown,
}

impl Default for Decoding {
    fn default() -> Self {
        Self { encoding: Encoding::Identity, limit: DEFAULT_LIMIT }
    }
}

impl Decoding {
    pub(crate) fn new(headers: &HeaderMap, limit: usize) -> Self {
        let encoding = match headers::find(headers, &ENCODING).map(|name| name.as_bytes()) {
            None | Some(b"identity") => Encoding::Identity,
            Some(wanted) => enabled_compressions()
                .find(|(name, _)| name.as_bytes() == wanted)
                .map_or(Encoding::Unknown, |(_, compression)| Encoding::Enabled(compression)),
        };
        Self { encoding, limit }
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
        // gRPC's compression document gives both statuses.
        let compression = match self.encoding {
            Encoding::Enabled(compression) => Some(compression),
            Encoding::Identity => {
                let fault = "a message is flagged as compressed, but has no `grpc-encoding`";
                return Err(Status::internal(fault));
            }
            Encoding::Unknown => return Err(unknown_encoding()),
        };
        let body = OneFrame(Some(prefix::frame(payload, true)?));
        let mut messages =
            Streaming::new_request(Prost(PhantomData), body, compression, Some(self.limit));
        let decoded = messages.message().now_or_never().transpose()?.flatten();
        decoded.ok_or_else(|| Status::internal("a compressed message could not be read"))
    }
}

/// The compressions that tonic's features have enabled, with their names.
#[allow(clippy::useless_conversion, reason = "each type depends on tonic's features")]
fn enabled_compressions() -> impl Iterator<Item = (&'static str, CompressionEncoding)> {
    let all: [(_, Option<CompressionEncoding>); 3] = [
        ("gzip", CompressionEncoding::Gzip.into()),
        ("deflate", CompressionEncoding::Deflate.into()),
        ("zstd", CompressionEncoding::Zstd.into()),
    ];
    all.into_iter().filter_map(|(name, compression)| Some((name, compression?)))
}

fn unknown_encoding() -> Status {
    let mut status = Status::unimplemented(
        "a message is compressed, and its `grpc-encoding` is not one that tonic has enabled",
    );
    let names: Vec<_> = enabled_compressions().map(|(name, _)| name).chain(["identity"]).collect();
    let names = names.join(",").parse().expect("the names are ASCII");
    status.metadata_mut().insert("grpc-accept-encoding", names);
    status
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

/// tonic decompresses only what it reads from a body.
struct OneFrame(Option<Bytes>);

impl Body for OneFrame {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.take().map(|data| Ok(Frame::data(data))))
    }
}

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
