//! A call's attempts, and the seam to whatever carries them.

pub(crate) mod carrier;
pub(crate) mod history;
