//! The last act: an edit that is valid and wrong, and that takes itself back.

use std::sync::Arc;
use std::time::Duration;

use retune::{Channel, Rollout, Snapshot, Verdict};
use tokio::task::JoinSet;
use tokio::time::{Instant, interval, timeout};

use crate::call;
use crate::ledger::Ledger;
use crate::service::CAPACITY;

const PATIENCE: Duration = Duration::from_secs(6);

/// Returns whether the edit was rolled back.
pub async fn roll_out(channel: &Channel, ledger: &Arc<Ledger>) -> Result<bool, retune::Error> {
    println!("\nEDIT the client wrongly, under a guard: a timeout of 2 ms, where 2 s was meant");
    let (control, began) = (channel.control(), Instant::now());
    let mut policy = control.current().policy;
    policy.timeout = Some(Duration::from_millis(2));
    let rollout = Rollout { shares: vec![0.15, 0.5], ..Rollout::default() };
    let verdict = control.roll_out(policy.clone(), rollout)?;
    ledger.published_client(&Snapshot { generation: verdict.generation(), policy });

    let mut calls = JoinSet::new();
    let mut arrivals = interval(Duration::from_secs(1) / CAPACITY);
    let traffic = async {
        loop {
            arrivals.tick().await;
            calls.spawn(call(channel.clone(), Arc::clone(ledger)));
        }
    };
    let verdict = tokio::select! {
        verdict = timeout(PATIENCE, verdict) => verdict.ok(),
        () = traffic => None,
    };
    let took = began.elapsed();
    ledger.published_client(&control.current());
    let outcomes = calls.join_all().await;
    let Some(verdict @ Verdict::RolledBack(_)) = verdict else { return Ok(false) };
    let failed = outcomes.iter().filter(|succeeded| !**succeeded).count();
    println!("  {verdict}");
    println!(
        "  It cost {failed} of {} calls, in {took:.1?}, with nobody watching.",
        outcomes.len()
    );
    Ok(true)
}
