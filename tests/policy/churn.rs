//! Many callers on several threads, over TCP, while policies change without pause.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use retune::{AnyPolicy, Call, Chain, Control, Error, Interceptor, Next, Outcome};
use retune_tests::{Arrival, Journal, Rig, Side, note, secs, until};
use tokio::task::JoinSet;
use tonic::{Code, Status};

use crate::always;

/// Generation `n` has the chain at `(n - 1) % 4`.
const CYCLE: [&[&str]; 4] = [&[], &["A"], &["A", "B"], &["C"]];

/// Appends its name and the generation that it sees to the request's metadata.
struct Sign(&'static str);

impl Interceptor for Sign {
    async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
        let signature = format!("{}@{}", self.0, call.generation());
        call.metadata_mut().append("x-signed", signature.parse().unwrap());
        tokio::task::yield_now().await;
        next.run(call).await
    }
}

/// The place in the cycle of the one whole chain that signed this request.
fn whole_chain(arrival: &Arrival) -> usize {
    let signatures = arrival.metadata.get_all("x-signed");
    let signatures: Vec<_> = signatures.iter().map(|value| value.to_str().unwrap()).collect();
    let Some(first) = signatures.first() else { return 0 };
    let generation: usize = first.split_once('@').unwrap().1.parse().unwrap();
    let place = (generation - 1) % CYCLE.len();
    let expected: Vec<_> = CYCLE[place].iter().map(|name| format!("{name}@{generation}")).collect();
    assert_eq!(signatures, expected);
    place
}

/// Publishes the cycle until stop refuses it.
fn cycle<P: AnyPolicy>(control: Control<P>) -> thread::JoinHandle<Error> {
    thread::spawn(move || {
        let mut chains = CYCLE.iter().cycle().skip(1);
        loop {
            let chain: Chain = chains.next().unwrap().iter().map(|name| Sign(name)).collect();
            if let Err(refusal) = control.set_interceptors(chain) {
                return refusal;
            }
            thread::yield_now();
        }
    })
}

async fn every_call_runs_one_whole_chain(side: Side) {
    let rig = Rig::over_tcp(|server| server, |channel| channel).await;
    let seen = Arc::new([const { AtomicUsize::new(0) }; CYCLE.len()]);
    let counts = Arc::clone(&seen);
    rig.service.script(move |arrival| {
        counts[whole_chain(arrival)].fetch_add(1, Ordering::Relaxed);
        Ok(())
    });
    let writer = match side {
        Side::Client => cycle(rig.channel.control()),
        Side::Server => cycle(rig.server.control()),
    };
    let mut workers = JoinSet::new();
    for _ in 0..16 {
        let mut client = rig.client();
        workers.spawn(async move {
            loop {
                if let Err(status) = client.get(note("hello")).await {
                    return status.code();
                }
            }
        });
    }

    until(|| seen.iter().all(|calls| calls.load(Ordering::Relaxed) >= 100)).await;
    rig.stop(side, secs(30)).await;

    assert_eq!(rig.in_flight(side), 0);
    assert!(matches!(writer.join().unwrap(), Error::Stopped));
    assert_eq!(workers.join_all().await, [Code::Unavailable; 16]);
    assert_eq!(rig.retired(side), [0u64; 0]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_client_call_runs_one_whole_chain_until_stop() {
    every_call_runs_one_whole_chain(Side::Client).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn every_server_call_runs_one_whole_chain_until_stop() {
    every_call_runs_one_whole_chain(Side::Server).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn under_repeated_retry_updates_each_call_makes_its_own_generations_attempts() {
    let attempts_of = |generation: u64| generation % 4 + 1;
    let rig = Rig::over_tcp(|server| server, |channel| channel).await;
    let attempts = Arc::new(Mutex::new(HashMap::<String, (String, u64)>::new()));
    let counted = Arc::clone(&attempts);
    rig.service.script(move |arrival| {
        let [id, signed] =
            ["x-id", "x-signed"].map(|name| arrival.header(name).unwrap().to_owned());
        counted.lock().unwrap().entry(id).or_insert((signed, 0)).1 += 1;
        Err(Status::unavailable("busy"))
    });
    let control = rig.channel.control();
    let publish = move || {
        let retry = always(attempts_of(control.generation() + 1) as u32, 0);
        control.update(|policy| {
            (policy.interceptors, policy.retry) = (Chain::new().with(Sign("")), retry.clone())
        })
    };
    publish().unwrap();
    let done = Arc::new(AtomicBool::new(false));
    let writer = thread::spawn({
        let done = Arc::clone(&done);
        move || {
            while !done.load(Ordering::Relaxed) {
                publish().unwrap();
                thread::yield_now();
            }
        }
    });

    let mut workers = JoinSet::new();
    for worker in 0..16u64 {
        let mut client = rig.client();
        workers.spawn(async move {
            for call in 0..20 {
                let mut request = tonic::Request::new(note("hello"));
                request.metadata_mut().insert("x-id", (worker * 100 + call).into());
                assert_eq!(client.get(request).await.unwrap_err().message(), "busy");
            }
        });
    }
    workers.join_all().await;
    done.store(true, Ordering::Relaxed);
    writer.join().unwrap();

    let attempts = attempts.lock().unwrap();
    assert_eq!(attempts.len(), 16 * 20);
    for (signed, made) in attempts.values() {
        assert_eq!(*made, attempts_of(signed[1..].parse().unwrap()), "{signed}");
    }
}

#[test]
fn concurrent_updates_and_setters_lose_no_edit() {
    let channel = retune::Channel::builder("127.0.0.1:1").methods(retune_tests::methods());
    let (control, start) = (channel.build().unwrap().control(), Barrier::new(6));
    let journal = Journal::default();
    thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                start.wait();
                for _ in 0..16 {
                    control.update(|policy| policy.interceptors.push(journal.step("A"))).unwrap();
                }
            });
        }
        threads.spawn(|| {
            start.wait();
            (1..=100).for_each(|n| _ = control.set_timeout(Some(secs(n))).unwrap());
        });
        threads.spawn(|| {
            start.wait();
            (1..=10).for_each(|n| _ = control.set_retry(crate::steady(n)).unwrap());
        });
    });

    let current = control.current();
    assert_eq!(current.generation, 1 + 64 + 100 + 10);
    assert_eq!((current.policy.interceptors.len(), current.policy.timeout), (64, Some(secs(100))));
    assert!(matches!(current.policy.retry, retune::Retry::BuiltIn(it) if it.max_attempts == 10));
}
