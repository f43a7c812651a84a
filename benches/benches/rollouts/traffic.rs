//! One seeded rollout in virtual time, over the shipped counts and judge.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use retune::internals::SimulatedRollout;
use retune::{Rollout, Verdict};
use slab::Slab;
use tonic::Code;

const METHODS: u16 = 20;
/// This method has 2% of the traffic.
const RARE: u16 = METHODS;

/// What is wrong with the candidate.
#[derive(Clone, Copy, PartialEq)]
pub enum Edit {
    Harmless,
    FailsAll,
    FailsOneMethod,
    FailsTenPointsMore,
    TenTimesSlower,
    Hangs,
}

/// What both policies meet.
#[derive(Clone, Copy)]
pub struct World {
    pub calls_a_second: f64,
    /// The most that the rate of failures can be. A run draws its own.
    pub max_failures: f64,
    /// The rate comes and goes in bursts, and halfway there is an outage.
    pub is_stormy: bool,
}

pub struct Run {
    pub verdict: Option<Verdict>,
    pub seconds: f64,
    /// The calls that the edit broke or slowed, with those that were still open at the verdict.
    pub harmed: u64,
    /// Those of them that had ended by then.
    pub harmed_and_ended: u64,
    /// Those that it would have in a whole rollout's time, had every call got it.
    pub harmed_unguarded: f64,
}

pub fn run(seed: u64, world: World, edit: Edit) -> Run {
    // The draw of each call's arm uses this thread's generator.
    fastrand::seed(seed);
    let rollout = Rollout::default();
    let (judge, mut weather) = (SimulatedRollout::new(rollout, METHODS), Weather::new(world));
    let (mut open, mut endings) = (Slab::new(), BinaryHeap::new());
    let (mut next_call, mut harmed, mut harmed_and_ended) = (0.0, 0, 0);
    let looks = (1..).map(|look| SimulatedRollout::LOOK_INTERVAL * look);
    for now in looks.take_while(|now| now.as_secs() < 3600) {
        let seconds = now.as_secs_f64();
        while next_call <= seconds {
            let method = if fastrand::f64() < 0.02 { RARE } else { fastrand::u16(1..METHODS) };
            let (call, is_candidate) = judge.begin(method);
            let (mut fails, mut time) = weather.call(next_call, method);
            // A call of an edit that fails them all counts even if it would have failed anyway.
            let before = (fails && !(is_candidate && edit == Edit::FailsAll), time);
            match if is_candidate { edit } else { Edit::Harmless } {
                Edit::Harmless => {}
                Edit::FailsAll => fails = true,
                Edit::FailsOneMethod => fails |= method == RARE,
                Edit::FailsTenPointsMore => {
                    fails |= fastrand::f64() < 0.1 / (1.0 - weather.failures)
                }
                Edit::TenTimesSlower => time *= 10.0,
                Edit::Hangs => time = f64::INFINITY,
            }
            let is_harmed = (fails, time) != before;
            harmed += u64::from(is_harmed);
            let code = if fails { Code::Unavailable } else { Code::Ok };
            let key = open.insert((call, code, (time * 1e6) as u32, is_harmed));
            endings.push(Reverse((((next_call + time) * 1e6) as u64, key)));
            next_call += exponential(1.0 / world.calls_a_second);
        }
        while endings.peek().is_some_and(|Reverse((at, _))| u128::from(*at) <= now.as_micros()) {
            let (call, code, micros, is_harmed) = open.remove(endings.pop().unwrap().0.1);
            judge.end(call, code, micros);
            harmed_and_ended += u64::from(is_harmed);
        }
        if let verdict @ Some(_) = judge.look(now) {
            let harmed_unguarded = edit.reach() * world.calls_a_second * 120.0;
            return Run { verdict, seconds, harmed, harmed_and_ended, harmed_unguarded };
        }
    }
    Run { verdict: None, seconds: 3600.0, harmed, harmed_and_ended, harmed_unguarded: 0.0 }
}

impl Edit {
    /// The share of calls that it harms.
    fn reach(self) -> f64 {
        match self {
            Self::Harmless => 0.0,
            Self::FailsOneMethod => 0.02,
            Self::FailsTenPointsMore => 0.1,
            _ => 1.0,
        }
    }
}

/// The failures and delays that are no policy's fault.
struct Weather {
    world: World,
    failures: f64,
    changes_at: f64,
    /// In the outage, calls either fail at once or time out.
    outage_latency: f64,
    outage_starts: f64,
}

impl Weather {
    fn new(world: World) -> Self {
        // At the lowest rates, the steps wait for their calls.
        let first_step = (100.0 / (0.05 * world.calls_a_second)).max(60.0);
        Self {
            world,
            failures: fastrand::f64() * world.max_failures,
            changes_at: 0.0,
            outage_latency: if fastrand::bool() { 0.001 } else { 5.0 },
            outage_starts: (first_step + 60.0) / 2.0 - 5.0,
        }
    }

    /// Whether a call that begins `now` fails, and how many seconds it takes.
    fn call(&mut self, now: f64, method: u16) -> (bool, f64) {
        if self.world.is_stormy {
            if (self.outage_starts..self.outage_starts + 10.0).contains(&now) {
                return (true, self.outage_latency);
            }
            if now >= self.changes_at {
                let is_burst = f64::from(u8::from(fastrand::bool()));
                self.failures = is_burst * fastrand::f64() * self.world.max_failures;
                self.changes_at = now + exponential(3.0);
            }
        }
        // Methods take from 5 to 100 ms on average, and their p99 is about three times that.
        let mean = 0.005 * f64::from(method);
        (fastrand::f64() < self.failures, mean / 2.0 + exponential(mean / 2.0))
    }
}

fn exponential(mean: f64) -> f64 {
    -mean * (1.0 - fastrand::f64()).ln()
}
