//! A server on a core of its own, in virtual time, so that its handlers can compute without awaiting.
//!
//! The server has its own thread and its own paused clock. That thread and the test's take turns,
//! and the test's clock catches up with the server's before the server goes on.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use futures_util::FutureExt;
use retune::{Control, Route, ServerPolicy};
use retune_tests::millis;
use retune_tests::network::Network;
use retune_tests::node::Node;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio::time::{Instant, advance, sleep, sleep_until};
use tower::ServiceExt;

/// How a handler spends its time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    /// It waits for one of twenty workers, and then for that worker.
    Waits,
    /// It keeps the server's only core, and never awaits.
    Computes,
}

pub struct Host {
    pub control: Control<ServerPolicy>,
    cost: Arc<Mutex<Duration>>,
    turns: JoinHandle<()>,
}

impl Host {
    pub fn start(network: &Network, name: &str, work: Work, cost: Duration) -> Self {
        let (listener, cost) = (network.listener(name), Arc::new(Mutex::new(cost)));
        let ((reached, times), (resume, resumed), (started, control)) =
            (channel(), channel(), channel());
        let handler_cost = Arc::clone(&cost);
        let serve = async move {
            let clock = Arc::new(Clock { start: Instant::now(), reached, resumed: resumed.into() });
            let handler = Arc::new(Handler {
                work,
                cost: handler_cost,
                clock: Arc::clone(&clock),
                workers: Semaphore::new(20),
            });
            let layer = tower::layer::layer_fn(move |route: Route| {
                let handler = Arc::clone(&handler);
                tower::service_fn(move |request| {
                    let (handler, route) = (Arc::clone(&handler), route.clone());
                    async move {
                        handler.work().await;
                        route.oneshot(request).await
                    }
                })
            });
            let node = Node::serve(listener, |server| server.layer(layer));
            started.send(node.server.control()).unwrap();
            while clock.let_the_test_catch_up() {
                sleep(millis(2)).await;
            }
        };
        thread::spawn(move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_time().start_paused(true).build().unwrap().block_on(serve);
        });
        let start = Instant::now();
        let turns = tokio::spawn(async move {
            while let Ok(elapsed) = times.recv() {
                sleep_until(start + elapsed).await;
                _ = resume.send(());
            }
        });
        Self { control: control.recv().unwrap(), cost, turns }
    }

    /// Sets how long each later call takes.
    pub fn set_cost(&self, cost: Duration) {
        *self.cost.lock().unwrap() = cost;
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.turns.abort();
    }
}

struct Clock {
    start: Instant,
    reached: Sender<Duration>,
    resumed: Mutex<Receiver<()>>,
}

impl Clock {
    /// Blocks the server's thread. Returns `false` once the host has been dropped.
    fn let_the_test_catch_up(&self) -> bool {
        _ = self.reached.send(self.start.elapsed());
        self.resumed.lock().unwrap().recv().is_ok()
    }
}

struct Handler {
    work: Work,
    cost: Arc<Mutex<Duration>>,
    clock: Arc<Clock>,
    workers: Semaphore,
}

impl Handler {
    async fn work(&self) {
        let cost = *self.cost.lock().unwrap();
        match self.work {
            Work::Waits => {
                let _worker = self.workers.acquire().await;
                sleep(cost).await;
            }
            Work::Computes => {
                // The first poll moves the clock. The rest would let other tasks run.
                advance(cost).now_or_never();
                self.clock.let_the_test_catch_up();
            }
        }
    }
}
