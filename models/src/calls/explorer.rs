//! The search through a scenario's schedules.

use std::collections::VecDeque;
use std::time::Duration;

use retune::AnyPolicy;

use super::report::{Failure, Report};
use super::run::{End, Plan, Taken};
use super::scenario::Scenario;
use super::step::Step;

/// Explores `scenario` within the default limits, and prints the report.
///
/// # Panics
///
/// If a schedule fails, with the shortest one that was found.
#[track_caller]
pub fn check<P: AnyPolicy>(scenario: impl Fn() -> Scenario<P>) -> Report {
    match Explorer::default().explore(scenario) {
        Ok(report) => {
            println!("{report}");
            report
        }
        Err(failure) => panic!("{failure}"),
    }
}

/// The limits of a search.
///
/// It starts with the schedule in which nothing goes wrong. Then it runs all that depart from that
/// once, all that depart twice, and so on. So a search that is cut short has tried the simplest.
#[derive(Clone, Copy, Debug)]
pub struct Explorer {
    /// The search ends after this many schedules. The default is 20,000.
    pub max_schedules: usize,
    /// A schedule fails if its calls need more steps than this. The default is 200.
    pub max_steps: usize,
    /// A timer that is further off than this never fires. The default is 5 minutes.
    pub patience: Duration,
}

impl Default for Explorer {
    fn default() -> Self {
        Self { max_schedules: 20_000, max_steps: 200, patience: Duration::from_secs(300) }
    }
}

impl Explorer {
    /// Runs the schedules of `scenario`, which is called anew for each. After a failure it goes on
    /// to look for a shorter one.
    ///
    /// A schedule fails if an invariant does not hold, anything panics, or a call never ends.
    pub fn explore<P: AnyPolicy>(
        &self,
        scenario: impl Fn() -> Scenario<P>,
    ) -> Result<Report, Failure> {
        let mut report = Report { schedules: 0, exhaustive: true };
        let (mut shortest, mut max_steps) = (None, self.max_steps);
        let mut beginnings = VecDeque::from([Vec::new()]);
        while let Some(beginning) = beginnings.pop_front() {
            if beginning.len() > max_steps {
                continue;
            }
            let is_wanted = |at, step| beginning[at] == step;
            let plan = self.plan(beginning.len(), &is_wanted);
            let (taken, end) = Plan { max_steps, ..plan }.run(&scenario);
            match end {
                End::NoTimer => continue,
                // The scenario did not repeat itself, so part of its tree is out of reach.
                End::Impossible => {
                    report.exhaustive = false;
                    continue;
                }
                _ if report.schedules == self.max_schedules.max(1) => {
                    report.exhaustive = false;
                    break;
                }
                _ => report.schedules += 1,
            }

            // Beginnings past these would be reached only if most before them were no schedule.
            if beginnings.len() / 4 < self.max_schedules {
                beginnings.extend(departures(&taken, beginning.len()));
            } else {
                report.exhaustive = false;
            }
            match end {
                End::Cut if shortest.is_none() => {
                    let report = Report { exhaustive: false, ..report };
                    return Err(Failure::new(self.too_long(), &taken, report));
                }
                End::Failed(fault) if taken.is_empty() => {
                    return Err(Failure::new(fault, &taken, report));
                }
                End::Failed(fault) => {
                    max_steps = taken.len() - 1;
                    shortest = Some((fault, taken));
                }
                _ => {}
            }
        }
        shortest.map_or(Ok(report), |(fault, taken)| Err(Failure::new(fault, &taken, report)))
    }

    /// Runs the one schedule that a [`Failure`] named. If its steps leave calls running, those end
    /// with nothing more going wrong.
    pub fn replay<P: AnyPolicy>(
        &self,
        schedule: &str,
        scenario: impl Fn() -> Scenario<P>,
    ) -> Result<Report, Failure> {
        let words = Vec::from_iter(schedule.split_whitespace());
        let is_wanted = |at, step: Step| words[at] == step.word();
        let (taken, end) = self.plan(words.len(), &is_wanted).run(scenario);
        let report = Report { schedules: 1, exhaustive: false };
        let fault = match end {
            End::Passed => return Ok(report),
            End::Failed(fault) => fault,
            End::Cut => self.too_long(),
            End::NoTimer | End::Impossible => {
                format!("the schedule's `{}` cannot happen", words[taken.len()])
            }
        };
        Err(Failure::new(fault, &taken, report))
    }

    fn plan<'a>(&self, fixed: usize, is_wanted: &'a dyn Fn(usize, Step) -> bool) -> Plan<'a> {
        Plan { fixed, is_wanted, max_steps: self.max_steps, patience: self.patience }
    }

    fn too_long(&self) -> String {
        format!("the calls have not ended within `max_steps`, which is {}", self.max_steps)
    }
}

/// The beginnings that follow `taken` for at least `fixed` steps, and then choose differently.
fn departures(taken: &[Taken], fixed: usize) -> impl Iterator<Item = Vec<Step>> {
    (fixed..taken.len()).flat_map(move |at| {
        let before = taken[..at].iter().map(|it| it.step);
        taken[at].choices[1..].iter().map(move |other| before.clone().chain([*other]).collect())
    })
}
