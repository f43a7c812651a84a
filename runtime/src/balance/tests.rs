//! Subchannel states and picks, with no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use tokio::time::Instant;
use tonic::Code;

use super::endpoint_stats::{EndpointStats, PickGuard};
use super::health::{Health, Verdict};
use super::offline::{AlwaysConnected, OfflinePicks, routes};
use super::pick::PickInfo;
use super::redial::RedialPolicy;
use super::routes::{Routes, Subchannel};
use super::subchannel_states::{Action, Capacity, EndpointId, Lookup, SubchannelStates};
use crate::policy::{
    Balancer, CircuitBreaker, Endpoint, EndpointState, HealthCheck, PickOptions, Policy, Routing,
};

const MAX_CONNECTIONS: u32 = 3;
const SECOND: Duration = Duration::from_secs(1);

fn listed(address: &str) -> Arc<Endpoint> {
    Arc::new(address.into())
}

/// The pick of a call that `accepts` some endpoints, all of which have capacity.
fn pick<'a>(
    routes: &'a Routes<AlwaysConnected>,
    info: &PickInfo<'_>,
    accepts: impl Fn(&EndpointStats) -> bool,
    now: impl Fn() -> Instant,
) -> (&'a EndpointStats, PickGuard) {
    let picked = routes.pick(info, |it| accepts(it.stats()), |_| true, now);
    picked.unwrap().map(|(endpoint, guard)| (endpoint.stats(), guard)).unwrap()
}

/// What the channel task would know, kept apart from the state machine's own counts.
struct World {
    states: SubchannelStates,
    now: Instant,
    connections: BTreeMap<EndpointId, u32>,
    dialling: BTreeSet<EndpointId>,
}

impl World {
    fn new(redial_policy: RedialPolicy) -> Self {
        let mut states = SubchannelStates::new(redial_policy, MAX_CONNECTIONS);
        states.looked_up(Lookup { is_complete: true, failure: None });
        let (connections, dialling) = Default::default();
        Self { states, now: Instant::now(), connections, dialling }
    }

    fn take_actions(&mut self) {
        while let Some(action) = self.states.next_action() {
            if let Action::Dial(id) = action {
                assert!(self.dialling.insert(id), "two dials at once");
                assert!(self.connections[&id] < MAX_CONNECTIONS, "a connection too many");
            }
        }
    }

    fn step(&mut self, random: &mut fastrand::Rng) {
        let (states, now) = (&mut self.states, self.now);
        let known = random.choice(self.connections.iter().map(|(id, count)| (*id, *count)));
        match (random.u32(..12), known) {
            (_, None) | (0, _) => _ = self.connections.insert(states.add(listed("a:1"), now).0, 0),
            (1, Some((id, _))) => {
                states.remove(id, now);
                self.connections.remove(&id);
                self.dialling.remove(&id);
            }
            (2 | 3, Some((id, count))) if self.dialling.remove(&id) => {
                states.connected(id, now);
                self.connections.insert(id, count + 1);
            }
            (4 | 5, Some((id, _))) if self.dialling.remove(&id) => {
                states.dial_failed(id, "no", now)
            }
            (6 | 7, Some((id, count @ 1..))) => {
                states.lost(id, random.bool(), now);
                self.connections.insert(id, count - 1);
            }
            (8, Some((id, 1..))) => states.set_capacity(
                id,
                [Capacity::Free, Capacity::Full, Capacity::Stalled][random.usize(..3)],
            ),
            (9, Some((id, 1..))) => states.set_health(
                id,
                "",
                random.choice([Health::NotServing, Health::NoVerdict(String::new())]).unwrap(),
            ),
            (10, _) => states.watch(["", "other"].into_iter().filter(|_| random.bool())),
            (11, _) => _ = states.demand(now),
            _ => {
                self.now += Duration::from_millis(1 << random.u32(..16));
                states.advance(self.now);
                assert!(states.next_timer().is_none_or(|at| at > self.now));
            }
        }
        self.take_actions();
    }
}

