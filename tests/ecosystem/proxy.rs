//! The manual's connector for an HTTP CONNECT proxy.

use std::io;
use std::net::SocketAddr;

use http::Uri;
use retune::tls::ServerTls;
use retune::{Channel, Server, ServerBuilder, Shape};
use retune_tests::pki::Authority;
use retune_tests::{EchoServer, SHAPES, Service, call, note};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tonic::Code;

async fn tunnel(proxy: SocketAddr, target: Uri) -> io::Result<BufReader<TcpStream>> {
    let target = target.authority().ok_or(io::ErrorKind::InvalidInput)?;
    let mut stream = TcpStream::connect(proxy).await?;
    stream.set_nodelay(true)?;
    let request = format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;

    // The reader is returned, since it may already hold the server's first bytes.
    let mut stream = BufReader::new(stream);
    let mut head = (&mut stream).take(16 << 10).lines();
    let status = head.next_line().await?.unwrap_or_default();
    if !status.split(' ').nth(1).is_some_and(|code| code.starts_with('2')) {
        return Err(io::Error::other(format!("the proxy answered {status:?}")));
    }
    while !head.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?.is_empty() {}
    Ok(stream)
}

/// A proxy that knows one name, `orders.example:443`, which leads to `server`. If `server_is_first`,
/// its answer and the server's first bytes leave in one write.
async fn start_proxy(server: SocketAddr, server_is_first: bool) -> SocketAddr {
    let serve = move |client| async move {
        let mut client = BufReader::new(client);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && client.read_line(&mut head).await? > 0 {}
        if head != "CONNECT orders.example:443 HTTP/1.1\r\nHost: orders.example:443\r\n\r\n" {
            return client.write_all(b"HTTP/1.1 403 Forbidden\r\n\r\n").await;
        }
        let mut server = TcpStream::connect(server).await?;
        let mut answer = b"HTTP/1.1 200 Connection established\r\nVia: test\r\n\r\n".to_vec();
        if server_is_first {
            answer.push(server.read_u8().await?);
        }
        client.write_all(&answer).await?;
        copy_bidirectional(&mut client, &mut server).await.map(drop)
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve(client));
        }
    });
    address
}

async fn start_server(builder: ServerBuilder) -> Server {
    builder.add_service(EchoServer::new(Service::default())).bind("127.0.0.1:0").await.unwrap()
}

/// A server with a certificate for `name`, and a channel to `orders.example` through a proxy.
async fn with_tls(name: &str) -> Result<(Server, Channel), retune::Error> {
    let authority = Authority::default();
    let tls = ServerTls::new(&authority.issue(name).identity())?;
    let server = start_server(Server::builder().tls(tls)).await;
    let (proxy, tls) = (start_proxy(server.local_addr(), false).await, authority.trusted());
    let channel = Channel::builder("https://orders.example")
        .connector(move |target| tunnel(proxy, target))
        .tls(tls)
        .build()?;
    Ok((server, channel))
}

#[tokio::test]
async fn tls_runs_through_the_tunnel() {
    let (_server, channel) = with_tls("orders.example").await.unwrap();
    for shape in SHAPES {
        let replies = call(channel.clone(), shape, note("hello")).await.unwrap();
        assert_eq!(replies.len(), usize::from(shape != Shape::OneWay));
    }
}

#[tokio::test]
async fn the_certificate_must_name_the_target_and_not_the_proxy() {
    let (_server, channel) = with_tls("127.0.0.1").await.unwrap();
    let status = channel.connect().await.unwrap_err();
    assert!(status.message().contains("not valid for name \"orders.example\""), "{status}");
}

#[tokio::test]
async fn bytes_that_come_with_the_proxys_answer_are_kept() {
    let server = start_server(Server::builder()).await;
    let proxy = start_proxy(server.local_addr(), true).await;
    let builder = Channel::builder("orders.example:443");
    let channel = builder.connector(move |target| tunnel(proxy, target)).build().unwrap();
    assert_eq!(call(channel, Shape::Unary, note("hello")).await.unwrap(), [note("hello")]);
}

#[tokio::test]
async fn a_refusal_reaches_the_caller() {
    let server = start_server(Server::builder()).await;
    let proxy = start_proxy(server.local_addr(), false).await;
    let builder = Channel::builder("payments.example:443");
    let channel = builder.connector(move |target| tunnel(proxy, target)).build().unwrap();
    let status = call(channel, Shape::Unary, note("hello")).await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert!(status.message().contains("403 Forbidden"), "{status}");
}
