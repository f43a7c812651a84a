//! The choice of an endpoint for one attempt: which ones are offered, and in what order.

use std::cell::{Cell, LazyCell};

use tonic::Status;

use super::endpoint_stats::{PickGuard, PickKind};
use super::health::Verdict;
use super::offer::Usable;
use super::routes::{Routes, Subchannel};
use super::table::{Group, Table, sample};
use crate::contain::contain;
use crate::policy::{
    Balancer, Choice, CircuitBreaker, HealthCheck, Offer, Pick, Picker, RequestHead, Routing,
};
use crate::rt::Instant;

/// What one attempt asks of a pick.
#[derive(Clone, Copy)]
pub(crate) struct PickInfo<'a> {
    pub(crate) balancer: Balancer,
    /// It is asked in place of the balancer.
    pub(crate) picker: Option<(&'a dyn Picker, RequestHead<'a>)>,
    pub(crate) routing: &'a Routing,
    pub(crate) breaker: Option<CircuitBreaker>,
    pub(crate) health_check: Option<HealthCheck>,
    /// The bits of the endpoints that the call has tried.
    pub(crate) tried: u64,
}

impl Default for PickInfo<'_> {
    fn default() -> Self {
        let (balancer, picker, breaker, health_check, tried) = Default::default();
        Self { balancer, picker, routing: Routing::NONE, breaker, health_check, tried }
    }
}

/// `None` if the call must wait. Only a picker can make it an error.
pub(crate) type Picked<T> = Result<Option<T>, Status>;

impl<S: Subchannel> Routes<S> {
    /// Picks among the endpoints that `accepts` and their health allow. It passes over open
    /// breakers unless all are open, and over tried endpoints unless no other has capacity. `now`
    /// is called only while some endpoint is failing or silent.
    ///
    /// There must be a table for the call's routing.
    #[inline]
    pub(crate) fn pick(
        &self,
        info: &PickInfo<'_>,
        accepts: impl Fn(&S) -> bool,
        has_capacity: impl Fn(&S) -> bool,
        now: impl Fn() -> Instant,
    ) -> Picked<(&S, PickGuard)> {
        let picked = match &*self.subchannels {
            [only]
                if info.breaker.is_none()
                    && info.picker.is_none()
                    && !only.stats().load.is_suspect() =>
            {
                let is_healthy = only.stats().verdict(info.health_check) != Verdict::Unusable;
                (is_healthy && accepts(only) && has_capacity(only))
                    .then_some((only, PickKind::OnlyChoice))
            }
            _ => self.search(info, accepts, has_capacity, now)?,
        };
        let limit = info.breaker.map(|breaker| breaker.failures);
        Ok(picked.map(|(picked, kind)| (picked, PickGuard::new(picked.stats(), kind, limit))))
    }

    #[inline(never)]
    fn search(
        &self,
        info: &PickInfo<'_>,
        accepts: impl Fn(&S) -> bool,
        has_capacity: impl Fn(&S) -> bool,
        now: impl Fn() -> Instant,
    ) -> Picked<(&S, PickKind)> {
        let table = self.table(info.routing).expect("the caller has added the table");
        let verdict = |it: &S| it.stats().verdict(info.health_check);
        let none_serves = LazyCell::new(|| {
            !table.all.members.iter().any(|it| verdict(&self.subchannels[*it]) == Verdict::Serving)
        });
        let is_healthy = |it: &S| match verdict(it) {
            Verdict::Serving => true,
            Verdict::Fallback => *none_serves,
            Verdict::Unusable => false,
        };
        let keeps_preference = self.are_enough_well(table, |it| {
            is_healthy(it) && {
                let is_open = info.breaker.is_some() && it.stats().breaker.is_open();
                !is_open && it.stats().is_well(&now)
            }
        });
        let was_declined = Cell::new(false);
        let search =
            Search { routes: self, table, info, keeps_preference, has_capacity, now, was_declined };
        match (search.past_breakers(|it| is_healthy(it) && accepts(it))?, info.picker) {
            (None, Some((picker, _))) if search.was_declined.get() => {
                Err(Status::unavailable(format!("the picker {} chose no endpoint", picker.name())))
            }
            (picked, _) => Ok(picked),
        }
    }

