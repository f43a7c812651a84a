//! How a candidate policy is tried, as users set it.

use std::time::Duration;

use super::{Codes, check_timeout};
use crate::error::{Error, require};

/// How [`Control::roll_out`](crate::Control::roll_out) tries a policy on a share of calls.
#[derive(Clone, Debug, PartialEq)]
pub struct Rollout {
    /// The candidate's share of calls in each step: at most 16, rising, and between 0 and 1. The
    /// default is 0.05 and then 0.25.
    pub shares: Vec<f64>,
    /// The least time that a step lasts. The default is a minute.
    pub step: Duration,
    /// The fewest calls that the candidate must get in each step. The default is 100.
    pub min_calls: u32,
    /// How much higher the candidate's share of failed calls, or of slow ones, may be than the
    /// stable policy's. The default is 0.02, which is two calls in a hundred.
    pub tolerance: f64,
    /// The codes that are no failures. By default, every code but OK is one.
    pub ignore: Codes,
}

impl Default for Rollout {
    fn default() -> Self {
        Self {
            shares: vec![0.05, 0.25],
            step: Duration::from_secs(60),
            min_calls: 100,
            tolerance: 0.02,
            ignore: Codes::from([]),
        }
    }
}

impl Rollout {
    pub(crate) fn validate(&self) -> Result<(), Error> {
        let Self { shares, step, tolerance, .. } = self;
        require(
            (1..=16).contains(&shares.len()),
            "shares",
            "from 1 to 16 in number",
            shares.len(),
        )?;
        let are_shares = shares.iter().all(|share| *share > 0.0 && *share < 1.0);
        require(are_shares, "shares", "above 0 and below 1, as 0.05 is for 5%", shares)?;
        require(shares.is_sorted_by(|earlier, later| earlier < later), "shares", "rising", shares)?;
        check_timeout("step", Some(*step))?;
        require((0.0..1.0).contains(tolerance), "tolerance", "from 0 to below 1", tolerance)
    }
}
