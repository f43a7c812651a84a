//! Servers that restart in turn, over real sockets and with default settings.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use retune::{Channel, Server, Target};
use retune_tests::{EchoClient, EchoServer, Service, note, secs};
use tokio::sync::Semaphore;
use tonic::Request;

use retune_tests::node::reserve_port;

const CALLS: usize = 100_000;
const CALLERS: usize = 64;
/// A server is down for this many calls, and as many pass before the next one stops.
const CALLS_PER_STEP: u32 = 1_000;

/// Counts each request under its `id`.
async fn start(address: SocketAddr, runs: &Arc<[AtomicU32]>) -> Server {
    let (service, runs) = (Service::default(), Arc::clone(runs));
    service.script(move |arrival| {
        let id: usize = arrival.header("id").unwrap().parse().unwrap();
        runs[id].fetch_add(1, Ordering::Relaxed);
        Ok(())
    });
    Server::builder().add_service(EchoServer::new(service)).bind(address).await.unwrap()
}

async fn keep_calling(
    channel: Channel,
    next: Arc<AtomicUsize>,
    done: Arc<Semaphore>,
) -> Vec<String> {
    let (mut client, mut failures) = (EchoClient::new(channel), Vec::new());
    while let id @ ..CALLS = next.fetch_add(1, Ordering::Relaxed) {
        let mut request = Request::new(note(""));
        request.metadata_mut().insert("id", id.into());
        let reply = if id % 2 == 0 { client.get(request).await } else { client.put(request).await };
        failures.extend(reply.err().map(|status| format!("call {id}: {status}")));
        done.add_permits(1);
    }
    failures
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn three_servers_restart_in_turn_and_no_call_fails_or_runs_twice() {
    let runs: Arc<[AtomicU32]> = (0..CALLS).map(|_| AtomicU32::new(0)).collect();
    let ports = [(); 3].map(|()| reserve_port());
    let mut servers = Vec::new();
    for (address, _) in &ports {
        servers.push(start(*address, &runs).await);
    }
    let target = Target::list(ports.iter().map(|(address, _)| address));
    let channel = Channel::builder(target).build().unwrap();
    let (next, done) = (Arc::new(AtomicUsize::new(0)), Arc::new(Semaphore::new(0)));
    let caller = |_| tokio::spawn(keep_calling(channel.clone(), next.clone(), done.clone()));
    let callers: Vec<_> = (0..CALLERS).map(caller).collect();

    // Steps are counted from now, so that a slow test thread never runs two of them together.
    let step = async || {
        done.forget_permits(usize::MAX);
        let left = CALLS.saturating_sub(next.load(Ordering::Relaxed));
        done.acquire_many(CALLS_PER_STEP.min(left as u32 / 2)).await.unwrap().forget();
    };
    let mut restarts = 0;
    while next.load(Ordering::Relaxed) < CALLS - 4 * CALLS_PER_STEP as usize {
        let turn = restarts % 3;
        step().await;
        servers[turn].stop(secs(60)).await;
        step().await;
        servers[turn] = start(ports[turn].0, &runs).await;
        restarts += 1;
    }

    for caller in callers {
        assert_eq!(caller.await.unwrap(), [""; 0]);
    }
    assert_eq!(runs.iter().position(|runs| runs.load(Ordering::Relaxed) != 1), None);
    assert!(restarts >= 6, "only {restarts} restarts");
}
