//! What a transport remembers across one call's attempts. The scheduler only hands it on.

#[derive(Clone, Copy, Default)]
pub struct History {
    /// A bit for each endpoint that has been sent the call. Past 64 endpoints some share a bit,
    /// so a later attempt may pass over more than it needs to.
    pub(crate) tried: u64,
    /// How often the transport sent the request again, because no server had taken it.
    pub(crate) resends: u32,
    /// The call has used its one resend to a connection that had already refused it.
    pub(crate) resent: bool,
}

impl History {
    /// Adds what a later or concurrent attempt of the same call has found out.
    #[inline]
    pub(crate) fn merge(&mut self, other: Self) {
        self.tried |= other.tried;
        self.resends = self.resends.max(other.resends);
        self.resent |= other.resent;
    }
}
