//! Shares among keys, under load.

use retune::{KeyedLimits, Limits, ServerLayer};

use crate::load::{Call, Outcomes, Pool, offer, poisson, under_layer};
use crate::{by_tenant, concurrency};

const CAPACITY: f64 = 100.0;
const RATE: Limits =
    Limits { concurrency: None, queue: 0, queue_timeout: None, rate: Some(CAPACITY), burst: None };
/// Stands for a new tenant with each call.
const ANYONE: u32 = u32::MAX;

/// Each tenant's calls a second, for ten seconds, of which the first two do not count.
async fn run(limits: Limits, keyed: KeyedLimits, demand: &[(u32, f64)]) -> Outcomes {
    let layer = ServerLayer::builder().limits(limits).keyed_limits(keyed).build().unwrap();
    let pool = Pool::new(if limits.rate.is_some() { 1000 } else { 5 });
    let outcomes = offer(under_layer(&layer, &pool), 10, 1, |_, random| {
        let mut calls = Vec::new();
        for (tenant, per_second) in demand {
            for _ in 0..poisson(*per_second, random) {
                let tenant = if *tenant == ANYONE { random.u32(100..) } else { *tenant };
                calls.push(Call { tenant, ..Call::new(50) });
            }
        }
        random.shuffle(&mut calls);
        calls
    });
    let outcomes = outcomes.await.during(2..10);
    assert!(layer.control().report().limits[0].keys <= 8192);
    outcomes
}

/// Nine quiet tenants want 45% of the capacity between them.
async fn beside_quiet_tenants(limits: Limits, flood: (u32, f64)) {
    let demand: Vec<_> = (1..=9).map(|tenant| (tenant, 5.0)).chain([flood]).collect();
    let outcomes = run(limits, by_tenant(), &demand).await;
    let quiet = outcomes.only(|it| (1..=9).contains(&it.call.tenant)).served_share();
    let all = outcomes.served_each_second(2..10);
    assert!(
        quiet >= 0.99 && all >= 0.9 * CAPACITY,
        "{limits:?}: {quiet} of the quiet, {all} in all"
    );
}

#[tokio::test(start_paused = true)]
async fn quiet_tenants_get_through_and_a_flood_gets_the_rest() {
    beside_quiet_tenants(Limits::AUTO, (0, 25.0 * CAPACITY)).await;
}

#[tokio::test(start_paused = true)]
async fn so_they_do_under_a_number_or_a_rate() {
    for limits in [concurrency(5, 10), concurrency(30, 0), RATE] {
        beside_quiet_tenants(limits, (0, 5.0 * CAPACITY)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_new_keys_takes_one_share() {
    for limits in [Limits::AUTO, RATE] {
        beside_quiet_tenants(limits, (ANYONE, 12.0 * CAPACITY)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn greedy_tenants_share_by_weight_and_not_by_how_much_they_ask() {
    for limits in [concurrency(4, 20), concurrency(1, 8), RATE] {
        let mut keyed = by_tenant();
        keyed.key_mut("1").weight = Some(3.0);
        let outcomes = run(limits, keyed, &[(1, 150.0), (2, 300.0)]).await;
        let [heavy, light] = [1, 2].map(|tenant| {
            outcomes.only(|it| it.call.tenant == tenant && it.code == tonic::Code::Ok).0.len()
                as f64
        });
        assert!((2.5..3.5).contains(&(heavy / light)), "{limits:?}: {heavy} to {light}");
    }
}
