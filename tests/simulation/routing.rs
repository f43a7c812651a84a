//! Any balancer, weights, labels and preference. None of them may cost a healthy call anything.

use std::sync::Arc;

use fastrand::Rng;
use retune::{Balancer, Candidate, Pick, Picker, Policy};
use retune_tests::GET;

use crate::fleet::{Fleet, ZONES};
use crate::ledger::CALL_ID;

const BALANCERS: [Balancer; 3] = [Balancer::LeastLoaded, Balancer::RoundRobin, Balancer::PickFirst];

struct Idlest;

impl Picker for Idlest {
    fn pick<'a>(&self, pick: &Pick<'a>) -> Option<Candidate<'a>> {
        pick.endpoints().min_by_key(Candidate::load)
    }
}

/// Only `operations` drains a server, since it alone knows that the others are up.
pub fn any_weight(rng: &mut Rng) -> f64 {
    rng.choice([0.01, 0.5, 1.0, 3.0, 100.0]).unwrap()
}

pub fn vary(policy: &mut Policy, fleet: &Fleet, rng: &mut Rng) {
    policy.balancer = rng.bool().then(|| rng.choice(BALANCERS).unwrap());
    match rng.u8(..8) {
        0 => policy.hash = Some(CALL_ID.into()),
        1 => policy.hash = Some("x-absent".into()),
        2 => policy.picker = Some(Arc::new(Idlest)),
        3 => policy.rule(GET).hash = Some(CALL_ID.into()),
        4 => policy.rule(GET).balancer = rng.choice(BALANCERS),
        _ => {}
    }
    let any_zone = |rng: &mut Rng| ("zone".to_owned(), rng.choice(ZONES).unwrap().to_owned());
    policy.prefer.extend((rng.u8(..3) == 0).then(|| any_zone(rng)));
    for _ in 0..rng.u8(..3) {
        let endpoint = policy.endpoint(&fleet.address(rng.usize(..fleet.hosts.len())));
        endpoint.weight = rng.bool().then(|| any_weight(rng));
        endpoint.labels.extend(rng.bool().then(|| any_zone(rng)));
    }
}
