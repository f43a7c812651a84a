//! Admission: what a call gets on entry, and holds to its end.

use http::HeaderValue;
use retune_core::cell::Capture;
use retune_core::gate::Pass;

use super::deadline::Deadline;
use super::plan::{self, Plan};
use super::publish::Generation;
use super::refusal::Refusal;
use super::shutdown::Phase;
use super::{Engine, Lane, Shared};
use crate::interceptor::method::Traits;
use crate::policy::retry::Retry;
use crate::policy::sealed::Side;
use crate::rt::Home;

/// A call's generation, its plan in that, and its place in the counts.
pub(crate) struct Ticket {
    /// Declared first, so that a drained gate means released generations.
    generation: Capture<Generation>,
    pass: Pass<Lane>,
    plan: u32,
    pub(crate) traits: Traits,
    has_places: bool,
}

impl Engine {
    /// Admits a call and captures its generation: the call's one read of the cell.
    #[inline]
    pub(crate) fn admit(&self) -> Result<Ticket, Refusal> {
        let pass = self.gate.enter().ok_or(Refusal::Stopped)?;
        let generation = self.cell.capture();
        Ok(Ticket { generation, pass, plan: 0, traits: Traits::default(), has_places: false })
    }
}

impl Ticket {
    #[inline]
    pub(crate) fn has_empty_policy(&self) -> bool {
        self.generation.get().is_none()
    }

    /// Finds the plan for the call's method, and works out its deadline from its `own` timeout.
    #[inline]
    pub(crate) fn choose_plan(
        &mut self,
        path: &str,
        own: Option<&HeaderValue>,
    ) -> Result<Deadline, Refusal> {
        self.traits = self.shared().methods.traits(path);
        self.plan = self.generation.get().map_or(0, |generation| generation.plans.find(path));
        let mut timeouts = self.plan().timeouts;
        timeouts.default.take_if(|_| own.is_some() && self.shared().side == Side::Client);
        Deadline::new(own, timeouts, self.traits)
    }

    /// Passes the plan's limits, if that takes no waiting.
    #[inline]
    pub(crate) fn try_limits(&mut self) -> bool {
        let Some(admission) = &self.plan().admission else { return true };
        self.has_places = admission.try_enter();
        self.has_places
    }

    #[inline]
    pub(crate) fn plan(&self) -> &Plan {
        self.generation.get().map_or(&plan::EMPTY, |it| &it.plans.all[self.plan as usize])
    }

    /// The plan's retry policy, if the method is one that may have it.
    #[inline]
    pub(crate) fn retry(&self) -> Option<&Retry> {
        Some(&self.plan().retry).filter(|retry| self.traits.is_retryable() && retry.is_enabled())
    }

    #[inline]
    pub(crate) fn number(&self) -> u64 {
        self.generation.number()
    }

    #[inline]
    pub(crate) fn lane(&self) -> &Lane {
        &self.pass
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        &self.pass.shared
    }

    #[inline]
    pub(crate) fn home(&self) -> &Home {
        &self.pass.home.0
    }

    #[inline]
    pub(crate) fn is_cut(&self) -> bool {
        self.pass.shutdown.has_reached(Phase::Cut)
    }

    #[cold]
    fn leave_limits(&self) {
        self.plan().admission.iter().for_each(|admission| admission.leave());
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if self.has_places {
            self.leave_limits();
        }
    }
}
