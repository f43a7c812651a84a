//! Real sockets of each kind, and what handlers learn about them.

use retune::{Channel, Server};
use retune_tests::{EchoServer, Service, secs};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tonic::{Code, Request};

use retune_tests::node::{Node, assert_fails, assert_invalid, put, reserve_port};

#[tokio::test]
async fn a_refused_connection_is_unavailable_and_names_the_address() {
    let (address, _reserved) = reserve_port();
    let channel = Channel::builder(address).build().unwrap();
    let message = format!("cannot connect to {address}: Connection refused");
    assert_fails(put(&channel).await, Code::Unavailable, &message);
    assert_fails(channel.connect().await, Code::Unavailable, &message);
}

#[tokio::test]
async fn a_handler_sees_both_ends_of_its_connection() {
    let (seen, mut ends) = mpsc::unbounded_channel();
    let echo = EchoServer::with_interceptor(Service::default(), move |request: Request<()>| {
        _ = seen.send((request.remote_addr(), request.local_addr()));
        Ok(request)
    });
    let server = Server::builder().add_service(echo).bind("127.0.0.1:0").await.unwrap();
    let (address, (dialled, mut sources)) = (server.local_addr(), mpsc::unbounded_channel());
    let channel =
        Channel::builder("anything:1").connector(move |_| {
            let dialled = dialled.clone();
            async move {
                TcpStream::connect(address).await.inspect(|it| _ = dialled.send(it.local_addr()))
            }
        });

    put(&channel.build().unwrap()).await.unwrap();
    assert_eq!(ends.recv().await.unwrap(), (sources.recv().await.unwrap().ok(), Some(address)));
}

#[tokio::test]
#[ignore = "needs IPv6 on the loopback interface"]
async fn an_ipv6_address_is_served_and_dialled() {
    let listener = TcpListener::bind("[::1]:0").await.unwrap();
    let node = Node::serve(listener, |server| server);
    put(&Channel::builder(node.address()).build().unwrap()).await.unwrap();
    assert!(node.service.arrivals()[0].remote_addr.unwrap().is_ipv6());
}

#[tokio::test]
async fn tcp_keepalive_settings_are_ones_that_the_system_takes() {
    for (time, probes) in [(secs(1), 1), (secs(32_767), 127)] {
        let node =
            Node::on_loopback(|it| it.tcp_keepalive(time).tcp_keepalive_probes(time, probes)).await;
        let channel = Channel::builder(node.address()).tcp_keepalive(time);
        // Either side closes a socket that refuses its options, which fails the call.
        put(&channel.tcp_keepalive_probes(time, probes).build().unwrap()).await.unwrap();
    }
}

/// The test blocks the server's only thread, so the system has to queue every connection.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_burst_of_connections_fits_the_backlog() {
    let most = std::fs::read_to_string("/proc/sys/net/core/somaxconn").unwrap();
    let burst = most.trim().parse::<usize>().unwrap().min(300);
    let bound = Server::builder().bind("127.0.0.1:0").await.unwrap();
    let given = Server::builder().serve(TcpListener::bind("127.0.0.1:0").await.unwrap()).unwrap();
    for address in [bound.local_addr(), given.local_addr()] {
        let connect = |_| std::net::TcpStream::connect_timeout(&address, secs(5)).ok();
        let queued: Vec<_> = (0..burst).map_while(connect).collect();
        assert_eq!(queued.len(), burst);
    }
}

/// Each dial blocks the server's only thread, so the stop begins before tokio hears of the dial.
#[cfg(unix)]
#[tokio::test]
async fn a_stop_greets_a_connection_that_is_still_in_the_backlog() {
    use std::io::Read;

    async fn check<T: Read + Send + 'static>(server: Server, dial: impl FnOnce(&Server) -> T) {
        tokio::task::yield_now().await;
        let mut socket = dial(&server);
        let greeting = tokio::task::spawn_blocking(move || socket.read_exact(&mut [0; 9]));
        server.stop(secs(30)).await;
        greeting.await.unwrap().unwrap();
    }

    let over_tcp = |server: &Server| std::net::TcpStream::connect(server.local_addr()).unwrap();
    check(Server::builder().bind("127.0.0.1:0").await.unwrap(), over_tcp).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    check(Server::builder().serve(listener).unwrap(), over_tcp).await;

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("echo.sock");
    let server = Server::builder().bind(format!("unix:{}", path.display())).await.unwrap();
    check(server, |_| std::os::unix::net::UnixStream::connect(&path).unwrap()).await;
}

