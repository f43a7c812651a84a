//! The roster and picks, with no I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use tokio::time::Instant;
use tonic::Code;

use super::health::Health;
use super::pick::{Candidate, Picker, Wish};
use super::redial::Pace;
use super::roster::{Action, EndpointId, Lookup, Room, Roster};
use super::standing::Standing;
use crate::policy::{Balancer, CircuitBreaker, EndpointState};

const MAX_CONNECTIONS: u32 = 3;
const SECOND: Duration = Duration::from_secs(1);

impl Candidate for Standing {
    fn standing(&self) -> &Standing {
        self
    }

    fn has_room(&self) -> bool {
        true
    }
}

/// What the roster's owner would know, kept apart from the roster's own books.
struct World {
    roster: Roster,
    now: Instant,
    connections: BTreeMap<EndpointId, u32>,
    dialling: BTreeSet<EndpointId>,
}

impl World {
    fn new(pace: Pace) -> Self {
        let mut roster = Roster::new(pace, MAX_CONNECTIONS);
        roster.looked_up(Lookup { is_complete: true, failure: None });
        let (connections, dialling) = Default::default();
        Self { roster, now: Instant::now(), connections, dialling }
    }

    fn take_actions(&mut self) {
        while let Some(action) = self.roster.next_action() {
            if let Action::Dial(id) = action {
                assert!(self.dialling.insert(id), "two dials at once");
                assert!(self.connections[&id] < MAX_CONNECTIONS, "a connection too many");
            }
        }
    }

    fn step(&mut self, random: &mut fastrand::Rng) {
        let (roster, now) = (&mut self.roster, self.now);
        let known = random.choice(self.connections.iter().map(|(id, count)| (*id, *count)));
        match (random.u32(..12), known) {
            (_, None) | (0, _) => _ = self.connections.insert(roster.add("a:1".into(), now).0, 0),
            (1, Some((id, _))) => {
                roster.remove(id, now);
                self.connections.remove(&id);
                self.dialling.remove(&id);
            }
            (2 | 3, Some((id, count))) if self.dialling.remove(&id) => {
                roster.connected(id, now);
                self.connections.insert(id, count + 1);
            }
            (4 | 5, Some((id, _))) if self.dialling.remove(&id) => {
                roster.dial_failed(id, "no", now)
            }
            (6 | 7, Some((id, count @ 1..))) => {
                roster.lost(id, random.bool(), now);
                self.connections.insert(id, count - 1);
            }
            (8, Some((id, 1..))) => {
                roster.set_room(id, [Room::Free, Room::Full, Room::Jammed][random.usize(..3)])
            }
            (9, Some((id, 1..))) => roster.set_health(id, "", Health::Unwell(String::new())),
            (10, _) => roster.set_health_check(random.bool().then(|| Arc::from(""))),
            (11, _) => _ = roster.demand(now),
            _ => {
                self.now += Duration::from_millis(1 << random.u32(..16));
                roster.advance(self.now);
                assert!(roster.next_timer().is_none_or(|at| at > self.now));
            }
        }
        self.take_actions();
    }
}

#[test]
fn after_any_events_the_books_agree_and_a_call_neither_fails_early_nor_waits_for_ever() {
    for seed in 0..300 {
        fastrand::seed(seed);
        let (mut random, mut world) = (fastrand::Rng::with_seed(seed), World::new(Pace::default()));
        for _ in 0..random.u32(1..200) {
            world.step(&mut random);
        }
        let reported = world.roster.report().into_iter().map(|endpoint| endpoint.connections);
        assert!(reported.eq(world.connections.values().copied()), "seed {seed}");

        // A second after its last dial, a call has every endpoint with no connection dialled.
        world.now += SECOND;
        let arrival = world.roster.demand(world.now);
        world.take_actions();
        for (id, count) in &world.connections {
            assert!(*count > 0 || world.dialling.contains(id), "seed {seed}");
        }

        // When those dials fail, and the ones that replace any stale ones, so does the call.
        for _ in 0..2 {
            for id in std::mem::take(&mut world.dialling) {
                world.roster.dial_failed(id, "no", world.now);
            }
            world.roster.demand(world.now);
            world.take_actions();
        }
        let is_connected = world.connections.values().any(|count| *count > 0);
        assert_eq!(world.roster.hopeless(arrival, false).is_none(), is_connected, "seed {seed}");
    }
}

