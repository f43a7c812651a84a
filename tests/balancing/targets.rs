//! Targets as users write them.

use std::io;

use retune::{Channel, ChannelBuilder, Target};
use retune_tests::pki::Authority;
use retune_tests::{idle, raw};
use tokio::io::DuplexStream;
use tokio::sync::mpsc;
use tonic::Code;

use retune_tests::network::Network;
use retune_tests::node::{Node, assert_fails, assert_invalid, put};

#[tokio::test]
async fn every_form_of_a_tcp_target_reaches_the_server() {
    let node = Node::on_loopback(|server| server).await;
    let port = node.address().port();
    let forms = "127.0.0.1:N http://127.0.0.1:N http://127.0.0.1:N/ HTTP://localhost:N localhost:N \
        dns:///localhost:N dns:localhost:N ipv4:127.0.0.1:N 127.0.0.1:N,http://localhost:N";
    let texts = forms.split(' ').map(|form| form.replace(":N", &format!(":{port}")).into());
    let uri: http::Uri = format!("http://127.0.0.1:{port}").parse().unwrap();
    for target in texts.chain([node.address().into(), uri.into(), Target::list([node.address()])]) {
        let name = format!("{target:?}");
        put(&Channel::builder(target).build().unwrap()).await.expect(&name);
    }
}

/// The URI that a connector is given, which shows how the target was read.
async fn dialled(channel: ChannelBuilder) -> String {
    let (seen, mut uris) = mpsc::unbounded_channel();
    let channel = channel.connector(move |uri| {
        _ = seen.send(uri.to_string());
        async { Err::<DuplexStream, _>(io::Error::other("no route")) }
    });
    assert_fails(put(&channel.build().unwrap()).await, Code::Unavailable, "no route");
    uris.recv().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_connector_is_given_the_scheme_host_and_port() {
    for target in ["[::1]:7", "ipv6:[::1]:7", "http://[::1]:7", "dns:///[::1]:7"] {
        assert_eq!(dialled(Channel::builder(target)).await, "http://[::1]:7/");
    }
    assert_eq!(dialled(Channel::builder("dns:53")).await, "http://dns:53/");
    let secure = Channel::builder("https://orders.test").tls(Authority::default().trusted());
    assert_eq!(dialled(secure).await, "https://orders.test:443/");
    assert_eq!(dialled(Channel::builder("dns:///orders.test")).await, "http://orders.test:443/");
}

#[tokio::test(start_paused = true)]
async fn a_missing_port_is_the_schemes_default() {
    let tls = Authority::default().trusted();
    for (channel, name) in [
        (Channel::builder("http://orders.test"), "orders.test:80"),
        (Channel::builder("https://orders.test").tls(tls), "orders.test:443"),
        (Channel::builder("dns:///orders.test"), "orders.test:443"),
    ] {
        let channel = channel.resolver(|_, _| async { Ok(vec![]) }).build().unwrap();
        let message = format!("cannot resolve {name}: it has no addresses");
        assert_fails(put(&channel).await, Code::Unavailable, &message);
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_lists_scheme_covers_each_address_in_it() {
    for (target, expected) in [
        ("ipv4:127.0.0.1,127.0.0.2", ["127.0.0.1:443", "127.0.0.2:443"].as_slice()),
        (
            "ipv4:127.0.0.1:7,127.0.0.2:8,127.0.0.3",
            &["127.0.0.1:7", "127.0.0.2:8", "127.0.0.3:443"],
        ),
        ("ipv6:::1,[::2]:7,::3,[::4]", &["[::1]:443", "[::2]:7", "[::3]:443", "[::4]:443"]),
    ] {
        let network = Network::default();
        let (seen, mut uris) = mpsc::unbounded_channel();
        let _node = network.serve("a");
        let channel = Channel::builder(target).connector(move |uri| {
            _ = seen.send(uri.authority().unwrap().to_string());
            std::future::ready(network.dial("a"))
        });
        let channel = channel.build().unwrap();
        put(&channel).await.unwrap();
        idle().await;
        let mut dialled: Vec<_> = std::iter::from_fn(|| uris.try_recv().ok()).collect();
        dialled.sort();
        assert_eq!(dialled, expected);
    }
}

#[test]
fn a_bad_target_is_refused_with_its_fault() {
    for (target, fault) in [
        ("", "the host is missing"),
        (":50051", "the host is missing"),
        ("dns:///", "the host is missing"),
        ("a:1,,b:2", "\"\": the host is missing"),
        ("orders", "\"orders\": the port is missing"),
        ("a:1,orders", "\"orders\": the port is missing"),
        ("ipv4:127.0.0.1,dns:a,orders", "\"orders\": the port is missing"),
        ("orders:0", "from 1 to 65535"),
        ("orders:65536", "from 1 to 65535"),
        ("orders:http", "from 1 to 65535"),
        ("::1", "needs brackets"),
        ("[::g]:1", "neither an IP address nor a host name"),
        ("two words:1", "bad host"),
        ("http://orders:1/v1", "no path or user"),
        ("http://me@orders:1", "no path or user"),
        ("grpc://orders:1", "the scheme must be one of http:// https://"),
        ("dns://resolver.test/orders:1", "write dns:///host:port"),
        ("https://orders", "it needs TLS"),
        ("unix:", "path is missing"),
    ] {
        assert_invalid(Channel::builder(target).build(), fault);
    }
    let secure = Channel::builder("http://orders").tls(Authority::default().trusted());
    assert_invalid(secure.build(), "it says plain text, but the channel has TLS");
}

#[tokio::test(start_paused = true)]
async fn a_request_has_the_protocols_headers_and_the_builders_names() {
    let (seen, mut heads) = mpsc::unbounded_channel();
    let channel = raw::channel(move |request, _| {
        _ = seen.send(request.into_parts().0);
        async {}
    });
    _ = put(&channel.authority("shop.test:1").user_agent("till/2").build().unwrap()).await;

    let head = heads.recv().await.unwrap();
    assert_eq!(head.method, "POST");
    assert_eq!(head.uri, "http://shop.test:1/echo.Echo/Put");
    assert_eq!(head.headers["te"], "trailers");
    assert_eq!(head.headers["content-type"], "application/grpc");
    assert!(head.headers["user-agent"].as_bytes().starts_with(b"till/2 grpc-rust-retune/"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_abstract_socket_can_be_bound_and_reached() {
    let address = format!("unix-abstract:retune-test-{}", std::process::id());
    let service = retune_tests::EchoServer::new(retune_tests::Service::default());
    let server = retune::Server::builder().add_service(service).bind(&address).await.unwrap();
    let channel = Channel::builder(&address).build().unwrap();
    put(&channel).await.unwrap();
    assert_eq!(channel.control().report().endpoints[0].address, address);

    // The kernel knows the socket by exactly that name.
    let name = address.replace("unix-abstract:", "\0");
    tokio::net::UnixStream::connect(name).await.unwrap();
    server.stop(std::time::Duration::ZERO).await;
    assert_invalid(Channel::builder("unix-abstract:").build(), "name is missing");
}
