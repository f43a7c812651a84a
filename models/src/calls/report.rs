//! What a search found.

use std::fmt;

use super::run::Taken;

/// How much was explored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// How many schedules ran.
    pub schedules: usize,
    /// Whether that was all of them. It is not if the search reached its limit, or if the scenario
    /// behaved differently when the same steps were repeated.
    pub exhaustive: bool,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = if self.schedules == 1 { "" } else { "s" };
        let not = if self.exhaustive { "" } else { "not " };
        write!(f, "ran {} schedule{plural}, which is {not}all of them", self.schedules)
    }
}

/// A schedule that fails. `Debug` prints it as `Display` does, so that `unwrap` is readable.
#[derive(Clone)]
#[non_exhaustive]
pub struct Failure {
    /// What went wrong.
    pub fault: String,
    /// Each step, with what it led to.
    pub steps: Vec<String>,
    /// The steps as [`Explorer::replay`](super::Explorer::replay) takes them.
    pub schedule: String,
    /// The search. If it was exhaustive, no shorter schedule fails.
    pub report: Report,
}

impl Failure {
    pub(super) fn new(fault: String, taken: &[Taken], report: Report) -> Self {
        let describe = |Taken { step, effects, .. }: &Taken| {
            let effects = Vec::from_iter(effects.iter().map(ToString::to_string));
            match effects.is_empty() {
                true => step.to_string(),
                false => format!("{step}: {}", effects.join("; ")),
            }
        };
        let schedule = Vec::from_iter(taken.iter().map(|it| it.step.word())).join(" ");
        Self { fault, steps: taken.iter().map(describe).collect(), schedule, report }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.fault)?;
        if self.steps.is_empty() {
            return Ok(());
        }
        for (number, step) in (1..).zip(&self.steps) {
            write!(f, "\n{number:>3}. {step}")?;
        }
        match self.report {
            Report { schedules: 1, exhaustive: false } => {}
            Report { schedules, exhaustive: true } => {
                write!(f, "\nNo shorter schedule fails. Schedules run: {schedules}.")?;
            }
            Report { schedules, .. } => {
                write!(f, "\nA shorter schedule may fail too. Schedules run: {schedules}.")?;
            }
        }
        write!(f, "\nTo replay it: Explorer::default().replay({:?}, scenario)", self.schedule)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
