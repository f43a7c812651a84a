//! A channel and two servers, with nginx's `grpc_pass` or haproxy between them.
//!
//! ```text
//! cargo test --test proxies -- --ignored
//! ```

#![cfg(unix)]

mod load;
mod proxy;

use std::net::SocketAddr;

use retune::{Server, Shape};
use retune_tests::node::{Node, assert_fails, put_request, reserve_port};
use retune_tests::{EchoServer, Note, SHAPES, Service, call, methods, note, open_chat, secs};
use tokio::net::TcpSocket;
use tonic::{Code, Request, Status};

use crate::load::Load;
use crate::proxy::{Program, Proxy};

/// Makes `nginx` and `haproxy` tests of each `async fn(Program)` named.
macro_rules! through_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs nginx"]
            async fn nginx() {
                super::$test(super::Program::Nginx { keepalive: true }).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs haproxy"]
            async fn haproxy() {
                super::$test(super::Program::Haproxy).await;
            }
        }
    )*};
}

through_both!(
    every_shape_gets_its_replies_or_its_status,
    metadata_copied_from_http_1_is_accepted,
    reloads_of_the_proxy_lose_no_call,
    fifty_graceful_stops_lose_no_call,
);

/// A server whose port stays reserved for its successors.
struct Backend {
    node: Node,
    _reserved_port: TcpSocket,
}

async fn serve(address: SocketAddr) -> Node {
    let service = Service::default();
    let server = Server::builder().methods(methods()).add_service(EchoServer::new(service.clone()));
    Node { server: server.bind(address).await.unwrap(), service }
}

async fn start(program: Program) -> (Proxy, [Backend; 2]) {
    let backend = async || {
        let (address, _reserved_port) = reserve_port();
        Backend { node: serve(address).await, _reserved_port }
    };
    let backends = [backend().await, backend().await];
    (Proxy::start(program, backends.each_ref().map(|it| it.node.address())).await, backends)
}

fn hits(backends: &[Backend]) -> usize {
    backends.iter().map(|backend| backend.node.hits()).sum()
}

async fn every_shape_gets_its_replies_or_its_status(program: Program) {
    let (proxy, backends) = start(program).await;
    let channel = proxy.channel();
    // The larger size is past every window and buffer of both proxies.
    for size in [0, 2 << 20] {
        let sent = Note { payload: vec![7; size], number: 3, ..note("hello") };
        for shape in SHAPES {
            let expected = match shape {
                Shape::ClientStreaming => vec![Note { number: 1, ..sent.clone() }],
                Shape::ServerStreaming => vec![sent.clone(); 3],
                Shape::OneWay => vec![],
                _ => vec![sent.clone()],
            };
            let replies = call(channel.clone(), shape, sent.clone()).await.unwrap();
            assert!(replies == expected, "{shape:?} of {size} bytes");
        }
    }
    let mut arrivals = 0;
    retune_tests::until(|| {
        arrivals += hits(&backends);
        arrivals == 2 * SHAPES.len()
    })
    .await;

    // A duplex call gets its replies while its request is still open.
    let (requests, mut replies) = open_chat(&channel).await;
    drop(requests);
    assert_eq!(replies.message().await.unwrap(), None);

    backends.iter().for_each(|it| it.node.service.fail_with(Status::not_found("no such order")));
    for shape in SHAPES.into_iter().filter(|shape| *shape != Shape::OneWay) {
        assert_fails(call(channel.clone(), shape, note("")).await, Code::NotFound, "no such order");
    }
}

async fn metadata_copied_from_http_1_is_accepted(program: Program) {
    let (proxy, _backends) = start(program).await;
    let mut request = Request::new(note("hello"));
    for (name, value) in [("host", "shop.example"), ("connection", "close"), ("accept", "*/*")] {
        request.metadata_mut().insert(name, value.parse().unwrap());
    }
    put_request(&proxy.channel(), request).await.unwrap();
}

async fn reloads_of_the_proxy_lose_no_call(program: Program) {
    let (mut proxy, backends) = start(program).await;
    let channel = proxy.channel();
    let (requests, mut replies) = open_chat(&channel).await;
    let load = Load::start(&channel);
    for round in 1..=5 {
        load.until(|tally| tally.served >= 200 * round).await;
        proxy.reload(&load).await;
    }
    assert_eq!(load.finish().await + 1, hits(&backends), "each call ran once");

    // The first worker has stayed for the stream that was open all along.
    requests.send(note("still here")).unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(note("still here")));
}

async fn fifty_graceful_stops_lose_no_call(program: Program) {
    let (proxy, mut backends) = start(program).await;
    let (load, mut runs) = (Load::start(&proxy.channel()), 0);
    for round in 0..50 {
        let (node, enough) = (&mut backends[round % 2].node, runs + 100);
        load.until(|_| {
            runs += node.hits();
            runs >= enough
        })
        .await;
        node.server.stop(secs(30)).await;
        runs += node.hits();
        *node = serve(node.address()).await;
        // The other backend's earlier calls do not count as load at its own stop.
        runs += hits(&backends);
    }
    assert_eq!(load.finish().await, runs + hits(&backends), "each call ran once");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nginx"]
async fn fifty_graceful_stops_lose_no_call_when_nginx_dials_for_each() {
    fifty_graceful_stops_lose_no_call(Program::Nginx { keepalive: false }).await;
}
