//! How a rollout stands, and how it ended.

use std::fmt::{self, Display};

use serde::Serialize;

/// How a rollout ended. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    /// Every call now gets the candidate's policy.
    Promoted,
    /// Every call now gets the stable policy again.
    RolledBack(RollbackReason),
    /// Another update or rollout ended it, or stop did.
    Superseded,
}

/// Why a candidate was rolled back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum RollbackReason {
    /// Its calls did worse than the stable policy's.
    Worse(Regression),
    /// Someone called [`Control::abort`](crate::Control::abort).
    Aborted,
    /// There was no tokio runtime to judge it on, or that runtime ended.
    NoRuntime,
}

/// Where a candidate did worse.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Regression {
    /// The method, or `None` for all calls together.
    pub method: Option<String>,
    /// What it did worse at.
    pub measure: Measure,
    /// The calls of that method, by that measure.
    pub figures: Figures,
}

/// What makes a call a bad one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Measure {
    /// It ended with a code other than OK that the rollout does not ignore.
    Failed,
    /// It took 10 ms more than twice the stable policy's p99 for its method, or is open past that.
    Slow,
}

/// The calls of both policies, by one [`Measure`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Figures {
    /// The stable policy's.
    pub stable: BadCalls,
    /// The candidate's.
    pub candidate: BadCalls,
}

/// How many of some calls were bad.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct BadCalls {
    /// The bad ones.
    pub bad: u64,
    /// All of them.
    pub calls: u64,
}

/// The rollout that is running, or else the last one.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RolloutReport {
    /// The candidate's generation.
    pub generation: u64,
    /// The candidate's label.
    pub label: Option<String>,
    /// The step that it has reached, from 1.
    pub step: usize,
    /// How many steps it has.
    pub steps: usize,
    /// The candidate's share of calls in that step.
    pub share: f64,
    /// What that step still needs, such as `41 s and 100 more candidate calls`.
    pub waiting_for: Option<String>,
    /// The failed calls of all methods, over all steps.
    pub failed: Figures,
    /// The same for slow calls.
    pub slow: Figures,
    /// `None` while it runs.
    pub verdict: Option<Verdict>,
}

impl Verdict {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Promoted => "promoted",
            Self::RolledBack(_) => "rolled-back",
            Self::Superseded => "superseded",
        }
    }
}

impl Figures {
    pub(super) fn add(&mut self, more: Self) {
        for (sum, more) in [(&mut self.stable, more.stable), (&mut self.candidate, more.candidate)]
        {
            sum.bad += more.bad;
            sum.calls += more.calls;
        }
    }

    pub(super) fn calls(&self) -> u64 {
        self.stable.calls + self.candidate.calls
    }
}

impl Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RolledBack(reason) => write!(f, "rolled back: {reason}"),
            _ => f.write_str(self.name()),
        }
    }
}

impl Display for RollbackReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Worse(regression) => regression.fmt(f),
            Self::Aborted => f.write_str("it was aborted"),
            Self::NoRuntime => f.write_str("there was no tokio runtime to judge it on"),
        }
    }
}

impl Display for Regression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Figures { stable, candidate } = self.figures;
        write!(f, "{} of the candidate's {} calls", candidate.bad, candidate.calls)?;
        if let Some(method) = &self.method {
            write!(f, " to {}", method.escape_debug())?;
        }
        let verb = if self.measure == Measure::Slow { "were slow" } else { "failed" };
        write!(f, " {verb}, against {} of the stable policy's {}", stable.bad, stable.calls)
    }
}

impl Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Slow { "slow" } else { "failed" })
    }
}
