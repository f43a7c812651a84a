//! Conversations with bytes changed at random, in both directions.

use std::cell::Cell;
use std::panic;
use std::sync::Mutex;

use futures_util::future::join_all;
use retune::Chain;
use retune_tests::{Journal, SHAPES, call, idle, note, secs};
use tokio::time::timeout;
use tonic::Status;

use retune_tests::network::Network;
use retune_tests::node::put;

thread_local!(static PANICS: Cell<usize> = const { Cell::new(0) });

#[tokio::test(start_paused = true)]
async fn corrupted_traffic_causes_no_panic_and_leaves_nothing_behind() {
    // A panic in a spawned task, or one that Retune contains, would otherwise go unseen.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        PANICS.set(PANICS.get() + 1);
        report(panic);
    }));
    let network = Network::default();
    let node = network.serve("a");
    node.service.script(|arrival| match arrival.number % 3 {
        0 => Err(Status::with_details(tonic::Code::Aborted, "déjà vu", vec![7; 9].into())),
        _ => Ok(()),
    });

    let (mut passed, mut failed) = (0, 0);
    for seed in 0..500 {
        let random = Mutex::new(fastrand::Rng::with_seed(seed));
        network.filter(move |bytes| {
            let mut random = random.lock().unwrap();
            for byte in bytes {
                *byte ^= u8::from(random.u32(..400) == 0) << random.u8(..8);
            }
        });
        let chain = if seed % 2 == 0 { Chain::new() } else { Journal::default().chain("A") };
        node.server.control().set_interceptors(chain.clone()).unwrap();
        let channel = network.builder("a:1").interceptors(chain).timeout(secs(1)).build().unwrap();
        let calls =
            SHAPES.map(|shape| timeout(secs(2), call(channel.clone(), shape, note("hello"))));
        for outcome in join_all(calls).await {
            *if matches!(outcome, Ok(Ok(_))) { &mut passed } else { &mut failed } += 1;
        }
        channel.stop(secs(2)).await;
        assert_eq!(PANICS.get(), 0, "seed {seed}");
    }
    assert!(passed > 300 && failed > 1_000, "{passed} passed and {failed} failed");

    idle().await;
    assert_eq!((node.service.running(), node.server.control().in_flight()), (0, 0));
    network.filter(|_| ());
    node.service.script(|_| Ok(()));
    put(&network.channel("a:1")).await.unwrap();
}
