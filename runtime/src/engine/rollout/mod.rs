//! Judges a candidate policy against the stable one, while each has a share of the calls.
//!
//! | To follow a rollout | Read |
//! |---|---|
//! | How it starts and ends | `engine/roll_out.rs`, `engine/publish.rs` |
//! | What a call draws and counts | `trial`, `tally`, `threshold` |
//! | How the counts become a verdict | `late_failures`, `judge`, `sequential` |

mod judge;
mod late_failures;
mod sequential;
mod tally;
mod threshold;
mod trial;
mod verdict;

#[cfg(feature = "internals")]
pub(crate) use self::trial::draws_candidate;
pub(crate) use self::trial::{Trial, TrialCall};
pub use self::verdict::{
    BadCalls, Figures, Measure, Regression, RollbackReason, RolloutReport, Verdict,
};

/// How often the judge looks. At 10,000 calls a second, the first step has five calls in that time.
pub(crate) const LOOK_INTERVAL: std::time::Duration = std::time::Duration::from_millis(10);
