//! The connection settings that clients and servers share.

use crate::error::{Error, require};

/// Settings of each HTTP/2 connection.
///
/// ```
/// use retune::{Channel, Http2};
///
/// let http2 = Http2 { max_header_list_size: 64 << 10, ..Default::default() };
/// let channel = Channel::builder("http://127.0.0.1:50051").http2(http2).build()?;
/// # Ok::<(), retune::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Http2 {
    /// The most unread bytes that the peer may send on one stream. The default is 16 MiB. Windows
    /// start at no more than 1 MiB, and grow to this only as far as the link calls for.
    pub stream_window: u32,
    /// How many unread bytes the peer may send on all streams together, before all those
    /// streams wait. The default is HTTP/2's largest, 2 GiB, which leaves the bound to `max_unread_bytes`.
    pub connection_window: u32,
    /// The largest frame that the peer may send. The default is 64 KiB.
    pub max_frame_size: u32,
    /// The largest block of headers or trailers to accept, at most 512 KiB. Each field
    /// counts its name, its value and 32 bytes. The default is 16 KiB.
    pub max_header_list_size: u32,
}

impl Default for Http2 {
    fn default() -> Self {
        Self {
            stream_window: 16 << 20,
            connection_window: u32::MAX / 2,
            max_frame_size: 64 << 10,
            max_header_list_size: 16 << 10,
        }
    }
}

impl Http2 {
    pub(super) fn validate(&self) -> Result<(), Error> {
        let within = |field, value: u32, min: u32, max: u32| {
            require((min..=max).contains(&value), field, &format!("from {min} to {max}"), value)
        };
        within("stream_window", self.stream_window, 65_535, u32::MAX / 2)?;
        within("connection_window", self.connection_window, 65_535, u32::MAX / 2)?;
        within("max_frame_size", self.max_frame_size, 16 << 10, (16 << 20) - 1)?;
        // Much more could overflow the 2^15 entries of a `HeaderMap`.
        within("max_header_list_size", self.max_header_list_size, 1 << 10, 512 << 10)
    }
}
