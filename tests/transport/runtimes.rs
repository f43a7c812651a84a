//! A channel that is used from several runtimes, or from none.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};

use futures_util::stream::{self, StreamExt};
use retune::{Channel, Shape, Target};
use retune_tests::{call, note, secs};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tonic::Code;

use retune_tests::node::{Node, assert_fails, put};

/// A server on a runtime that runs by itself.
fn server() -> (Node, Runtime) {
    let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    (runtime.block_on(Node::on_loopback(|it| it)), runtime)
}

/// A runtime that runs only while it is blocked on.
fn on_demand() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn put_on(runtime: &Runtime, channel: &Channel) {
    runtime.block_on(async { timeout(secs(20), put(channel)).await }).unwrap().unwrap();
}

fn with_no_runtime<T>(work: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut work) = (Arc::new(Unpark(thread::current())).into(), pin!(work));
    loop {
        match work.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

#[test]
fn a_channel_starts_again_on_the_next_calls_runtime_when_its_own_has_ended() {
    let (node, _runtime) = server();
    let address = node.address();
    let sets = stream::iter([Ok::<_, String>([address])]).chain(stream::pending());
    let builders = [
        Channel::builder(address),
        Channel::builder("orders.test:1").resolver(move |_, _| async move { Ok(vec![address]) }),
        Channel::builder(Target::stream("orders", sets)),
    ];
    for builder in builders {
        let channel = on_demand().block_on(async { builder.build().unwrap() });
        for _ in 0..3 {
            put_on(&on_demand(), &channel);
        }
    }
}

#[test]
fn a_first_call_from_a_runtime_that_then_idles_or_ends_does_not_move_the_channel() {
    let (node, own) = server();
    let channel = own.block_on(async { Channel::builder(node.address()).build().unwrap() });
    let first = on_demand();
    put_on(&first, &channel);
    put_on(&own, &channel);
    drop(first);
    put_on(&own, &channel);
    let peers: Vec<_> = node.service.arrivals().iter().map(|it| it.remote_addr).collect();
    assert_eq!(peers, [peers[0]; 3]);
}

#[test]
fn a_call_needs_no_runtime_of_its_own() {
    let (node, own) = server();
    let channel = own.block_on(async { Channel::builder(node.address()).build().unwrap() });
    for shape in [Shape::Unary, Shape::Duplex] {
        with_no_runtime(call(channel.clone(), shape, note(""))).unwrap();
    }
}

#[test]
fn with_no_usable_runtime_a_call_fails_and_a_later_one_works() {
    let (node, _runtime) = server();
    let channel = Channel::builder(node.address()).build().unwrap();
    assert_fails(with_no_runtime(put(&channel)), Code::Unavailable, "needs a tokio runtime");
    let bare = Builder::new_current_thread().build().unwrap();
    assert_fails(bare.block_on(put(&channel)), Code::Unavailable, "panicked");
    drop(bare);
    put_on(&on_demand(), &channel);
}

#[test]
fn a_call_that_is_waiting_when_the_channels_runtime_ends_goes_on() {
    let ((node, other), own) = (server(), on_demand());
    let channel = own.block_on(async { Channel::builder(node.address()).build().unwrap() });
    let mut call = pin!(put(&channel));
    // The channel's task is spawned on the runtime that built it, which never runs that task.
    other.block_on(async { assert!(futures_util::FutureExt::now_or_never(&mut call).is_none()) });
    drop(own);
    other.block_on(async { timeout(secs(20), call).await }).unwrap().unwrap();
}
