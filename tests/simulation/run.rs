//! One seed from start to end, with the invariants that need a view from outside: memory follows
//! the open calls, all counts return to zero, and nothing panics or spins.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Once, mpsc};
use std::{panic, thread};

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::join4;
use retune_tests::{millis, secs};
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

use crate::fleet::Fleet;
use crate::link::Link;
use crate::{faults, invariants, operations, policies, traffic, visitors};

/// The fleet at rest, and the simulation's story.
const FIXED_BYTES: usize = 1 << 20;
/// A server's policy, its limits' keys and its methods' names, which the fleet keeps after its stop.
const SERVER_BYTES: usize = 32 << 10;
/// Both ends' buffers and records.
const CONNECTION_BYTES: usize = 1 << 20;
/// The spare buffers that a thread keeps, and what tokio sets up once.
const LEFTOVER_BYTES: i64 = 8 * (64 << 10) + (24 << 10);

pub struct Report {
    pub story: Vec<String>,
    pub violations: Vec<String>,
    pub counts: BTreeMap<&'static str, usize>,
    /// Of the time, link and length of every write.
    pub traffic_digest: u64,
}

thread_local! {
    static PANICS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// Runs on a thread of its own, so that no seed inherits anything from another.
pub fn seed(seed: u64) -> Report {
    // tokio and Retune both contain panics, so only the hook sees them all.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANICS.with_borrow_mut(|panics| panics.push(panic.to_string()));
            print(panic);
        }));
    });
    let (done, report) = mpsc::channel();
    thread::spawn(move || done.send(simulate(seed)));
    report.recv_timeout(secs(120)).unwrap_or_else(|why| panic!("seed {seed} did not end: {why}"))
}

/// The bytes that this thread has allocated and not freed.
#[derive(Default)]
struct Heap(i64);

impl Heap {
    fn count<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let mut output = None;
        self.0 += allocation_counter::measure(|| output = Some(work())).bytes_current;
        output.unwrap()
    }
}

fn simulate(seed: u64) -> Report {
    // Retune draws from the thread's generator. The scenario has its own, so that it stays the same
    // when Retune's code changes.
    fastrand::seed(seed);
    let (mut rng, mut heap) = (Rng::with_seed(seed).fork(), Heap::default());
    let runtime =
        heap.count(|| Builder::new_current_thread().enable_time().start_paused(true).build());
    let runtime = runtime.unwrap();
    let fleet = heap.count(|| runtime.block_on(async { Fleet::start(&mut rng) }));

    let life = heap.count(|| runtime.spawn(live(Arc::clone(&fleet), rng)));
    let (mut is_within_bounds, mut for_calls) = (true, 0);
    while !life.is_finished() {
        heap.count(|| runtime.block_on(async { sleep(millis(100)).await }));
        is_within_bounds =
            is_within_bounds && check_memory(&runtime, &fleet, &heap, &mut for_calls);
    }
    heap.count(|| drop(life));

    let mut report = {
        let _clock = runtime.enter();
        let tasks = runtime.metrics().num_alive_tasks();
        fleet.ledger.require(tasks == 0, || format!("{tasks} tasks outlived every stop"));
        invariants::judge(&fleet.ledger);
        fleet.ledger.report(fleet.network.digest())
    };
    let (ledger, network) = (fleet.ledger.clone(), fleet.network.clone());
    heap.count(|| drop((fleet, runtime)));
    if ledger.is_shared() || network.is_shared() {
        report.violations.push("a handler, interceptor or connector was never freed".to_owned());
    }
    heap.count(|| drop((ledger, network)));
    if heap.0 > LEFTOVER_BYTES {
        report.violations.push(format!("{} bytes were never freed", heap.0));
    }
    report.violations.extend(PANICS.take());
    report
}

/// `for_calls` carries over from the last check. What calls have queued on a stalled link stays
/// there after they end, so while there is one their allowance does not fall. It must not be
/// outgrown either, however many more calls come and go.
fn check_memory(runtime: &Runtime, fleet: &Fleet, heap: &Heap, for_calls: &mut usize) -> bool {
    let (_clock, network) = (runtime.enter(), &fleet.network);
    let queued = if network.links(Link::is_stalled).is_empty() { 0 } else { *for_calls };
    *for_calls = fleet.ledger.bytes_of_open_calls().max(queued);
    let links = network.open_links();
    let policies = fleet.servers_started() * SERVER_BYTES;
    let records = FIXED_BYTES + policies + fleet.ledger.own_bytes();
    let allowed = records + *for_calls + links * CONNECTION_BYTES + network.bytes_in_transit();
    fleet.ledger.require(heap.0 <= allowed as i64, || {
        format!("{} bytes are held, but {links} links and the open calls allow {allowed}", heap.0)
    })
}

async fn live(fleet: Arc<Fleet>, mut rng: Rng) {
    let events = join4(
        operations::run(&fleet, rng.fork()),
        faults::run(&fleet, rng.fork()),
        traffic::crowds(&fleet, rng.fork()),
        sleep(secs(5)),
    );
    let steady = traffic::steady(&fleet, rng.fork());
    let updates = policies::keep_changing(&fleet, rng.fork());
    let visit = visitors::run(&fleet, rng.fork());
    tokio::select! {
        biased;
        () = events.then(|_| visit) => {}
        () = steady => {}
        () = updates => {}
    }
    // Every deadline passes, even that of a call which a healed link has only now delivered.
    sleep(traffic::LONGEST_TIMEOUT + secs(1)).await;
    fleet.check_counts_are_zero().await;
    traffic::burst(&fleet, rng.fork(), 4, millis(20)).await;
    sleep(millis(1)).await;
    fleet.stop(&mut rng).await;
}
