//! A server at 25 times its capacity, with limits and without, over loopback TCP. Exits 1 if the
//! one with limits misses a target.

mod callers;
mod server;

use std::process::ExitCode;
use std::time::Duration;

use retune::Limits;

use self::callers::{DEADLINE, Seen};
use self::server::{CAPACITY, WORKERS};

const OVERLOAD: u32 = 25;
/// Nothing is measured until queues and buffers have had this long to fill.
const WARM_UP: Duration = Duration::from_secs(1);
const MEASURED: Duration = Duration::from_secs(4);
/// The most that a flat heap rises after the warm-up. Tables and buffers grow to fit a burst.
const FLAT_MIB: f64 = 1.0;

fn main() -> ExitCode {
    println!("capacity {CAPACITY} calls/s; served means answered OK within {DEADLINE:?}\n");
    println!("limits  deadline  offered/s  served/s  refused/s  heap MiB  its rise  health checks");
    let limits = Limits { concurrency: Some(WORKERS), queue: 2 * WORKERS, ..Default::default() };
    let mut missed = Vec::new();
    for sends_deadline in [true, false] {
        run(Limits::default(), sends_deadline);
        let (seen, rise) = run(limits, sends_deadline);
        let targets = [
            (seen.offered >= 0.98 * f64::from(OVERLOAD * CAPACITY), "the whole load is offered"),
            (seen.served >= 0.9 * f64::from(CAPACITY), "90% of capacity is served"),
            (rise < FLAT_MIB, "the heap is flat"),
            (seen.checks > 0 && seen.checks_passed == seen.checks, "every health check passes"),
        ];
        missed.extend(targets.into_iter().filter(|(is_met, _)| !is_met).map(|(_, target)| target));
    }
    if missed.is_empty() {
        println!("\nwith limits, every target is met");
        return ExitCode::SUCCESS;
    }
    println!("\nMISSED, with limits: {}", missed.join("; "));
    ExitCode::FAILURE
}

/// Prints a row. Returns what the callers saw, and how far the server's heap rose, in MiB.
fn run(limits: Limits, sends_deadline: bool) -> (Seen, f64) {
    let server = server::start(limits);
    let seen = callers::offer(server.address, OVERLOAD * CAPACITY, sends_deadline);
    let heap = server.stop();

    let mib = |bytes: i64| bytes as f64 / f64::from(1 << 20);
    let (peak, rise) = (mib(heap.peak), mib(heap.peak - heap.peak_in_warm_up));
    let [limited, timed] =
        [limits != Limits::default(), sends_deadline].map(|it| if it { "yes" } else { "no" });
    let Seen { offered, served, refused, checks, checks_passed } = seen;
    println!(
        "{limited:<6}  {timed:<8}  {offered:>9.0}  {served:>8.1}  {refused:>9.0}  {peak:>8.2}  \
         {rise:>8.2}  {checks_passed} of {checks}"
    );
    (seen, rise)
}
