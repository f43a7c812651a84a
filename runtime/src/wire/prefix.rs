//! The five bytes before each message: a compression flag, and the payload's length.

use bytes::{BufMut, Bytes, BytesMut};
use tonic::Status;

pub(super) const PREFIX: usize = 5;

/// The length of the payload that `data` begins with, once its prefix is there.
#[inline]
pub(crate) fn length(data: &[u8]) -> Option<usize> {
    let [_, length @ ..] = data.first_chunk::<PREFIX>()?;
    Some(u32::from_be_bytes(*length) as usize)
}

/// Puts the prefix before a payload.
pub(crate) fn frame(payload: &[u8], is_compressed: bool) -> Result<Bytes, Status> {
    let length = u32::try_from(payload.len())
        .map_err(|_| Status::resource_exhausted("a message cannot exceed 4 GiB"))?;
    let mut framed = BytesMut::with_capacity(PREFIX + payload.len());
    framed.put_u8(is_compressed.into());
    framed.put_u32(length);
    framed.put_slice(payload);
    Ok(framed.freeze())
}
