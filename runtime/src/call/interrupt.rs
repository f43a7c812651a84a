//! How a transport tells a call why it is ending.

use tonic::Status;

/// For a transport that is about to end a call itself, and drop it.
pub(crate) trait Interrupt {
    /// Gives the call's record and interceptors `status`, in place of CANCELLED.
    fn interrupt(&self, status: &Status);
}
