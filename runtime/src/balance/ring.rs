//! Consistent hashing: a ring with several probes for each key, after Appleton and O'Reilly's
//! "Multi-probe consistent hashing".
//!
//! Each endpoint has points on a ring, which depend on its address alone. A key has probes there,
//! and belongs to the endpoint whose point follows one of them most closely, with each distance
//! divided by that endpoint's weight. So no endpoint's claim to a key depends on any other.
//!
//! Processes of different releases must agree on every key. Nothing here may change a result.

/// With this many of each, endpoints' shares of the keys differ by about 2%.
const POINTS: u64 = 128;
const PROBES: u64 = 8;

/// 2<sup>64</sup> divided by the golden ratio. Its multiples are spread evenly.
pub(super) const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// Each point's place, and its endpoint's position in the target, in order of place.
pub(super) struct Ring(Vec<(u64, usize)>);

impl Ring {
    pub(super) fn new<'a>(addresses: impl Iterator<Item = &'a str>) -> Self {
        let points = addresses.enumerate().flat_map(|(index, address)| {
            places(address.as_bytes(), POINTS).map(move |place| (place, index))
        });
        let mut points: Vec<_> = points.collect();
        points.sort_unstable();
        Self(points)
    }

    /// The endpoint with the best claim to `key`, of those that have a weight and that `accepts`.
    /// `heaviest` is the greatest weight.
    pub(super) fn find(
        &self,
        key: &[u8],
        heaviest: f64,
        weight: impl Fn(usize) -> f64,
        accepts: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let (mut best, mut least) = (None, f64::INFINITY);
        // Reversed bits keep a key that is spelt like an address off that address's own points.
        for probe in places(key, PROBES).map(u64::reverse_bits) {
            let (before, after) = self.0.split_at(self.0.partition_point(|(at, _)| *at < probe));
            for &(place, index) in after.iter().chain(before) {
                let distance = place.wrapping_sub(probe) as f64;
                if distance / heaviest >= least {
                    break;
                }
                let scaled = distance / weight(index);
                if scaled < least && accepts(index) {
                    (best, least) = (Some(index), scaled);
                }
            }
        }
        best
    }
}

/// The first `count` outputs of SplitMix64, seeded with the FNV-1a hash of `bytes`.
fn places(bytes: &[u8], count: u64) -> impl Iterator<Item = u64> + use<> {
    let add = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    let seed = bytes.iter().fold(0xcbf2_9ce4_8422_2325, add);
    (1..=count).map(move |step| {
        let word = seed.wrapping_add(step.wrapping_mul(GOLDEN));
        let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        word ^ word >> 31
    })
}
