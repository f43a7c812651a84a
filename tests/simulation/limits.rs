//! Keys that come and go with the policy updates. Their caps are too generous to refuse a call. At the
//! top, a key also moves the overload's tight limits behind the interceptors, where they must
//! hold all the same.

use fastrand::Rng;
use retune::{KeyedLimits, LimitKey, ServerPolicy};

pub fn vary(policy: &mut ServerPolicy, rng: &mut Rng) {
    policy.keyed_limits = any_keys(rng);
    for rule in policy.methods.values_mut() {
        rule.keyed_limits = any_keys(rng);
    }
}

fn any_keys(rng: &mut Rng) -> Option<KeyedLimits> {
    // Each call has a value of its own for the first, and none for the second.
    let [own, absent] =
        [crate::ledger::CALL_ID, "x-absent"].map(|it| LimitKey::Metadata(it.into()));
    let mut keyed = KeyedLimits::new(rng.choice([own, absent, LimitKey::PeerIp])?);
    keyed.per_key.concurrency = rng.bool().then_some(1000);
    keyed.per_key.rate = rng.bool().then_some(1e5);
    keyed.key_mut("").weight = Some(0.5);
    rng.bool().then_some(keyed)
}
