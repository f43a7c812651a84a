//! Nine quiet tenants beside a flood, on virtual time, under `auto` with a key.

use allocation_counter::measure;
use retune::{KeyedLimits, LimitKey, Limits, ServerLayer};

use crate::load::{Call, Pool, offer, poisson, under_layer};
use crate::simulated::on_virtual_time;

const CAPACITY: f64 = 240.0;
/// The manual's bound on the memory of one scope's keys.
const BOUND_MIB: f64 = 5.0;

pub fn run() -> Vec<String> {
    println!("\nnine quiet tenants want 45% of the capacity, and a flood wants 25 times it");
    println!("the flood's keys  quiet calls served  capacity served  MiB kept");
    let mut missed = Vec::new();
    for (seconds, has_new_keys) in [(20, false), (170, true)] {
        let keyed = KeyedLimits::new(LimitKey::Metadata("x-tenant".into()));
        let layer =
            ServerLayer::builder().limits(Limits::AUTO).keyed_limits(keyed).build().unwrap();
        let (mut flood_key, mut quiet, mut all) = (10, 0.0, 0.0);
        let heap = measure(|| {
            let load = offer(under_layer(&layer, &Pool::new(12)), seconds, 1, |_, random| {
                let flood = (0..poisson(25.0 * CAPACITY, random)).map(|_| {
                    flood_key += u32::from(has_new_keys);
                    flood_key
                });
                let mut tenants: Vec<_> = flood.collect();
                tenants.extend((0..poisson(0.45 * CAPACITY, random)).map(|_| random.u32(..9)));
                random.shuffle(&mut tenants);
                tenants.into_iter().map(|tenant| Call { tenant, ..Call::new(50) }).collect()
            });
            let outcomes = on_virtual_time(load).during(2..seconds);
            quiet = outcomes.only(|it| it.call.tenant < 9).served_share();
            all = outcomes.served_each_second(2..seconds) / CAPACITY;
        });
        let (keys, mib) = ((flood_key - 10).max(1), heap.bytes_current as f64 / f64::from(1 << 20));
        println!("{keys:>16}  {quiet:>18.4}  {all:>15.3}  {mib:>8.2}");
        let is_met = quiet >= 0.99 && all >= 0.9 && mib < BOUND_MIB;
        missed.extend((!is_met).then(|| format!("a flood with {keys} keys takes only its share")));
    }
    missed
}
