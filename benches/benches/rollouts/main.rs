//! How soon the judge takes a bad edit back, and how seldom a good one, with the default steps.
//! It fails if a row misses its bound.

mod traffic;

use std::process::ExitCode;
use std::thread;

use retune::Verdict;
use traffic::{Edit, Run, World};

/// Each rate, with its runs for a bad edit and for a harmless one. A run's cost follows its calls.
const RATES: [(f64, u64, u64); 4] =
    [(10.0, 200, 3000), (100.0, 1000, 6000), (1000.0, 200, 900), (10_000.0, 100, 100)];

/// Each edit, with the most that the background fails.
const BAD_EDITS: [(&str, Edit, f64); 5] = [
    ("fails every call", Edit::FailsAll, 0.1),
    ("fails one method", Edit::FailsOneMethod, 0.1),
    ("adds 10 points", Edit::FailsTenPointsMore, 0.1),
    ("ten times slower", Edit::TenTimesSlower, 0.1),
    ("hangs", Edit::Hangs, 0.1),
];

fn main() -> ExitCode {
    let mut holds = true;
    println!(
        "edit              calls/s  runs  rolled back  seconds  harmed: median  most  most ended  unguarded"
    );
    for (name, edit, max_failures) in BAD_EDITS {
        for (calls_a_second, count, _) in RATES {
            let mut runs =
                runs(count, World { calls_a_second, max_failures, is_stormy: false }, edit);
            let is_caught = |run: &&Run| matches!(run.verdict, Some(Verdict::RolledBack(_)));
            let caught = runs.iter().filter(is_caught).count() as f64 / count as f64;
            runs.sort_by_key(|run| run.harmed);
            let (median, most) = (&runs[runs.len() / 2], runs[runs.len() - 1].harmed);
            let most_ended = runs.iter().map(|run| run.harmed_and_ended).max().unwrap_or(0);
            let is_met = match edit {
                Edit::FailsAll => caught == 1.0 && most_ended <= 20,
                _ => caught >= 0.99 || calls_a_second < 100.0,
            };
            holds &= is_met;
            println!(
                "{name:<17} {calls_a_second:>7} {count:>5} {:>11.1}% {:>8.2} {:>15} {most:>5} {most_ended:>11} {:>10.0}{}",
                caught * 100.0,
                median.seconds,
                median.harmed,
                median.harmed_unguarded,
                if is_met { "" } else { "  MISSED" },
            );
        }
    }

    println!("\nthe same policy   calls/s  runs     promoted");
    for (calls_a_second, _, count) in RATES {
        let world = World { calls_a_second, max_failures: 0.3, is_stormy: true };
        let runs = runs(count, world, Edit::Harmless);
        let promoted = runs.iter().filter(|run| run.verdict == Some(Verdict::Promoted)).count();
        holds &= promoted as f64 >= 0.99 * count as f64;
        println!("{calls_a_second:>25} {count:>5} {promoted:>12}");
    }
    if holds { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The runs of the seeds below `count`.
fn runs(count: u64, world: World, edit: Edit) -> Vec<Run> {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        let start = |first| {
            let seeds = (first as u64..count).step_by(threads);
            scope.spawn(move || Vec::from_iter(seeds.map(|seed| traffic::run(seed, world, edit))))
        };
        let started = Vec::from_iter((0..threads).map(start));
        started.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}