    /// Whether some endpoints are preferred, and at least half of them are connected and well.
    fn are_enough_well(&self, table: &Table, is_well: impl Fn(&S) -> bool) -> bool {
        let judged = sample(&table.wanted);
        let needed = judged.len().div_ceil(2);
        let well =
            judged.map(|it| &self.subchannels[it]).filter(|it| it.is_connected() && is_well(it));
        needed > 0 && well.take(needed).count() == needed
    }
}

/// One pick's way through ever wider sets of endpoints.
struct Search<'r, 'a, S, C, N> {
    routes: &'r Routes<S>,
    table: &'r Table,
    info: &'a PickInfo<'a>,
    keeps_preference: bool,
    has_capacity: C,
    now: N,
    /// The call's picker was offered endpoints, and took none.
    was_declined: Cell<bool>,
}

impl<'r, S: Subchannel, C: Fn(&S) -> bool, N: Fn() -> Instant> Search<'r, '_, S, C, N> {
    fn past_breakers(&self, is_usable: impl Fn(&S) -> bool) -> Picked<(&'r S, PickKind)> {
        let (subchannels, now) = (&self.routes.subchannels, &self.now);
        if let Some(CircuitBreaker { cool_down, .. }) = self.info.breaker {
            let is_open = |it: &S| it.stats().breaker.is_open();
            let is_allowed = |it: &S| {
                is_usable(it) && (!is_open(it) || it.stats().breaker.is_due(cool_down, now()))
            };
            while let Some((picked, kind)) = self.narrowest_first(is_allowed, true)? {
                if !is_open(picked) {
                    return Ok(Some((picked, kind)));
                }
                if picked.stats().breaker.take_trial(cool_down, now()) {
                    return Ok(Some((picked, PickKind::BreakerTrial)));
                }
            }
            if self.table.all.members.iter().any(|it| is_allowed(&subchannels[*it])) {
                return Ok(None);
            }
        }
        self.narrowest_first(is_usable, false)
    }

    /// Untried endpoints come before tried ones, and within each the preferred come first.
    fn narrowest_first(
        &self,
        is_allowed: impl Fn(&S) -> bool,
        allows_trials: bool,
    ) -> Picked<(&'r S, PickKind)> {
        let (subchannels, tried) = (&self.routes.subchannels, self.info.tried);
        let groups = [&self.table.preferred, &self.table.all];
        for avoided in &[tried, 0][usize::from(tried == 0)..] {
            let fits = |index: usize| {
                let it = &subchannels[index];
                (self.has_capacity)(it) && it.stats().bit & avoided == 0 && is_allowed(it)
            };
            for group in &groups[usize::from(!self.keeps_preference)..] {
                if let Some(Choice { index, is_probe }) = self.choose(group, fits, allows_trials)? {
                    if self.keeps_preference && self.table.preferred.has(index) {
                        subchannels[index].stats().preferred_silence.won(&self.now);
                    }
                    let kind = if is_probe { PickKind::Probe } else { PickKind::Balanced };
                    return Ok(Some((&subchannels[index], kind)));
                }
            }
        }
        Ok(None)
    }

    fn choose(
        &self,
        group: &Group,
        fits: impl Fn(usize) -> bool,
        allows_trials: bool,
    ) -> Picked<Choice> {
        let Self { routes, table, info: &PickInfo { balancer, picker, .. }, ref now, .. } = *self;
        let Some((picker, request)) = picker else {
            return Ok(Usable { routes, table, group, fits, allows_trials, now }.balance(balancer));
        };
        // This one stays on offer even if it fills up meanwhile, so no picker finds the offer empty.
        let Some(certain) = group.draw(&fits) else { return Ok(None) };
        let fits = |index| index == certain || fits(index);
        let offer = &Usable { routes, table, group, fits, allows_trials, now };
        let pick = Pick { request, balancer, offer };
        let choice = contain(picker.name(), || picker.pick(&pick).map(|it| it.choice))?;
        self.was_declined.set(choice.is_none());
        Ok(choice)
    }
}
