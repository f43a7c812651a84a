//! Decides the limit and the queue's size from each tick's calls. It reads no clock and shares nothing.

use super::pressure::{Load, Pressure, ROOMY_QUEUE};
use super::search::Search;
use super::watch::Watch;
use super::window::{Estimate, Window};

#[derive(Default)]
pub(super) struct Controller {
    estimate: Estimate,
    watch: Watch,
    overload: Option<(Search, Pressure)>,
}

impl Controller {
    pub(super) fn follow(&mut self, tick: &Window, load: Load) {
        let Self { estimate, watch, overload } = self;
        let Some((search, pressure)) = overload else {
            if watch.sees_overload(tick, estimate) {
                *overload = Some((Search::new(estimate), Pressure::default()));
            }
            return;
        };
        pressure.follow(tick, &load, search.limit(), estimate);
        search.follow(tick, load.running, pressure, estimate);
        if pressure.has_passed(estimate) {
            (*overload, *watch) = (None, Watch::default());
        }
    }

    /// `None` while there is no overload.
    pub(super) fn limit(&self) -> Option<u32> {
        self.overload.as_ref().map(|(search, _)| search.limit())
    }

    pub(super) fn queue(&self) -> u32 {
        self.overload.as_ref().map_or(ROOMY_QUEUE, |(search, pressure)| {
            pressure.queue(search.slack(), &self.estimate)
        })
    }
}
