//! What happened, for the invariants to judge. Times count from the start of the seed.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::Instant;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use crate::run::Report;
use crate::script::Script;

/// The metadata that gives a call's place in the ledger.
pub const CALL_ID: &str = "call-id";

/// The number of the client that `visitors` adds to the fleet's own.
pub const VISITOR: usize = 9;

pub fn call_id(metadata: &MetadataMap) -> usize {
    metadata.get(CALL_ID).unwrap().to_str().unwrap().parse().unwrap()
}

pub struct Call {
    pub client: usize,
    pub script: Script,
    pub started: Duration,
    pub deadline: Duration,
    /// The channel's generation as it started, and what that allows.
    pub generation: u64,
    /// The generation that it may have drawn instead. It is then allowed what either allows.
    pub candidate: Option<u64>,
    pub max_attempts: usize,
    pub checks_health: bool,
    /// Its policy gives some endpoint a weight of its own.
    pub overrides_weights: bool,
    pub ended: Option<(Duration, Ending)>,
    pub runs: Vec<Run>,
}

impl Call {
    /// A call that starts now, under the empty policy.
    pub fn new(client: usize, script: Script, now: Duration) -> Self {
        Self {
            client,
            script,
            started: now,
            deadline: now + script.timeout,
            generation: 0,
            candidate: None,
            max_attempts: 1,
            checks_health: false,
            overrides_weights: false,
            ended: None,
            runs: Vec::new(),
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} by client {}, due by {:?}",
            self.script.method, self.client, self.deadline
        )?;
        for Run { server, started, ended } in &self.runs {
            write!(f, ", ran on server {server} from {started:?} to {ended:?}")?;
        }
        match &self.ended {
            Some((at, Ending::Failed(code, why))) => write!(f, ", {code:?} at {at:?} ({why})")?,
            Some((at, ending)) => write!(f, ", {ending:?} at {at:?}")?,
            None => {}
        }
        write!(f, ". Generation {}, {:?}", self.generation, self.script)
    }
}

#[derive(Debug)]
pub enum Ending {
    Succeeded,
    Failed(Code, String),
    Dropped,
    /// It was still waiting after its deadline.
    Overdue,
}

impl From<Result<(), Status>> for Ending {
    fn from(result: Result<(), Status>) -> Self {
        result.map_or_else(|it| Self::Failed(it.code(), it.message().into()), |()| Self::Succeeded)
    }
}

/// One time that a handler ran for a call.
pub struct Run {
    pub server: usize,
    pub started: Duration,
    pub ended: Option<Duration>,
}

/// A time in which a fault may fail or delay calls.
pub struct Excuse {
    /// `None` is every client.
    pub client: Option<usize>,
    pub during: RangeInclusive<Duration>,
    /// What they may fail with, besides UNAVAILABLE and DEADLINE_EXCEEDED.
    pub also: Option<Code>,
}

#[derive(Default)]
pub struct Entries {
    pub calls: Vec<Call>,
    pub excuses: Vec<Excuse>,
    /// Servers, and when they were known to report NOT_SERVING.
    pub unwell: Vec<(usize, RangeInclusive<Duration>)>,
    /// Servers, and when discovery was known to give them no weight.
    pub drained: Vec<(usize, RangeInclusive<Duration>)>,
    /// A client, and when its unread uploads may have taken a server past `max_unread_bytes`.
    pub short_of_memory: Option<(usize, RangeInclusive<Duration>)>,
    pub undecided_rollouts: usize,
    story: Vec<(Duration, String)>,
    violations: Vec<(Duration, String)>,
    counts: BTreeMap<&'static str, usize>,
}

impl Entries {
    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub fn violation(&mut self, at: Duration, what: String) {
        self.violations.push((at, what));
    }
}

#[derive(Clone)]
pub struct Ledger {
    start: Instant,
    entries: Arc<Mutex<Entries>>,
}

impl Ledger {
    pub fn new() -> Self {
        Self { start: Instant::now(), entries: Arc::default() }
    }

    pub fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap()
    }

    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.entries) > 1
    }

    /// Adds an event to the story, and to the count of its kind.
    pub fn tell(&self, kind: &'static str, details: impl fmt::Display) {
        let mut entries = self.entries();
        entries.count(kind);
        entries.story.push((self.now(), format!("{kind}: {details}")));
    }

    /// Excuses the calls that are open at any time from `since` until `more` from now.
    pub fn excuse(&self, client: Option<usize>, since: Duration, more: Duration) {
        self.entries().excuses.push(Excuse {
            client,
            during: since..=self.now() + more,
            also: None,
        });
    }

    pub fn require(&self, holds: bool, otherwise: impl FnOnce() -> String) -> bool {
        if !holds {
            let what = otherwise();
            self.entries().violation(self.now(), what);
        }
        holds
    }

    /// A call is open until its caller and handlers have ended, and the news has crossed the link.
    pub fn bytes_of_open_calls(&self) -> usize {
        let lately = self.now().saturating_sub(Duration::from_millis(50));
        let is_open = |call: &&Call| {
            call.ended.as_ref().is_none_or(|(at, _)| *at > lately)
                || call.runs.iter().any(|run| run.ended.is_none())
        };
        self.entries().calls.iter().filter(is_open).map(|call| call.script.memory()).sum()
    }

    /// What the ledger's own table of calls takes.
    pub fn own_bytes(&self) -> usize {
        self.entries().calls.capacity() * size_of::<Call>()
    }

    pub fn report(&self, traffic_digest: u64) -> Report {
        let entries = self.entries();
        let calls = entries.calls.iter().enumerate();
        let calls = calls.map(|(id, call)| (call.started, format!("call {id}: {call}")));
        let flagged =
            entries.violations.iter().map(|(at, what)| (*at, format!("VIOLATION: {what}")));
        Report {
            story: in_order(entries.story.iter().cloned().chain(calls).chain(flagged)),
            violations: in_order(entries.violations.iter().cloned()),
            counts: entries.counts.clone(),
            traffic_digest,
        }
    }
}

fn in_order(lines: impl Iterator<Item = (Duration, String)>) -> Vec<String> {
    let mut lines: Vec<_> = lines.collect();
    lines.sort_by_key(|(at, _)| *at);
    lines.into_iter().map(|(at, line)| format!("{:.3} s, {line}", at.as_secs_f64())).collect()
}
