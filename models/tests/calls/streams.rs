//! Streams: each step is reached, and finds a fault that needs it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use retune::{AnyPolicy, Call, Interceptor, Next, Outcome, ServerPolicy, Shape, from_fn};
use retune_models::calls::{Explorer, History, Scenario, StreamingCall, check};
use tokio::sync::Semaphore;
use tonic::{Code, Request, Status};

use crate::{after, calm, failure, outcomes};

fn chat() -> StreamingCall {
    StreamingCall::duplex(["a", "b"], ["x", "y"])
}

fn feed() -> StreamingCall {
    StreamingCall::server_streaming("a", ["x", "y"])
}

fn upload() -> StreamingCall {
    StreamingCall::client_streaming(["a", "b"])
}

/// The messages that the service got and those that the callers got, each run together.
fn got(history: &History) -> String {
    let text = |message: &bytes::Bytes| String::from_utf8(message.to_vec()).unwrap();
    let requests = String::from_iter(history.requests().map(text));
    format!("{requests}/{}", String::from_iter(history.replies().map(text)))
}

fn code(history: &History) -> Option<i32> {
    history.calls[0].status.as_ref().map(|status| status.code() as i32)
}

/// Refuses the request message `b`.
struct Screen;

impl Interceptor for Screen {
    async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
        call.check_request_messages(|message| match message.bytes() {
            b"b" => Err(Status::permission_denied("b")),
            _ => Ok(()),
        });
        next.run(call).await
    }
}

#[test]
fn every_order_of_the_messages_and_the_half_close_runs_once() {
    let schedules = |count, call: fn() -> StreamingCall| {
        check(|| calm(Scenario::server(|_| {})).streams(count, call())).schedules
    };
    assert_eq!((schedules(1, upload), schedules(1, feed)), (1, 1));
    // The service's two messages fall anywhere among the caller's three steps.
    assert_eq!(schedules(1, chat), 10);
    // Two calls of five steps have 252 interleavings, of which half start them in order.
    assert_eq!(schedules(2, upload), 126);
}

#[test]
fn each_end_gets_the_others_messages_in_every_shape() {
    fn on<P: AnyPolicy>(side: fn() -> Scenario<P>) {
        let plain = || calm(side()).reply("r");
        assert_eq!(outcomes(|| plain().call("/a.B/C", Request::new("a")), got), ["a/r"]);
        for (call, expected) in [(upload(), "ab/r"), (feed(), "a/xy"), (chat(), "ab/xy")] {
            let scenario = || {
                plain().streams(1, call.clone()).stalls(true).finally("all arrived", |history| {
                    let (call, attempt) = (&history.calls[0], &history.calls[0].attempts[0]);
                    (&call.sent, &call.received) == (&attempt.received, &attempt.sent)
                        && (call.half_closed && attempt.half_closed)
                        && code(history) == Some(Code::Ok as i32)
                })
            };
            assert_eq!(outcomes(scenario, got), [expected]);
        }
    }
    on(|| Scenario::client(|_| {}));
    on(|| Scenario::server(|_| {}));
    on(|| Scenario::client(|policy| policy.interceptors.push(retune::stock::Audit::new())));
    on(|| after(|_| async {}));
}

#[test]
fn each_ending_can_fall_between_any_two_messages() {
    type Edit = fn(Scenario<ServerPolicy>) -> Scenario<ServerPolicy>;
    const SECOND: Option<Duration> = Some(Duration::from_secs(1));
    let cases: [(Edit, Option<Code>); 4] = [
        (|it| it.failures([Code::Aborted]), Some(Code::Aborted)),
        (|it| it.cancellation(true), None),
        (|it| it.deadline(SECOND), Some(Code::DeadlineExceeded)),
        (|it| it.stop(SECOND), Some(Code::Unavailable)),
    ];
    for (turn_on, ending) in cases {
        let call = StreamingCall::duplex(["a", "b"], ["x"]);
        let scenario = || turn_on(calm(after(|_| async {}))).streams(1, call.clone());
        let mut seen = outcomes(scenario, |history| (code(history), got(history)));
        seen.retain(|(code, _)| *code == ending.map(|code| code as i32));
        let seen = Vec::from_iter(seen.into_iter().map(|(_, got)| got));
        assert_eq!(seen, ["/", "/x", "a/", "a/x", "ab/", "ab/x"], "{ending:?}");
    }
}

#[test]
fn a_refused_message_ends_the_stream_and_never_reaches_the_service() {
    fn on<P: AnyPolicy>(side: fn() -> Scenario<P>) {
        let call = StreamingCall::duplex(["a", "b", "c"], ["x"]);
        let seen = outcomes(
            || calm(side()).stalls(true).streams(1, call.clone()),
            |history| {
                let attempt = &history.calls[0].attempts[0];
                assert!(!attempt.half_closed && !attempt.in_service);
                assert_eq!(history.calls[0].sent, ["a", "b"]);
                assert_eq!(code(history), Some(Code::PermissionDenied as i32));
                got(history)
            },
        );
        assert_eq!(seen, ["a/", "a/x"]);
    }
    on(|| Scenario::client(|policy| policy.interceptors.push(Screen)));
    on(|| Scenario::server(|policy| policy.interceptors.push(Screen)));
}

