//! Handlers that wait for a pool, on virtual time: `auto` beside each rival at its best setting.

use std::sync::Arc;

use retune::{Limits, ServerLayer};

use crate::load::{Outcomes, Pool, Server, under_layer};
use crate::rivals::Rival;
use crate::rows::Row;

const WORKERS: u32 = 12;
const ROWS: [Row; 8] = [
    Row::Overload(2),
    Row::Overload(5),
    Row::Overload(25),
    Row::FewerWorkers,
    Row::SlowerWorkers,
    Row::Mixed,
    Row::MixedBursts,
    Row::Bursts,
];
/// The rivals are tuned on the first.
const SEEDS: [u64; 5] = [1, 2, 3, 4, 5];

pub fn on_virtual_time<T>(work: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(work)
}

fn outcomes(row: Row, seed: u64, server: impl FnOnce(&Arc<Pool>) -> Server) -> Outcomes {
    on_virtual_time(row.run(WORKERS, seed, server))
}

fn retune(limits: Limits) -> impl Fn(&Arc<Pool>) -> Server {
    move |pool| under_layer(&ServerLayer::builder().limits(limits).build().unwrap(), pool)
}

/// Each row's mean score.
fn scores(seeds: &[u64], server: impl Fn(&Arc<Pool>) -> Server) -> [f64; ROWS.len()] {
    ROWS.map(|row| {
        let scores = seeds.iter().map(|seed| row.score(WORKERS, &outcomes(row, *seed, &server)));
        scores.sum::<f64>() / seeds.len() as f64
    })
}

/// The setting with the highest product of its scores.
fn best(settings: Vec<Rival>) -> Rival {
    let merit =
        |rival: Rival| scores(&SEEDS[..1], |pool| rival.before(pool)).iter().product::<f64>();
    let settings = settings.into_iter().map(|rival| (merit(rival), rival));
    settings.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap().1
}

pub fn run() -> Vec<String> {
    println!(
        "\nvirtual time, {WORKERS} workers: calls served in time, as a share of the most possible"
    );
    let rivals = Rival::settings().map(best);
    rivals.iter().for_each(|rival| println!("  best: {rival:?}"));
    let theirs = rivals.map(|rival| scores(&SEEDS, |pool| rival.before(pool)));
    let [none, auto] = [Limits::default(), Limits::AUTO].map(|it| scores(&SEEDS, retune(it)));

    println!("row             none   auto  | AIMD ratio | Vegas ratio | Gradient2 ratio");
    let mut missed = Vec::new();
    for (at, row) in ROWS.into_iter().enumerate() {
        let versus =
            theirs.map(|it| format!("| {:.3} {:>5.2}", it[at], auto[at] / it[at])).join(" ");
        println!("{:<14}  {:.3}  {:.3} {versus}", format!("{row:?}"), none[at], auto[at]);
        missed.extend((auto[at] < 0.9).then(|| format!("{row:?}: 90% is served")));
    }
    for row in [Row::Mixed, Row::MixedBursts, Row::Bursts] {
        let (mut refused, mut rise) = (0, 1.0_f64);
        for seed in SEEDS {
            let [none, auto] =
                [Limits::default(), Limits::AUTO].map(|it| outcomes(row, seed, retune(it)));
            (refused, rise) = (refused + auto.refused(), rise.max(auto.p99() / none.p99()));
        }
        println!(
            "{row:?}: {refused} refused, and p99 is at worst {rise:.3} times that with no limit"
        );
        missed.extend((refused > 0 || rise >= 1.1).then(|| format!("{row:?}: no call is harmed")));
    }
    missed
}
