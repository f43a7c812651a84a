//! HTTP/2, as the transport uses it. No other module names the `h2` crate.
//!
//! # What h2 does not document
//!
//! The transport relies on each behaviour below. `tests/connections/h2_contract.rs` tests them
//! against h2 alone, in this order, so that a release which changes one fails there.
//!
//! | h2 | What relies on it |
//! |---|---|
//! | Drops a buffer once it is written, its stream is reset or its connection is dropped | [`Chunk`], and so the count of unsent bytes |
//! | Lets a reset overtake queued data and trailers | Giving up a reply that is not read |
//! | Frees a finished stream on the peer's cancel, if a handle is kept | A call keeps its stream until its data has left. h2 leaks a dropped one |
//! | With a send buffer of one byte, gives capacity only to an empty queue | The pump's back-pressure |
//! | Accepts requests until the ping of a graceful shutdown is answered, and ignores a second shutdown | Serving the requests that cross a stop |
//! | Writes GOAWAY ahead of a reset from the same turn | A refused request is resent elsewhere |
//! | Counts data for a reset stream as an error only once it has forgotten that stream | Late uploads do not close their connection |
//! | Never spends the largest `data_frame_budget` | Streams of small messages |
//! | Wakes a reader within the connection's poll that reads its data | The collector needs no wake of its own |
//! | Repeats a stream's error to whoever asks for the trailers | A stream that arrives whole needs no inbox |
//! | Reopens a window once a third of it is free | The rate at which windows grow |
//! | Refuses a new window until the last SETTINGS are acknowledged | Timing a round trip by SETTINGS |
//! | Behind a full socket, stops reading only when a control frame is due | The write buffer's overdraft |
//! | Lifts an initial stream limit of zero at SETTINGS that name none | A channel's test of a new connection |
//! | Fails only the streams that GOAWAY leaves out with it, and later `poll_ready` too | Which requests are safe to resend |
//! | Keeps a complete response through a reset of its request | A status that ends an upload early |
//! | Stays ready after refusing a request's metadata | Telling a bad request from a retired connection |
//! | Sends SETTINGS even for a window of the current size | A channel's probe of a silent connection |
//! | Cancels a client's dropped stream, and closes once the sender is dropped too | Cancellation, and the end of a retired connection |
//! | Registers the connection's wakers before it yields a request | Not asking again after the last request |
//! | Sends what an unopened stream has queued before a reset, unless the stream is dropped | A failed upload is dropped, not reset |

mod chunk;
pub(super) mod client;
mod error;
pub(super) mod server;
mod stream;

pub(crate) use h2::Reason;

pub(super) use self::chunk::{Chunk, ChunkOwner};
pub(crate) use self::error::{Cause, Error};
pub(super) use self::stream::{Pings, RecvStream, SendStream};
