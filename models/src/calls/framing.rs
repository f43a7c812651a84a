//! gRPC's length-prefixed messages, as the caller and the service write and read them.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::HeaderValue;

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) const GRPC: HeaderValue = HeaderValue::from_static("application/grpc");

/// A flag for compression, and a length.
const PREFIX: usize = 5;

/// One uncompressed message, with its prefix.
pub(super) fn frame(message: &[u8]) -> Bytes {
    let mut frame = vec![0];
    frame.put_u32(message.len().try_into().expect("a gRPC message is under 4 GiB"));
    frame.put_slice(message);
    frame.into()
}

/// Finds the messages in a body, wherever its frames divide them.
#[derive(Default)]
pub(super) struct Deframer(BytesMut);

impl Deframer {
    /// Returns the messages that `data` completes.
    pub(super) fn feed(&mut self, data: impl Buf) -> Vec<Bytes> {
        self.0.put(data);
        std::iter::from_fn(|| self.next_message()).collect()
    }

    fn next_message(&mut self) -> Option<Bytes> {
        let end = PREFIX + self.0.get(1..PREFIX)?.get_u32() as usize;
        (end <= self.0.len()).then(|| self.0.split_to(end).freeze().slice(PREFIX..))
    }
}
