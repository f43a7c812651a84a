//! Calls and stops that meet more than one runtime, or lose their future.

use std::sync::Arc;

use futures_util::FutureExt;
use retune::{Chain, ClientLayer, Shape, from_fn};
use retune_tests::{Checkpoint, EchoClient, Rig, Side, idle, note, on_both_sides, open_chat, secs};
use tokio::runtime::{Builder, Runtime};
use tokio::time::Instant;
use tonic::Code;
use tower::Layer;

on_both_sides!(a_stop_that_is_dropped_halfway_still_ends_calls_at_the_grace);

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().start_paused(true).build().unwrap()
}

async fn a_stop_that_is_dropped_halfway_still_ends_calls_at_the_grace(side: Side) {
    for names in ["", "A"] {
        let rig = Rig::new();
        rig.set_chain(side, names);
        let (held, start) = (rig.hold(Shape::Unary).await, Instant::now());
        tokio::time::timeout(secs(1), rig.stop(side, secs(5))).await.unwrap_err();
        assert_eq!(held.await.unwrap().unwrap_err().code(), Code::Unavailable);
        assert_eq!(start.elapsed(), secs(5));
    }
}

#[test]
fn a_stream_whose_interceptor_is_woken_from_a_runtime_that_ends_goes_on() {
    for side in [Side::Client, Side::Server] {
        let (home, signal) = (runtime(), Checkpoint::default());
        let heard = signal.clone();
        let listener = from_fn("listener", move |call, next| {
            let heard = heard.clone();
            Box::pin(async move { tokio::join!(next.run(call), heard.pass()).0 })
        });
        let (_rig, (sender, mut replies)) = home.block_on(async {
            let rig = Rig::new();
            rig.set_interceptors(side, Chain::new().with(listener)).unwrap();
            let chat = open_chat(&rig.channel).await;
            (rig, chat)
        });
        runtime().block_on(async {
            signal.release();
            idle().await;
        });
        home.block_on(async {
            sender.send(note("still here")).unwrap();
            assert_eq!(replies.message().await.unwrap(), Some(note("still here")));
            drop(sender);
            assert_eq!(replies.message().await.unwrap(), None);
        });
    }
}

#[test]
fn a_call_from_no_runtime_keeps_its_deadline_on_the_channels() {
    let home = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    for names in ["", "A"] {
        let rig = home.block_on(async { Rig::new() });
        rig.set_chain(Side::Client, names);
        let mut client = rig.client();
        let held = client.get(crate::with_timeout(retune_tests::HOLD, retune_tests::millis(20)));
        assert_eq!(block_on_no_runtime(held).unwrap_err().code(), Code::DeadlineExceeded);
        assert_eq!(block_on_no_runtime(rig.get()).unwrap(), note("hello"));
    }
}

fn block_on_no_runtime<T>(work: impl Future<Output = T>) -> T {
    struct Unpark(std::thread::Thread);

    impl std::task::Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let (waker, mut work) = (Arc::new(Unpark(std::thread::current())).into(), std::pin::pin!(work));
    loop {
        match work.poll_unpin(&mut std::task::Context::from_waker(&waker)) {
            std::task::Poll::Ready(output) => return output,
            std::task::Poll::Pending => std::thread::park(),
        }
    }
}

#[test]
fn a_layer_built_on_no_runtime_or_on_one_that_has_ended_takes_the_next_calls() {
    let journal = retune_tests::Journal::default();
    let layer = ClientLayer::builder().interceptors(journal.chain("A")).build().unwrap();
    for _ in 0..2 {
        runtime().block_on(async {
            let rig = Rig::new();
            let mut client = EchoClient::new(layer.layer(rig.channel.clone()));
            tokio::select! {
                _ = client.get(note(retune_tests::HOLD)) => panic!("the call was held"),
                () = rig.service.hold.reached() => {}
            }
            journal.expect("A A:Cancelled").await;
        });
    }
}

#[test]
fn the_stock_fault_delays_a_call_that_is_made_outside_any_runtime() {
    let home = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let rig = home.block_on(async { Rig::new() });
    let fault = retune::stock::Fault::delay(1.0, retune_tests::millis(1)).unwrap();
    rig.set_interceptors(Side::Client, Chain::new().with(fault)).unwrap();
    block_on_no_runtime(rig.get()).unwrap();
}
