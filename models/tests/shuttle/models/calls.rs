//! Whole async calls, with retries and cancellation, against two writers and a stop.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use shuttle::future::{self, block_on};
use shuttle::rand::{Rng, thread_rng};

use crate::cell::Refused;
use crate::completion::{Completion, Ending};
use crate::explore::{sample, spawn};
use crate::shared::call::{Call, Channel, Policy, Script};
use crate::shared::trace::Trace;
use crate::throttle::Throttle;

const CALLERS: usize = 4;
const FIRST: Policy = Policy { interceptors: 2, max_attempts: 3 };

/// The channel, and the model's own notes. Those use `std`, so they add no schedules.
struct Scene {
    channel: Arc<Channel>,
    completions: [Completion; CALLERS],
    published: Mutex<BTreeMap<u64, Policy>>,
    /// The highest number that an update has returned.
    returned: AtomicU64,
    at_work: AtomicUsize,
}

impl Scene {
    async fn call(&self, completion: &Completion, trace: &mut Trace) {
        let script = Script {
            failures: thread_rng().gen_range(0..4),
            throttle: Some(Throttle::default()),
            ..Script::default()
        };
        let floor = self.returned.load(Relaxed);
        let Some(mut call) = Call::start(&self.channel, completion, script, trace) else {
            return assert!(self.channel.cell.is_closed(), "refused before stop began");
        };
        assert!(call.generation() >= floor, "missed an update that had returned");
        while call.step() {
            self.at_work.fetch_add(1, Relaxed);
            future::yield_now().await;
        }
    }

    /// Makes a call, and drops its future if it takes more polls than the caller has patience for.
    async fn caller(self: Arc<Self>, index: usize) -> Trace {
        let (mut trace, mut patience) = (Trace::default(), thread_rng().gen_range(1..12));
        let completion = &self.completions[index];
        {
            let mut call = pin!(self.call(completion, &mut trace));
            poll_fn(|cx| {
                patience -= 1;
                match call.as_mut().poll(cx) {
                    Poll::Pending if patience > 0 => Poll::Pending,
                    _ => Poll::Ready(()),
                }
            })
            .await;
        }
        trace.check(completion);
        trace
    }

    fn note(&self, result: Result<u64, Refused>, policy: Option<Policy>) {
        if let Ok(number) = result {
            let policy = policy.unwrap_or(Policy::DIRECT);
            assert_eq!(self.published.lock().unwrap().insert(number, policy), None);
            self.returned.fetch_max(number, Relaxed);
        }
    }

    fn set_twice(&self) {
        for policy in [None, Some(Policy { interceptors: 1, max_attempts: 2 })] {
            self.note(self.channel.cell.publish(policy), policy);
        }
    }

    fn add_an_interceptor(&self) {
        loop {
            let base = self.channel.cell.capture();
            let mut policy = base.get().copied().unwrap_or(Policy::DIRECT);
            policy.interceptors += 1;
            match self.channel.cell.publish_if(base.number(), Some(policy)) {
                Err(Refused::Superseded) => {}
                result => return self.note(result, Some(policy)),
            }
        }
    }

    /// Returns the generation and the amount of work at the drain. Neither may change after it.
    fn stop(&self) -> (u64, usize) {
        // Left alone, stop would nearly always come before the calls get far.
        for _ in 0..thread_rng().gen_range(0..40) {
            self.channel.gate.in_flight();
        }
        self.channel.stop();
        let last = self.channel.cell.capture().number();
        if thread_rng().gen_bool(0.5) {
            for completion in &self.completions {
                completion.settle(Ending::Stopped);
            }
        }
        block_on(poll_fn(|cx| self.channel.gate.poll_drained(cx)));
        (last, self.at_work.load(Relaxed))
    }
}

/// The outcome is how the first call ended, and whether it was retried.
#[test]
fn calls_keep_every_rule_against_two_writers_and_a_stop() {
    let endings = [Ending::Reply, Ending::Cancelled, Ending::Deadline, Ending::Stopped];
    let ended = endings.into_iter().flat_map(|ending| [false, true].map(|r| (ending as u8, r)));
    sample(ended.map(Some).chain([None]), || {
        let scene = Arc::new(Scene {
            channel: Channel::new(2, FIRST),
            completions: Default::default(),
            published: Mutex::new(BTreeMap::from([(1, FIRST)])),
            returned: AtomicU64::new(1),
            at_work: AtomicUsize::new(0),
        });
        let callers: [_; CALLERS] =
            std::array::from_fn(|index| future::spawn(Arc::clone(&scene).caller(index)));
        let writers = [spawn(&scene, Scene::set_twice), spawn(&scene, Scene::add_an_interceptor)];
        let stopper = spawn(&scene, Scene::stop);
        for _ in 0..thread_rng().gen_range(0..80) {
            scene.completions[0].ending();
        }
        scene.completions[0].settle(Ending::Deadline);

        let at_drain = stopper.join().unwrap();
        writers.into_iter().for_each(|writer| writer.join().unwrap());
        let traces = callers.map(|caller| block_on(caller).unwrap());
        assert_eq!(at_drain, (scene.returned.load(Relaxed), scene.at_work.load(Relaxed)));
        assert_eq!(scene.channel.gate.in_flight(), 0);
        let published = scene.published.lock().unwrap().clone();
        assert!(published.keys().copied().eq(1..=at_drain.0));
        for (number, policy) in traces.iter().filter_map(|trace| trace.admitted) {
            assert_eq!(policy, published[&number]);
        }
        let ending = scene.completions[0].ending().unwrap();
        traces[0].admitted.map(|_| (ending as u8, traces[0].attempts() > 1))
    });
}
