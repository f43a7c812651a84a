//! Retry after a first attempt that was a direct call, whose request the transport gives back.

use std::future::{pending, poll_fn};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use h2::Reason;
use http::{HeaderMap, Response};
use retune::{
    Call, Chain, MaxAttempts, Retry, RetryOptions, StartInterceptor, Throttle, WaitForReady,
};
use retune_tests::network::Network;
use retune_tests::peers::grpc_response;
use retune_tests::{EchoClient, HOLD, Note, idle, methods, millis, note, raw, secs};
use tokio::time::Instant;
use tonic::{Code, Request, Status};

use crate::steady;

struct Team(Arc<AtomicUsize>);

impl StartInterceptor for Team {
    fn on_start(&self, call: &mut Call) -> Result<(), Status> {
        self.0.fetch_add(1, Ordering::Relaxed);
        call.metadata_mut().append("x-tag", "team".parse().unwrap());
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Failure {
    Refusal,
    Reset,
    EarlyRejection,
    PartialReply,
    Pushback,
    Trailers,
    LateTrailers,
    ErrorPage,
}

type Seen = Arc<Mutex<Vec<(Instant, HeaderMap)>>>;

/// A server that fails this many requests in this way, and then echoes.
fn failing(failure: Failure, times: usize) -> (retune::ChannelBuilder, Seen) {
    let seen = Seen::default();
    let log = Arc::clone(&seen);
    let channel = raw::channel(move |request, mut respond| {
        let (head, mut body) = request.into_parts();
        assert_eq!((head.method.as_str(), head.uri.path()), ("POST", retune_tests::GET));
        let mut log = log.lock().unwrap();
        log.push((Instant::now(), head.headers));
        let failure = (log.len() <= times).then_some(failure);
        async move {
            let busy = || grpc_response().header("grpc-status", "14");
            let only = match failure {
                Some(Failure::Refusal) => return respond.send_reset(Reason::REFUSED_STREAM),
                Some(Failure::EarlyRejection) => Some(busy()),
                Some(Failure::Pushback) => Some(busy().header("grpc-retry-pushback-ms", "700")),
                Some(Failure::ErrorPage) => Some(Response::builder().status(503)),
                _ => None,
            };
            if let Some(head) = only {
                return drop(respond.send_response(head.body(()).unwrap(), true));
            }
            let mut message = Vec::new();
            while let Some(data) = body.data().await {
                let data = data.unwrap();
                body.flow_control().release_capacity(data.len()).unwrap();
                message.extend(data);
            }
            let mut stream = raw::begin(&mut respond);
            match failure {
                None => stream.send_data(message.into(), false).unwrap(),
                Some(Failure::Trailers) => {}
                Some(Failure::LateTrailers) => idle().await,
                Some(_) => {
                    message.pop();
                    stream.send_data(message.into(), false).unwrap();
                    idle().await;
                }
            }
            if failure == Some(Failure::Reset) {
                return stream.send_reset(Reason::REFUSED_STREAM);
            }
            let code = if failure.is_some() { "14" } else { "0" };
            stream.send_trailers(raw::fields(&[("grpc-status", code)])).unwrap();
            _ = poll_fn(|cx| stream.poll_reset(cx)).await;
        }
    });
    (channel.methods(methods()), seen)
}

const FAILURES: [Failure; 8] = [
    Failure::Refusal,
    Failure::Reset,
    Failure::EarlyRejection,
    Failure::PartialReply,
    Failure::Pushback,
    Failure::Trailers,
    Failure::LateTrailers,
    Failure::ErrorPage,
];

#[tokio::test(start_paused = true)]
async fn the_second_attempt_repeats_the_first_however_that_failed() {
    for failure in FAILURES {
        for (size, has_deadline) in [(5, true), (5, false), (3 << 20, true)] {
            // One refusal is only a resend.
            let times = if failure == Failure::Refusal { 2 } else { 1 };
            let ((channel, seen), starts) = (failing(failure, times), Arc::default());
            let chain = Chain::new().with(Team(Arc::clone(&starts)));
            let channel = channel.retry(steady(2)).interceptors(chain).build().unwrap();
            let sent = Note { payload: vec![7; size], ..note("hello") };
            let (mut request, start) = (Request::new(sent.clone()), Instant::now());
            request.metadata_mut().append("x-tag", "own".parse().unwrap());
            request.metadata_mut().append("user-agent", "mine".parse().unwrap());
            if has_deadline {
                request.set_timeout(secs(5));
            }
            let reply = EchoClient::new(channel.clone()).get(request).await;
            assert!(reply.unwrap_or_else(|it| panic!("{failure:?}: {it}")).into_inner() == sent);

            let seen = seen.lock().unwrap().clone();
            assert_eq!(seen.len(), times + 1, "{failure:?}");
            let ((_, mut first), (at, mut last)) = (seen[0].clone(), seen[times].clone());
            assert_eq!(last.remove("grpc-previous-rpc-attempts").unwrap(), "1", "{failure:?}");
            assert_eq!(first.remove("grpc-timeout").is_some(), has_deadline);
            if let Some(left) = last.remove("grpc-timeout").filter(|_| has_deadline) {
                let left = retune::internals::parse_timeout(left.as_bytes()).unwrap();
                assert_eq!(at + left, start + secs(5), "{failure:?}");
            }
            assert_eq!(first, last, "{failure:?}");
            assert!(last.get_all("x-tag").iter().eq(["own", "team"]));
            assert_eq!(at - start >= millis(700), failure == Failure::Pushback);
            assert_eq!(starts.load(Ordering::Relaxed), 1);
            assert_eq!((channel.control().replay_bytes(), channel.control().in_flight()), (0, 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn max_attempts_and_the_throttle_count_the_first_attempt_however_that_failed() {
    for failure in FAILURES.into_iter().filter(|it| *it != Failure::Refusal) {
        let (channel, seen) = failing(failure, usize::MAX);
        let channel = channel.retry(steady(4)).build().unwrap();
        let attempts = async |asked| {
            let mut request = Request::new(note("hello"));
            request.extensions_mut().insert(MaxAttempts(asked));
            EchoClient::new(channel.clone()).get(request).await.unwrap_err();
            seen.lock().unwrap().drain(..).count()
        };
        assert_eq!([attempts(1).await, attempts(2).await, attempts(9).await], [1, 2, 4]);
        let throttle = Throttle { max_tokens: 6, token_ratio: 0.1 };
        channel.control().set_retry(steady(4).throttled(throttle)).unwrap();
        assert_eq!([attempts(9).await, attempts(9).await], [3, 1], "{failure:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_found_no_connection_is_whole_on_its_next_attempt() {
    let network = Network::default();
    let options =
        RetryOptions { initial_backoff: secs(30), max_backoff: secs(30), ..Default::default() };
    let channel = network.builder("a:1").methods(methods()).retry(Retry::BuiltIn(options));
    let mut client = EchoClient::new(channel.build().unwrap());
    let mut request = Request::new(note("hello"));
    request.metadata_mut().append("x-tag", "own".parse().unwrap());
    let reply = tokio::spawn(async move { client.get(request).await });
    idle().await;
    let node = network.serve("a");
    assert_eq!(reply.await.unwrap().unwrap().into_inner(), note("hello"));
    let [arrival] = &node.service.arrivals()[..] else { panic!("one arrival") };
    assert_eq!(arrival.header("x-tag"), Some("own"));
    assert!(arrival.header("grpc-previous-rpc-attempts").is_some());
}

#[tokio::test(start_paused = true)]
async fn a_later_attempt_still_waits_for_ready() {
    for waits in [true, false] {
        let network = Network::default();
        let first = network.serve("a");
        let channel = network.builder("a:1").methods(methods()).retry(steady(2)).build().unwrap();
        let mut request = Request::new(note(HOLD));
        request.extensions_mut().insert(WaitForReady(waits));
        request.set_timeout(secs(60));
        let reply = tokio::spawn(async move { EchoClient::new(channel).get(request).await });
        first.service.hold.reached().await;
        first.server.stop(millis(0)).await;
        let code = reply.await.unwrap().unwrap_err().code();
        assert_eq!(code, if waits { Code::DeadlineExceeded } else { Code::Unavailable });
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_whose_trailers_never_come_ends_at_the_deadline_or_the_stop() {
    for (has_deadline, code) in [(true, Code::DeadlineExceeded), (false, Code::Unavailable)] {
        let channel = raw::channel(|_request, mut respond| async move {
            let mut stream = raw::begin(&mut respond);
            stream.send_data(raw::framed(&note("hello")), false).unwrap();
            pending::<()>().await;
        });
        let channel = channel.methods(methods()).retry(steady(3)).build().unwrap();
        let (mut request, mut client) =
            (Request::new(note("hello")), EchoClient::new(channel.clone()));
        if has_deadline {
            request.set_timeout(secs(1));
        }
        let reply = tokio::spawn(async move { client.get(request).await });
        idle().await;
        channel.stop(secs(2)).await;
        assert_eq!(reply.await.unwrap().unwrap_err().code(), code);
        assert_eq!(channel.control().in_flight(), 0);
    }
}
