//! What a transport remembers across one call's attempts. The scheduler only hands it on.

#[derive(Clone, Copy, Default)]
pub struct History {
    /// The endpoint that took the latest attempt.
    pub(crate) backend: Option<u64>,
    /// The call has used its one resend.
    pub(crate) resent: bool,
}

impl History {
    /// Adds what a later or concurrent attempt of the same call has found out.
    pub(crate) fn merge(&mut self, other: Self) {
        self.backend = other.backend.or(self.backend);
        self.resent |= other.resent;
    }

    /// How often the transport sent the request again, because no server had taken it.
    pub(crate) fn resends(&self) -> u32 {
        self.resent.into()
    }
}
