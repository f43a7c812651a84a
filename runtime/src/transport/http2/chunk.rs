//! Data that has been given to h2, and the way to learn when h2 has finished with it.

use std::sync::Arc;

use bytes::{Buf, Bytes};

/// Counts the chunks that h2 holds.
pub(crate) trait ChunkOwner: Send + Sync {
    /// h2 has written or discarded a chunk of this length. h2 may hold its lock during this call.
    fn release(&self, length: usize);

    /// h2 has written part of a chunk. It may hold its lock during this call too.
    fn progressed(&self) {}
}

/// The payload of DATA frames. All its memory is held until its last byte has been written.
pub(crate) struct Chunk {
    data: Bytes,
    owner: Option<(Arc<dyn ChunkOwner>, usize)>,
}

impl Chunk {
    #[inline]
    pub(crate) fn owned_by(owner: Arc<dyn ChunkOwner>, data: Bytes) -> Self {
        Self { owner: Some((owner, data.len())), data }
    }
}

impl From<Bytes> for Chunk {
    #[inline]
    fn from(data: Bytes) -> Self {
        Self { data, owner: None }
    }
}

impl Buf for Chunk {
    #[inline]
    fn remaining(&self) -> usize {
        self.data.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        &self.data
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.data.advance(count);
        if let Some((owner, _)) = self.owner.as_ref().filter(|_| !self.data.is_empty()) {
            owner.progressed();
        }
    }
}

impl Drop for Chunk {
    #[inline]
    fn drop(&mut self) {
        if let Some((owner, length)) = &self.owner {
            owner.release(*length);
        }
    }
}
