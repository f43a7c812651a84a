//! A queue of bytes whose memory follows its length, whatever the size of the frames put in.

use std::mem;

use bytes::Bytes;

use crate::wire::Frames;

/// A frame of this size fills enough of the buffer that it was read into to be worth keeping there.
const LARGE: usize = 32 << 10;

/// Frames below this size are copied together even for a waiting reader, which then polls less.
const SMALL: usize = 1 << 10;

#[derive(Default)]
pub(super) struct Packed {
    sealed: Frames,
    /// Copies of the latest frames.
    tail: Vec<u8>,
    len: usize,
}

impl Packed {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Data that `is_awaited` is about to be read, and is spared the copy.
    pub(super) fn push(&mut self, data: Bytes, is_awaited: bool) {
        let size = data.len();
        if size == 0 {
            return;
        }
        let is_kept = size >= LARGE || (is_awaited && (size >= SMALL || self.len == 0));
        if !self.tail.is_empty() && (is_kept || self.tail.len() + size > LARGE) {
            self.sealed.push(mem::take(&mut self.tail).into_boxed_slice().into());
        }
        if is_kept {
            self.sealed.push(data);
        } else {
            self.tail.extend_from_slice(&data);
        }
        self.len += size;
    }

    pub(super) fn pop(&mut self) -> Option<Bytes> {
        if self.len == 0 {
            return None;
        }
        let data = self.sealed.pop().unwrap_or_else(|| mem::take(&mut self.tail).into());
        self.len -= data.len();
        Some(data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_out_as_they_went_in() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut packed, mut put, mut got) =
            (Packed::default(), Vec::<u8>::new(), Vec::<u8>::new());
        for _ in 0..2_000 {
            let size = random.usize(..=1 << random.clone().u32(..17));
            let data = vec![random.u8(..); size];
            put.extend(&data);
            packed.push(data.into(), random.bool());
            if random.u8(..4) == 0 {
                got.extend(packed.pop().unwrap_or_default().as_ref());
            }
            assert_eq!(packed.len(), put.len() - got.len());
        }
        std::iter::from_fn(|| packed.pop()).for_each(|data| got.extend(data.as_ref()));
        assert!(got == put);
    }
}