#[tokio::test]
async fn a_stop_leaves_a_shared_listening_socket_fit_for_a_successor() {
    let shared = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    shared.set_nonblocking(true).unwrap();
    for _ in 0..2 {
        let node =
            Node::serve(TcpListener::from_std(shared.try_clone().unwrap()).unwrap(), |it| it);
        put(&Channel::builder(node.address()).build().unwrap()).await.unwrap();
        node.server.stop(secs(30)).await;
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_abstract_unix_socket_is_served() {
    let name = format!("retune-listener-{}", std::process::id());
    let server = Server::builder().add_service(EchoServer::new(Service::default()));
    let _server = server.bind(format!("unix-abstract:{name}")).await.unwrap();
    let channel = Channel::builder("anything:1")
        .connector(move |_| tokio::net::UnixStream::connect(format!("\0{name}")));
    put(&channel.build().unwrap()).await.unwrap();
}

#[tokio::test]
async fn a_port_in_use_is_an_error_that_names_it() {
    let node = Node::on_loopback(|server| server).await;
    let second = Server::builder().bind(node.address()).await;
    assert_invalid(second, &format!("cannot listen on \"{}\"", node.address()));
}

#[cfg(unix)]
#[tokio::test]
async fn a_unix_socket_is_served_and_its_file_removed_at_stop() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("echo.sock");
    for scheme in ["unix:", "unix://"] {
        let address = format!("{scheme}{}", path.display());
        let server = Server::builder().add_service(EchoServer::new(Service::default()));
        let server = server.bind(&address).await.unwrap();
        let channel = Channel::builder(&address).build().unwrap();
        put(&channel).await.unwrap();

        server.stop(secs(30)).await;
        assert!(!path.exists());
        assert_fails(put(&channel).await, Code::Unavailable, "echo.sock");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_users_own_unix_listener_gives_handlers_the_peers_credentials() {
    use tonic::transport::server::UdsConnectInfo;

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("echo.sock");
    let echo = EchoServer::with_interceptor(Service::default(), |request: Request<()>| {
        let peer = request.extensions().get::<UdsConnectInfo>().unwrap().peer_cred.unwrap();
        assert_eq!(peer.pid(), Some(std::process::id() as i32));
        Ok(request)
    });
    let listener = tokio::net::UnixListener::bind(&path).unwrap();
    let _server = Server::builder().add_service(echo).serve(listener).unwrap();
    put(&Channel::builder(format!("unix:{}", path.display())).build().unwrap()).await.unwrap();
}

#[cfg(unix)]
mod socket_files {
    use std::fs;
    use std::os::unix::net::UnixListener;
    use std::path::Path;

    use super::*;

    async fn bind(path: &Path) -> Result<Server, retune::Error> {
        let server = Server::builder().add_service(EchoServer::new(Service::default()));
        server.bind(format!("unix:{}", path.display())).await
    }

    async fn assert_served(path: &Path) {
        put(&Channel::builder(format!("unix:{}", path.display())).build().unwrap()).await.unwrap();
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn one_that_a_crash_left_is_taken_over_by_exactly_one_server() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("echo.sock");
        drop(UnixListener::bind(&path).unwrap());
        let rivals = [(); 8].map(|()| path.clone());
        let rivals = rivals.map(|path| tokio::spawn(async move { bind(&path).await }));
        let servers = futures_util::future::try_join_all(rivals).await.unwrap();
        assert_eq!(servers.iter().flatten().count(), 1);
        assert_served(&path).await;
    }

    #[tokio::test]
    async fn one_in_use_is_left_alone_and_so_is_any_other_kind_of_file() {
        let directory = tempfile::tempdir().unwrap();
        let [live, notes, folder] = ["live", "notes", "folder"].map(|it| directory.path().join(it));
        let _server = bind(&live).await.unwrap();
        fs::write(&notes, "keep me").unwrap();
        fs::create_dir(&folder).unwrap();
        for path in [&live, &notes, &folder] {
            assert_invalid(bind(path).await, "in use");
        }
        assert_served(&live).await;
        assert_eq!(fs::read(notes).unwrap(), b"keep me");
    }

    #[tokio::test]
    async fn a_server_that_stops_leaves_its_successors_in_place() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("echo.sock");
        let old = bind(&path).await.unwrap();
        fs::remove_file(&path).unwrap();
        let _new = bind(&path).await.unwrap();
        old.stop(secs(30)).await;
        assert_served(&path).await;
    }
}