#[test]
fn after_any_events_the_books_agree_and_a_call_neither_fails_early_nor_waits_for_ever() {
    for seed in 0..300 {
        fastrand::seed(seed);
        let (mut random, mut world) =
            (fastrand::Rng::with_seed(seed), World::new(RedialPolicy::default()));
        for _ in 0..random.u32(1..200) {
            world.step(&mut random);
        }
        let reported = world
            .states
            .report(&PickOptions::NONE)
            .into_iter()
            .map(|endpoint| endpoint.connections);
        assert!(reported.eq(world.connections.values().copied()), "seed {seed}");

        // A second after its last dial, a call has every endpoint with no connection dialled.
        world.now += SECOND;
        let arrival = world.states.demand(world.now);
        world.take_actions();
        for (id, count) in &world.connections {
            assert!(*count > 0 || world.dialling.contains(id), "seed {seed}");
        }

        // When those dials fail, and the ones that replace any stale ones, so does the call.
        for _ in 0..2 {
            for id in std::mem::take(&mut world.dialling) {
                world.states.dial_failed(id, "no", world.now);
            }
            world.states.demand(world.now);
            world.take_actions();
        }
        let is_connected = world.connections.values().any(|count| *count > 0);
        assert_eq!(
            world.states.fail_fast_reason(arrival, &PickOptions::NONE).is_none(),
            is_connected,
            "seed {seed}"
        );
    }
}

#[test]
fn a_dial_that_began_before_an_outage_fails_no_call() {
    let World { mut states, now, .. } = World::new(RedialPolicy::fixed(SECOND, SECOND));
    let [last, late] = ["last:1", "late:1"].map(|address| states.add(listed(address), now).0);
    states.connected(last, now);
    states.lost(last, true, now);
    let arrival = states.demand(now);
    states.dial_failed(last, "refused", now);
    states.dial_failed(late, "refused", now);
    states.demand(now);
    assert_eq!(states.fail_fast_reason(arrival, &PickOptions::NONE), None);

    states.dial_failed(late, "refused", now);
    let reasons = "cannot connect to last:1: refused; cannot connect to late:1: refused";
    assert_eq!(states.fail_fast_reason(arrival, &PickOptions::NONE).unwrap(), reasons);
}

#[test]
fn news_from_a_watch_that_has_been_replaced_is_ignored() {
    let World { mut states, now, .. } = World::new(RedialPolicy::default());
    let (id, _) = states.add(listed("a:1"), now);
    states.connected(id, now);
    states.watch(["new"]);
    let stable = PickOptions { health_check: Some(HealthCheck::of("new")), ..PickOptions::NONE };
    states.set_health(id, "old", Health::Serving);
    assert_eq!(states.report(&stable)[0].state, EndpointState::Connecting);
    states.set_health(id, "new", Health::Serving);
    assert_eq!(states.report(&stable)[0].state, EndpointState::Ready);
}

#[test]
fn up_to_sixty_four_endpoints_have_a_bit_each_however_many_have_come_and_gone() {
    let World { mut states, now, .. } = World::new(RedialPolicy::default());
    let mut subchannels: Vec<_> = (0..64).map(|_| states.add(listed(""), now)).collect();
    for turn in 0..100 {
        states.remove(subchannels.swap_remove(turn * 7 % 64).0, now);
        subchannels.push(states.add(listed(""), now));
        assert_eq!(subchannels.iter().fold(0, |bits, (_, it)| bits | it.bit), u64::MAX);
    }
}

#[test]
fn of_the_threads_that_find_a_trial_due_exactly_one_gets_it() {
    const THREADS: usize = 3;
    let start = Instant::now();
    let breaker = Some(CircuitBreaker { failures: 1, cool_down: SECOND });
    let pick_info = PickInfo { balancer: Balancer::PickFirst, breaker, ..PickInfo::default() };
    let endpoints = routes(["a", "b"], Routing::NONE, start);
    let (broken, guard) = pick(&endpoints, &pick_info, |_| true, || start);
    guard.record_result(broken, Code::Internal, || start);

    // A pick reads the time to see that the trial is due, and again to take it. All wait there.
    let barrier = Barrier::new(THREADS);
    let pick = || {
        let reads = std::cell::Cell::new(0);
        let now = || {
            if reads.replace(reads.get() + 1) == 1 {
                barrier.wait();
            }
            start + SECOND
        };
        pick(&endpoints, &pick_info, |_| true, now).0.bit
    };
    let mut picked = std::thread::scope(|scope| {
        [(); THREADS].map(|()| scope.spawn(pick)).map(|thread| thread.join().unwrap())
    });
    picked.sort_unstable();
    assert_eq!(picked, [1, 2, 2]);
}

