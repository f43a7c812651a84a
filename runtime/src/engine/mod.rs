//! What one channel, server or layer shares between its calls.

pub(crate) mod replay;
