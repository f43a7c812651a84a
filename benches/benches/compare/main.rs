//! Retune against tonic, under load over loopback.
//!
//! A machine's speed drifts, so each round runs every stack briefly in a shuffled order, and a
//! ratio is taken only within a round.
//!
//! Arguments: `--chart FILE`, `--apart` to give clients and servers a runtime each, `--one-thread`
//! to run both on one thread, and a part of a row's name.

mod chart;
mod report;

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use retune_benches::load::{ROWS, Round, Row, STACKS};
use retune_benches::{Running, Stack};
use tokio::runtime::{Builder, Handle, Runtime};

use self::report::{Results, Series};

const ROUND: Duration = Duration::from_millis(150);
const MIN_ROUNDS: usize = 3;
/// A row runs whole rounds until this much has passed, or twice as much for the headline.
const TIME_PER_ROW: Duration = Duration::from_secs(10);
const UPDATE_INTERVAL: Duration = Duration::from_millis(1);

fn main() {
    let (mut chart_file, mut filter) =
        (format!("{}/compare.svg", env!("CARGO_TARGET_TMPDIR")), String::new());
    let (mut apart, mut one_thread) = (false, false);
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--chart" => chart_file = arguments.next().expect("--chart takes a file"),
            "--apart" => apart = true,
            "--one-thread" => one_thread = true,
            _ => filter = argument,
        }
    }

    let cores = thread::available_parallelism().unwrap().get();
    let workers = if apart { cores.div_ceil(2) } else { cores };
    let new_runtime = || match one_thread {
        true => Builder::new_current_thread().enable_all().build().unwrap(),
        false => Builder::new_multi_thread().worker_threads(workers).enable_all().build().unwrap(),
    };
    let (runtime, second) = (new_runtime(), apart.then(new_runtime));
    let servers = second.as_ref().unwrap_or(&runtime).handle();
    let mut results = Vec::new();
    for (index, row) in ROWS.into_iter().enumerate().filter(|(_, row)| row.name.contains(&filter)) {
        let measured = measure(&runtime, servers, index, row);
        measured.print();
        results.push(measured);
    }
    std::fs::write(&chart_file, chart::draw(&results)).unwrap();
    println!("\nchart: {chart_file}");
}

fn measure(runtime: &Runtime, servers: &Handle, index: usize, row: Row) -> Results {
    let is_headline = index == 0;
    let updated = is_headline.then_some((report::UPDATED, Stack::FULL));
    let mut bytes = bytes_per_call(index).into_iter();
    let mut entrants = Vec::new();
    for (name, stack) in STACKS.into_iter().chain(updated) {
        let running = runtime.block_on(Running::serving_on(servers.clone(), stack, row.link));
        runtime.block_on(Row { callers: row.callers.min(64), ..row }.round(&running.client, ROUND));
        entrants.push((Series { name, bytes_per_call: bytes.next(), rounds: Vec::new() }, running));
    }

    let time = if is_headline { 2 * TIME_PER_ROW } else { TIME_PER_ROW };
    let (start, mut order) = (Instant::now(), Vec::from_iter(0..entrants.len()));
    while entrants[0].0.rounds.len() < MIN_ROUNDS || start.elapsed() < time {
        fastrand::shuffle(&mut order);
        for at in &order {
            let (series, running) = &mut entrants[*at];
            let round = || runtime.block_on(row.round(&running.client, ROUND));
            series.rounds.push(match series.name {
                report::UPDATED => while_updating(running.republisher(), round),
                _ => round(),
            });
        }
    }
    Results { row: row.name, series: entrants.into_iter().map(|(series, _)| series).collect() }
}

/// Runs `round` while another thread publishes on a fixed schedule, catching up when it is late.
fn while_updating(republish: impl Fn() + Send, round: impl FnOnce() -> Round) -> Round {
    let done = &AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut due = Instant::now();
            while !done.load(Ordering::Relaxed) {
                republish();
                due += UPDATE_INTERVAL;
                thread::sleep(due.saturating_duration_since(Instant::now()));
            }
        });
        let round = round();
        done.store(true, Ordering::Relaxed);
        round
    })
}

fn bytes_per_call(row: usize) -> Vec<u64> {
    let output =
        Command::new(env!("CARGO_BIN_EXE_allocated")).arg(row.to_string()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}
