//! The two sides of a rollout.

/// Which of the running policies a call has. With no rollout, there is only the stable one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arm {
    Stable,
    Candidate,
}