#[test]
fn a_stream_of_your_own_has_its_shape_and_metadata_beside_a_unary_call() {
    let shapes = Arc::new(Mutex::new(Vec::new()));
    let scenario = || {
        let shapes = Arc::clone(&shapes);
        let note = from_fn("note", move |call, next| {
            shapes.lock().unwrap().push(call.method().shape().unwrap());
            Box::pin(next.run(call))
        });
        let mut request = Request::new(feed());
        request.metadata_mut().insert("x-tenant", 7.into());
        calm(Scenario::server(|policy| policy.interceptors.push(note)))
            .stream("/a.B/Watch", request)
            .call("/a.B/Get", Request::new("g"))
    };
    let tenant = |history: &History| history.calls[0].attempts[0].metadata.get("x-tenant").cloned();
    assert_eq!(outcomes(scenario, tenant), [Some(7.into())]);
    assert_eq!(shapes.lock().unwrap()[..2], [Shape::ServerStreaming, Shape::Unary]);
}

#[test]
fn a_reader_stalls_before_any_message_and_before_the_status() {
    let unread = Arc::new(Mutex::new(std::collections::BTreeSet::new()));
    check(|| {
        let unread = Arc::clone(&unread);
        let scenario = calm(Scenario::client(|_| {})).stalls(true).streams(1, feed());
        scenario.always("", move |history| {
            let call = &history.calls[0];
            if call.stalled && call.attempts[0].answer.is_some() {
                unread.lock().unwrap().insert(call.attempts[0].sent.len() - call.received.len());
            }
            true
        })
    });
    assert_eq!(Vec::from_iter(unread.lock().unwrap().clone()), [0, 1, 2]);
}

#[test]
fn a_deadline_reaches_the_interceptors_of_a_stream_that_nobody_reads() {
    let failure = failure(|| {
        let expired = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&expired);
        let scenario = after(move |code| {
            flag.store(code == Code::DeadlineExceeded, Relaxed);
            async {}
        });
        let scenario = calm(scenario).stalls(true).deadline(Some(Duration::from_secs(1)));
        scenario.streams(1, feed()).always("no stalled stream expires", move |history| {
            let call = &history.calls[0];
            !(call.stalled && call.received.len() == 1 && expired.load(Relaxed))
        })
    });
    assert!(failure.schedule.ends_with("stall:1 wait"), "{failure}");
}

#[test]
fn a_streams_steps_are_reported_in_words() {
    let schedule = "start:1 send:1 stall:1";
    let scenario = || {
        Scenario::server(|_| {})
            .streams(1, StreamingCall::duplex(["a"], ["x"]))
            .finally("it never ends", |_| false)
    };
    let replay = |schedule| Explorer::default().replay(schedule, scenario).unwrap_err();
    assert_eq!(replay(schedule).fault, "the schedule's `stall:1` cannot happen");
    let expected = [
        "call 1 starts: call 1 reaches the service",
        "call 1 stops reading",
        "call 1 sends a message: the service gets message 1 of call 1",
        "call 1 half-closes",
        "the service sends call 1 a message",
        "the service finishes call 1",
        "call 1 reads again: call 1 gets reply 1; call 1 ends with Ok",
    ];
    let stored = "start:1 stall:1 send:1 half-close:1 reply:1.1 finish:1.1 resume:1";
    assert_eq!(replay(stored).steps, expected);
}

/// Lets one stream in at a time.
struct Bulkhead {
    permits: Arc<Semaphore>,
    /// A planted fault: the observer owns the permit, and is dropped with the request.
    observer_has_permit: bool,
}

impl Interceptor for Bulkhead {
    async fn intercept(&self, mut call: Call, next: Next<'_>) -> Outcome {
        let permit = Arc::clone(&self.permits).try_acquire_owned();
        let mut permit = Some(permit.map_err(|_| Status::resource_exhausted("busy"))?);
        let moved = permit.take_if(|_| self.observer_has_permit);
        call.on_request_message(move |_| _ = moved.is_some());
        next.run(call).await
    }
}

fn bulkhead(permits: &Arc<Semaphore>, observer_has_permit: bool) -> Scenario<ServerPolicy> {
    let bulkhead = Bulkhead { permits: Arc::clone(permits), observer_has_permit };
    calm(Scenario::server(|policy| policy.interceptors.push(bulkhead)))
}

#[test]
fn a_permit_that_is_given_back_at_the_half_close_is_caught() {
    let scenario = |is_faulty| {
        bulkhead(&Arc::new(Semaphore::new(1)), is_faulty)
            .streams(2, StreamingCall::client_streaming(["a"]))
            .always("one stream is served at a time", |history| history.in_service() <= 1)
    };
    assert_eq!(failure(|| scenario(true)).schedule, "start:1 send:1 half-close:1 start:2");
    assert!(check(|| scenario(false)).exhaustive);
}

#[test]
fn a_permit_that_a_stalled_reader_keeps_is_caught() {
    let scenario = || {
        let permits = Arc::new(Semaphore::new(1));
        bulkhead(&permits, false)
            .streams(1, StreamingCall::server_streaming("a", ["x"]))
            .always("an idle service has its permit", move |history| {
                history.in_service() + permits.available_permits() == 1
            })
    };
    assert!(check(scenario).exhaustive);
    let failure = failure(|| scenario().stalls(true));
    assert!(failure.schedule.contains("stall:1"), "{failure}");
    assert!(failure.schedule.ends_with("finish:1.1"), "{failure}");
}
