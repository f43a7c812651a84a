//! Picks alone, with no connections behind them.

use std::hint::black_box;

use retune::internals::OfflinePicks;
use retune::{Balancer, Endpoint, Policy};
use tonic::metadata::MetadataMap;

/// Each built-in way to pick. `weighted` and `prefer` are the default balancer with those set.
pub const KINDS: [&str; 7] = [
    "least-loaded",
    "weighted",
    "prefer",
    "round-robin",
    "weighted-round-robin",
    "pick-first",
    "hash",
];

/// A fleet in three zones, and requests with different keys.
pub struct Picks {
    picks: OfflinePicks,
    requests: Vec<MetadataMap>,
}

impl Picks {
    /// `kind` is one of [`KINDS`].
    pub fn new(kind: &str, endpoints: u32) -> Self {
        let mut policy = Policy::default();
        match kind {
            "least-loaded" | "weighted" => {}
            "prefer" => policy.prefer = [("zone".into(), "0".into())].into(),
            "round-robin" | "weighted-round-robin" => policy.balancer = Some(Balancer::RoundRobin),
            "pick-first" => policy.balancer = Some(Balancer::PickFirst),
            "hash" => policy.hash = Some("x-user".into()),
            _ => panic!("{kind} is not one of {KINDS:?}"),
        }
        let endpoints = (0..endpoints).map(|number| {
            let weight = if kind.starts_with("weighted") { 1 + number % 4 } else { 1 };
            let endpoint = Endpoint::new(format_args!("127.0.0.1:{}", 50_000 + number));
            endpoint.weight(weight).label("zone", (number % 3).to_string())
        });
        let request = |user: u32| {
            let mut metadata = MetadataMap::new();
            metadata.insert("x-user", user.into());
            metadata
        };
        Self {
            picks: OfflinePicks::new(endpoints, &policy),
            requests: (0..256).map(request).collect(),
        }
    }

    /// Picks `count` times, and records each call's success.
    #[inline(never)]
    pub fn run(&self, count: usize) {
        for metadata in self.requests.iter().cycle().take(count) {
            black_box(self.picks.call(metadata));
        }
    }
}
