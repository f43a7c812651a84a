//! gRPC's encodings over HTTP/2, as its PROTOCOL-HTTP2 document gives them.

mod buffered;
mod decoding;
pub(crate) mod framing;
mod handle;
pub(crate) mod headers;
mod prefix;
pub(crate) mod pushback;
pub(crate) mod reply;
pub(crate) mod spelling;
pub(crate) mod status;
pub(crate) mod timeout;

pub use self::buffered::Messages;
pub(crate) use self::buffered::{Buffered, End, Frames, Item, Rest, poll_item};
pub(crate) use self::decoding::{DEFAULT_LIMIT, Decoding};
pub use self::framing::Framing;
pub(crate) use self::handle::CancelHandle;
