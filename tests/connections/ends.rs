//! What open calls hear when their server goes away.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll};

use futures_util::StreamExt;
use retune::{Listener, Server, Shape};
use retune_tests::link::{Link, put};
use retune_tests::{EchoServer, HOLD, Service, call, note, secs, until};
use tokio::io::{AsyncRead, AsyncWrite, DuplexStream, ReadBuf};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tonic::Code;
use tonic::service::Routes;
use tonic::transport::server::Connected;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::assert_fails;

#[tokio::test(start_paused = true)]
async fn a_health_watch_hears_not_serving_at_stop_and_ends_at_once() {
    for is_behind_a_router in [false, true] {
        let (link, (_reporter, health)) =
            (Link::default(), tonic_health::server::health_reporter());
        let (server, _) = link.serve(|server| match is_behind_a_router {
            true => server.add_routes(Routes::new(health)),
            false => server.add_service(health),
        });
        let watch = HealthClient::new(link.channel()).watch(HealthCheckRequest::default()).await;
        let mut statuses = watch.unwrap().into_inner().map(|reply| reply.map(|it| it.status()));
        assert_eq!(statuses.next().await.unwrap().unwrap(), ServingStatus::Serving);

        let start = Instant::now();
        server.stop(secs(30)).await;
        assert_eq!(start.elapsed(), secs(0));
        assert_eq!(statuses.next().await.unwrap().unwrap(), ServingStatus::NotServing);
        assert_fails(statuses.next().await.unwrap(), Code::Unavailable, "stopped");
    }
}

type Hook = Arc<Mutex<Option<Box<dyn FnOnce() + Send>>>>;

/// Runs the hook, if one is set, before its next read.
struct Hooked(DuplexStream, Hook);

impl Connected for Hooked {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Hooked {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let hook = self.1.lock().unwrap().take();
        hook.into_iter().for_each(|hook| hook());
        Pin::new(&mut self.0).poll_read(cx, into)
    }
}

impl AsyncWrite for Hooked {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

/// One worker is in the middle of the connection's task while the other drops the calls' tasks.
#[tokio::test]
async fn calls_fail_as_unavailable_when_the_servers_runtime_ends_without_a_stop() {
    for shape in [Shape::Unary, Shape::Duplex] {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(2).enable_all().build().unwrap();
        let (link, service, hook) = (Link::default(), Service::default(), Hook::default());
        let hooks = Arc::clone(&hook);
        let sockets = link.listen().map(move |io| io::Result::Ok(Hooked(io, Arc::clone(&hooks))));
        let _server = {
            let _entered = runtime.enter();
            let server = Server::builder().add_service(EchoServer::new(service.clone()));
            server.serve(Listener::from_stream(sockets)).unwrap()
        };
        let channel = link.channel();
        let held = tokio::spawn(call(channel.clone(), shape, note(HOLD)));
        service.hold.reached().await;

        let ((is_reading, reading), (resume, resumed)) = (oneshot::channel(), mpsc::channel());
        *hook.lock().unwrap() = Some(Box::new(move || {
            is_reading.send(()).unwrap();
            resumed.recv().unwrap()
        }));
        let late = tokio::spawn(async move { put(&channel, 0, secs(60)).await });
        reading.await.unwrap();
        runtime.shutdown_background();
        until(|| service.running() == 0).await;
        resume.send(()).unwrap();
        assert_fails(held.await.unwrap(), Code::Unavailable, "");
        assert_fails(late.await.unwrap(), Code::Unavailable, "");
    }
}
