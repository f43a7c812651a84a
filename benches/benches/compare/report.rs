//! One row's rounds, as medians and ratios.

use std::fmt;

use retune_benches::load::{PAIRS, Round, STACKS};

pub const UPDATED: &str = "full, 1,000 updates/s";

pub struct Results {
    pub row: &'static str,
    /// In the order of `STACKS`, then `UPDATED` where it ran.
    pub series: Vec<Series>,
}

pub struct Series {
    pub name: &'static str,
    pub bytes_per_call: Option<u64>,
    pub rounds: Vec<Round>,
}

/// The median of the rounds' ratios, and their quartiles.
pub struct Ratio {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl fmt::Display for Ratio {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2} ({:.2} to {:.2})", self.median, self.low, self.high)
    }
}

fn quantiles<const N: usize>(values: impl Iterator<Item = f64>, at: [f64; N]) -> [f64; N] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    // Ties to even, or the lower quartile of three rounds would be their median.
    at.map(|share| values[(share * (values.len() - 1) as f64).round_ties_even() as usize])
}

impl Series {
    pub fn against(&self, peer: &Series) -> Ratio {
        let pairs = self.rounds.iter().zip(&peer.rounds);
        let ratios = pairs.map(|(ours, theirs)| ours.calls_per_second / theirs.calls_per_second);
        let [low, median, high] = quantiles(ratios, [0.25, 0.5, 0.75]);
        Ratio { low, median, high }
    }
}

impl Results {
    pub fn print(&self) {
        let rounds = self.series[0].rounds.len();
        println!("\n### {} ({rounds} rounds)\n", self.row);
        println!("| stack | calls/s | against its peer | p50 ms | p95 ms | p99 ms | bytes/call |");
        println!("|---|--:|--:|--:|--:|--:|--:|");
        for (at, series) in self.series.iter().enumerate() {
            let [rate] = quantiles(series.rounds.iter().map(|round| round.calls_per_second), [0.5]);
            let latencies = series.rounds.iter().flat_map(|round| &round.latencies);
            let [p50, p95, p99] =
                quantiles(latencies.map(|it| it.as_secs_f64() * 1e3), [0.5, 0.95, 0.99]);
            let bytes = series.bytes_per_call.map(|bytes| bytes.to_string()).unwrap_or_default();
            let peer =
                PAIRS.iter().find(|(ours, _)| *ours == at).map(|(_, peer)| &self.series[*peer]);
            let (name, ratio) =
                (series.name, peer.map(|it| series.against(it).to_string()).unwrap_or_default());
            println!("| {name} | {rate:.0} | {ratio} | {p50:.3} | {p95:.3} | {p99:.3} | {bytes} |");
        }
        if let Some(updated) = self.series.get(STACKS.len()) {
            let full = &self.series[STACKS.len() - 1];
            println!("\n{} against {}: {}", updated.name, full.name, updated.against(full));
        }
    }
}