#[test]
fn a_dial_that_began_before_an_outage_fails_no_call() {
    let World { mut roster, now, .. } = World::new(Pace::fixed(SECOND, SECOND));
    let [last, late] = ["last:1", "late:1"].map(|address| roster.add(address.into(), now).0);
    roster.connected(last, now);
    roster.lost(last, true, now);
    let arrival = roster.demand(now);
    roster.dial_failed(last, "refused", now);
    roster.dial_failed(late, "refused", now);
    roster.demand(now);
    assert_eq!(roster.hopeless(arrival, false), None);

    roster.dial_failed(late, "refused", now);
    let reasons = "cannot connect to last:1: refused; cannot connect to late:1: refused";
    assert_eq!(roster.hopeless(arrival, false).unwrap(), reasons);
}

#[test]
fn news_from_a_watch_that_has_been_replaced_is_ignored() {
    let World { mut roster, now, .. } = World::new(Pace::default());
    let (id, _) = roster.add("a:1".into(), now);
    roster.connected(id, now);
    roster.set_health_check(Some("new".into()));
    roster.set_health(id, "old", Health::Serving);
    assert_eq!(roster.report()[0].state, EndpointState::Connecting);
    roster.set_health(id, "new", Health::Serving);
    assert_eq!(roster.report()[0].state, EndpointState::Ready);
}

#[test]
fn up_to_sixty_four_endpoints_have_a_bit_each_however_many_have_come_and_gone() {
    let World { mut roster, now, .. } = World::new(Pace::default());
    let mut members: Vec<_> = (0..64).map(|_| roster.add(String::new(), now)).collect();
    for turn in 0..100 {
        roster.remove(members.swap_remove(turn * 7 % 64).0, now);
        members.push(roster.add(String::new(), now));
        assert_eq!(members.iter().fold(0, |bits, (_, it)| bits | it.bit), u64::MAX);
    }
}

#[test]
fn of_the_threads_that_find_a_trial_due_exactly_one_gets_it() {
    const THREADS: usize = 3;
    let (picker, start) = (Picker::default(), Instant::now());
    let breaker = Some(CircuitBreaker { failures: 1, cool_down: SECOND });
    let wish = Wish { balancer: Balancer::PickFirst, breaker, ..Wish::default() };
    let endpoints = [Standing::new(1, start), Standing::new(2, start)];
    let (broken, claim) = picker.pick(&endpoints, &wish, |_| true, || start).unwrap();
    claim.judge(broken, Code::Internal, || start);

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
        picker.pick(&endpoints, &wish, |_| true, now).unwrap().0.bit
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
        let (picker, now, mut open) = (Picker::default(), Instant::now(), Vec::new());
        let endpoints = [1, 2, 4].map(|bit| Standing::new(bit, now));
        let pick = |all| picker.pick(all, &Wish::default(), |_| true, || now).unwrap();
        open.extend((0..100).map(|_| pick(&endpoints[..1])));
        for _ in 0..300 {
            let (endpoint, mut claim) = pick(&endpoints);
            claim.sent();
            match fastrand::u32(..10) {
                0 => open.push((endpoint, claim)),
                1 => claim.release(endpoint, || false),
                _ => {
                    claim.judge(endpoint, Code::Ok, || now);
                    claim.release(endpoint, || false);
                }
            }
        }
        assert!(endpoints[0].load.calls() < 100, "seed {seed}: nothing was forgotten");
        // The end of a forgotten call takes nothing from the count of a later one.
        let later = pick(&endpoints[..1]);
        open.iter().for_each(|(endpoint, claim)| claim.release(endpoint, || false));
        assert_eq!(endpoints.each_ref().map(|it| it.load.calls()), [1, 0, 0], "seed {seed}");
        later.1.release(later.0, || false);
        assert_eq!(endpoints[0].load.calls(), 0);
    }
}
