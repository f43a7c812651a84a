//! A server at 25 times its capacity, in real time over loopback TCP: its heap and its health checks.

use std::time::Duration;

use retune::Limits;

use crate::callers::{self, DEADLINE, Seen};
use crate::server::{self, CAPACITY, WARM_UP, WORKERS};

const OVERLOAD: u32 = 25;
const MEASURED: Duration = Duration::from_secs(4);
/// The most that a flat heap rises after the warm-up. Tables and buffers grow to fit a burst.
const FLAT_MIB: f64 = 1.0;

pub fn fixed() -> Vec<String> {
    let fixed = Limits { concurrency: Some(WORKERS), queue: 2 * WORKERS, ..Default::default() };
    run(fixed)
}

pub fn auto() -> Vec<String> {
    run(Limits::AUTO)
}

fn run(limits: Limits) -> Vec<String> {
    println!("\ncapacity {CAPACITY} calls/s; served means answered OK within {DEADLINE:?}");
    println!("limits  deadline  offered/s  served/s  refused/s  heap MiB  its rise  health checks");
    let mut missed = Vec::new();
    for sends_deadline in [true, false] {
        if !limits.is_auto() {
            row(Limits::default(), sends_deadline);
        }
        let (seen, rise) = row(limits, sends_deadline);
        let targets = [
            (seen.offered >= 0.98 * f64::from(OVERLOAD * CAPACITY), "the whole load is offered"),
            (seen.served >= 0.9 * f64::from(CAPACITY), "90% of capacity is served"),
            (rise < FLAT_MIB, "the heap is flat"),
            (seen.checks > 0 && seen.checks_passed == seen.checks, "every health check passes"),
        ];
        missed.extend(
            targets.into_iter().filter(|(is_met, _)| !is_met).map(|(_, target)| target.into()),
        );
    }
    missed
}

/// Prints a row. Returns what the callers saw, and how far the server's heap rose, in MiB.
fn row(limits: Limits, sends_deadline: bool) -> (Seen, f64) {
    let server = server::start(limits);
    let seen =
        callers::offer(server.address, OVERLOAD * CAPACITY, sends_deadline, [WARM_UP, MEASURED]);
    let heap = server.stop();

    let mib = |bytes: i64| bytes as f64 / f64::from(1 << 20);
    let (peak, rise) = (mib(heap.peak), mib(heap.peak - heap.peak_in_warm_up));
    let limited =
        limits.concurrency.map_or("none", |_| if limits.is_auto() { "auto" } else { "fixed" });
    let timed = if sends_deadline { "yes" } else { "no" };
    let Seen { offered, served, refused, checks, checks_passed } = seen;
    println!(
        "{limited:<6}  {timed:<8}  {offered:>9.0}  {served:>8.1}  {refused:>9.0}  {peak:>8.2}  \
         {rise:>8.2}  {checks_passed} of {checks}"
    );
    (seen, rise)
}
