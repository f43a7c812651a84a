//! The memory that a connection holds for streams that nobody reads. It is measured as growth of
//! the process's resident set, so each case runs in a process of its own.

#![cfg(target_os = "linux")]

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs, process};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use retune::{Channel, Http2, Server};
use retune_tests::{idle, secs};
use tokio::time::sleep;
use tonic::body::Body;
use tower::{ServiceExt, service_fn};

/// Runs the calling test again in a new process. Returns whether this is that process.
fn is_alone() -> bool {
    if env::var_os("RETUNE_ALONE").is_some() {
        return true;
    }
    let mut child = process::Command::new(env::current_exe().unwrap());
    child.arg(std::thread::current().name().unwrap()).env("RETUNE_ALONE", "1");
    let output = child.args(["--exact", "--include-ignored", "--nocapture"]).output().unwrap();
    let report = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && report.contains("KiB held"), "{report}");
    eprint!("{report}");
    false
}

fn resident() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    kib.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// A server whose streams never end. The path gives the size of their frames, and whether each
/// waits a millisecond.
struct Source {
    channel: Channel,
    frames: Arc<AtomicUsize>,
    resident_before: usize,
    _server: Server,
}

impl Source {
    async fn new(http2: Http2) -> Self {
        let frames = Arc::new(AtomicUsize::new(0));
        let made = Arc::clone(&frames);
        let endless = service_fn(move |request: Request<Body>| {
            let (size, paced) = request.uri().path()[1..].split_once('/').unwrap();
            let (frame, paced) = (Bytes::from(vec![0; size.parse().unwrap()]), paced == "true");
            let made = Arc::clone(&made);
            let frames = stream::repeat(frame).then(move |frame| {
                made.fetch_add(1, Ordering::Relaxed);
                async move {
                    if paced {
                        idle().await;
                    }
                    Ok::<_, Infallible>(Frame::data(frame))
                }
            });
            async { Ok::<_, Infallible>(Response::new(StreamBody::new(frames))) }
        });
        let (target, listener) = retune::memory::pair();
        let _server = Server::builder().add_routes(endless).serve(listener).unwrap();
        let channel = Channel::builder(target).http2(http2).build().unwrap();
        channel.connect().await.unwrap();
        Self { channel, frames, resident_before: resident(), _server }
    }

    async fn open(&self, size: usize, paced: bool) -> Body {
        let request = Request::post(format!("/{size}/{paced}"));
        let request = request.header("content-type", "application/grpc").body(Body::empty());
        Body::new(self.channel.clone().oneshot(request.unwrap()).await.unwrap().into_body())
    }

    fn held(&self, case: &str) -> usize {
        let held = resident() - self.resident_before;
        eprintln!("{case}: {} KiB held", held >> 10);
        held
    }
}

/// Fills the connection's window with unread frames of `size` bytes, and returns the memory held.
async fn fill_window(http2: Http2, size: usize) -> usize {
    let (source, mut unread) = (Source::new(http2).await, Vec::new());
    for _ in 0..5 {
        unread.push(source.open(size, false).await);
    }
    sleep(secs(4)).await;
    let frames = source.frames.load(Ordering::Relaxed);
    assert!(frames * size >= http2.connection_window as usize, "the window is not full");
    let held = source.held(&format!("{frames} frames of {size} bytes"));
    // The connection has survived if a stream outlasts what it had buffered.
    let mut first = unread.swap_remove(0);
    drop(unread);
    for _ in 0..http2.stream_window as usize / size + 2 {
        assert!(first.frame().await.unwrap().unwrap().is_data());
    }
    held
}

#[tokio::test(start_paused = true)]
async fn large_unread_messages_hold_about_the_window() {
    if is_alone() {
        assert!(fill_window(Http2::default(), 16 << 10).await < 12 << 20);
    }
}

#[tokio::test(start_paused = true)]
async fn the_smallest_unread_messages_hold_a_bounded_multiple_of_the_window() {
    if is_alone() {
        let http2 =
            Http2 { stream_window: 64 << 10, connection_window: 256 << 10, ..Http2::default() };
        assert!(fill_window(http2, 5).await < 80 * (256 << 10));
    }
}

#[tokio::test(start_paused = true)]
#[ignore = "slow: it buffers over 800,000 frames"]
async fn the_smallest_unread_messages_hold_the_same_multiple_of_the_default_window() {
    if is_alone() {
        assert!(fill_window(Http2::default(), 5).await < 80 * (4 << 20));
    }
}

#[tokio::test(start_paused = true)]
async fn an_unread_message_amid_other_traffic_holds_at_most_one_read_buffer() {
    const MESSAGES: usize = 2_000;
    if is_alone() {
        let source = Source::new(Http2::default()).await;
        let (_unread, mut busy) = (source.open(5, true).await, source.open(60_000, true).await);
        for _ in 0..MESSAGES {
            busy.frame().await.unwrap().unwrap();
        }
        assert!(source.held(&format!("{MESSAGES} interleaved frames")) < MESSAGES * (64 << 10));
    }
}
