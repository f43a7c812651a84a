//! What a source has read.

use bytes::Bytes;

use crate::config::{Error, Revision};

/// What a source holds, or why there is nothing to parse.
pub(super) type Reading = Result<Contents, Error>;

#[derive(Clone, PartialEq)]
pub(super) struct Contents {
    pub(super) revision: Revision,
    pub(super) bytes: Bytes,
}
