//! Tight limits that keep changing under load. No update may create quota.

use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join;
use retune::Limits;
use retune_tests::{millis, secs};
use tonic::Code;

use crate::fleet::Fleet;
use crate::ledger::Excuse;
use crate::traffic::{burst, pause};

const RATE: f64 = 8.0;
const BURST: u32 = 4;

/// The most time from a call's admission to the start of its handler.
const LAG: Duration = millis(100);

pub async fn run(fleet: &Fleet, rng: &mut Rng, servers: &[usize]) {
    let controls: Vec<_> = servers.iter().map(|&it| (it, fleet.control(it))).collect();
    let set = |limits| {
        for control in controls.iter().filter_map(|(_, control)| control.as_ref()) {
            let is_set = control.set_limits(limits).is_ok();
            fleet.ledger.require(is_set || control.is_stopped(), || format!("{limits:?} failed"));
        }
    };
    let (began, has_rate, mut history) = (fleet.ledger.now(), rng.bool(), Vec::new());
    let is_auto = rng.u8(..4) == 0;
    join(burst(fleet, rng.fork(), 40, secs(1)), async {
        for _ in 0..6 {
            let concurrency =
                Limits::AUTO.concurrency.filter(|_| is_auto).unwrap_or(rng.u32(1..=4));
            let limits = Limits {
                concurrency: Some(concurrency),
                queue: rng.choice([0, 2, 50]).unwrap(),
                queue_timeout: rng.bool().then_some(millis(150)),
                rate: has_rate.then_some(RATE),
                burst: has_rate.then_some(BURST),
            };
            fleet.ledger.tell("tight limits", format_args!("{servers:?}, {limits:?}"));
            set(limits);
            let since = fleet.ledger.now();
            pause(rng, 1..400).await;
            history.push((since..=fleet.ledger.now() + LAG, concurrency as usize));
        }
    })
    .await;
    set(Limits::default());
    let (during, also) = (began..=fleet.ledger.now(), Some(Code::ResourceExhausted));
    fleet.ledger.entries().excuses.push(Excuse { client: None, during, also });

    // A server that has been replaced meanwhile has a successor with no limits.
    for (server, _) in
        controls.iter().filter(|(_, it)| it.as_ref().is_some_and(|it| !it.is_stopped()))
    {
        let runs = runs_since(fleet, *server, began + LAG);
        for (index, (started, _)) in runs.iter().enumerate() {
            let others = runs[..index].iter().filter(|(_, ended)| ended > started).count();
            let in_force = history.iter().filter(|(during, _)| during.contains(started));
            let limit = in_force.map(|(_, limit)| *limit).max().unwrap_or(usize::MAX);
            let what =
                || format!("server {server} ran a call at {started:?} beside {others} others");
            fleet.ledger.require(others < limit, what);
        }
        let quota = f64::from(BURST) + RATE * (fleet.ledger.now() - began).as_secs_f64();
        let what = || format!("server {server} ran {} calls on {quota} tokens", runs.len());
        fleet.ledger.require(!has_rate || runs.len() as f64 <= quota, what);
    }
}

/// When each began and ended, earliest first.
fn runs_since(fleet: &Fleet, server: usize, since: Duration) -> Vec<(Duration, Duration)> {
    let entries = fleet.ledger.entries();
    let runs = entries.calls.iter().flat_map(|call| &call.runs);
    let runs = runs.filter(|run| run.server == server && run.started >= since);
    let mut runs: Vec<_> =
        runs.map(|run| (run.started, run.ended.unwrap_or(Duration::MAX))).collect();
    runs.sort();
    runs
}