#[test]
fn load_returns_to_zero_however_calls_end_and_whatever_was_forgotten() {
    for seed in 0..50 {
        fastrand::seed(seed);
        let (now, mut open) = (Instant::now(), Vec::new());
        let routes = routes(["a", "b", "c"], Routing::NONE, now);
        let endpoints = [0, 1, 2].map(|index| routes.subchannels[index].stats());
        let pick = |bits: u64| pick(&routes, &PickInfo::default(), |it| it.bit & bits != 0, || now);
        open.extend((0..100).map(|_| pick(1)));
        // Each probe that stays open doubles the wait for the next.
        for _ in 0..1_000 {
            let (endpoint, mut guard) = pick(!0);
            guard.sent(endpoint, || now);
            match fastrand::u32(..10) {
                0 => open.push((endpoint, guard)),
                1 => guard.release(endpoint, || false),
                _ => {
                    guard.record_result(endpoint, Code::Ok, || now);
                    guard.release(endpoint, || false);
                }
            }
        }
        assert!(endpoints[0].load.calls() < 100, "seed {seed}: nothing was forgotten");
        // The end of a forgotten call takes nothing from the count of a later one.
        let later = pick(1);
        open.iter().for_each(|(endpoint, guard)| guard.release(endpoint, || false));
        assert_eq!(endpoints.map(|it| it.load.calls()), [1, 0, 0], "seed {seed}");
        later.1.release(later.0, || false);
        assert_eq!(endpoints[0].load.calls(), 0);
    }
}

#[test]
fn each_of_two_checks_has_its_own_verdict_and_the_winner_keeps_it() {
    for (winner, verdict) in [("old", Verdict::Serving), ("new", Verdict::Unusable)] {
        let World { mut states, now, .. } = World::new(RedialPolicy::default());
        let (id, stats) = states.add(listed("a:1"), now);
        let verdict_of = |service| stats.verdict(Some(HealthCheck::of(service)));
        states.connected(id, now);
        states.watch(["old"]);
        states.set_health(id, "old", Health::Serving);
        states.watch(["old", "new"]);
        states.set_health(id, "new", Health::NotServing);
        assert_eq!(["old", "new"].map(verdict_of), [Verdict::Serving, Verdict::Unusable]);

        states.watch([winner]);
        assert_eq!(verdict_of(winner), verdict);
        assert!(!states.is_partly_connected(), "it has yet to answer its check");
    }
}

#[test]
fn a_pick_among_thousands_visits_as_few_endpoints_as_one_among_ten() {
    let visits = |count: u32| {
        let (now, visits) = (Instant::now(), std::cell::Cell::new(0));
        let routes =
            routes((0..count).map(|it| Endpoint::new(it).weight(1 + it % 3)), Routing::NONE, now);
        for _ in 0..1_000 {
            let count = |_: &EndpointStats| visits.replace(visits.get() + 1) < u32::MAX;
            let (endpoint, guard) = pick(&routes, &PickInfo::default(), count, || now);
            guard.release(endpoint, || false);
        }
        visits.get()
    };
    assert!(visits(2_000) < visits(10) + 100);
}

#[test]
fn if_every_weight_is_zero_none_is() {
    let policy = Policy { balancer: Some(Balancer::RoundRobin), ..Policy::default() };
    let picks = OfflinePicks::new(["a", "b"].map(|it| Endpoint::new(it).weight(0)), &policy);
    assert_eq!([(); 3].map(|()| picks.call(&Default::default())), ["a", "b", "a"]);
}

#[test]
fn older_routings_never_displace_the_table_that_new_calls_use() {
    let mut routes = routes(["a:1", "b:1"], Routing::NONE, Instant::now());
    for weight in (0..20_u8).map(f64::from) {
        let mut policy = Policy::default();
        policy.endpoint("a:1").weight = Some(weight);
        let older = policy.routing().unwrap();
        routes = routes.with_tables([Routing::NONE, &*older].into_iter()).unwrap();
        assert!(routes.has_table(&older) && routes.has_table(Routing::NONE));
    }
}
