use std::future::pending;
use std::sync::mpsc;

use futures_util::FutureExt;
use tokio::io::{AsyncWriteExt, BufWriter, DuplexStream, duplex};

use super::*;

/// Stands in for h2 and the connection's task.
struct Connection {
    io: Gathered,
    outbox: Outbox,
}

impl Connection {
    fn over(io: impl crate::transport::Io) -> Self {
        let (io, outbox) = gather(Box::new(io), FrameObserver::for_server(), &TaskTracker::new());
        Self { io, outbox }
    }

    fn open() -> (Self, DuplexStream) {
        let (ours, peer) = duplex(1024);
        (Self::over(ours), peer)
    }

    /// One whose next write is held.
    async fn about_to_burst() -> (Self, DuplexStream) {
        let (mut connection, mut peer) = Self::open();
        for _ in 1..BURST {
            connection.write_and_send("early").await;
            assert_eq!(received(&mut peer), "early");
        }
        (connection, peer)
    }

    async fn write(&mut self, frame: &str) {
        self.io.write_all(frame.as_bytes()).await.unwrap();
        self.io.flush().await.unwrap();
    }

    async fn send(&mut self) -> io::Result<()> {
        poll_fn(|cx| Poll::Ready(self.outbox.send(cx))).await
    }

    async fn write_and_send(&mut self, frame: &str) {
        self.write(frame).await;
        self.send().await.unwrap();
    }

    /// Sends each time that it is woken, and only then.
    async fn run(mut self) {
        self.outbox.during(pending::<io::Result<()>>()).await.unwrap();
    }
}

/// What has arrived so far. It lets no other task run.
fn received(peer: &mut DuplexStream) -> String {
    let mut bytes = Vec::new();
    peer.read_buf(&mut bytes).now_or_never();
    String::from_utf8(bytes).unwrap()
}

/// Under paused time, the timeout fires only once no task can make progress.
async fn expect(peer: &mut DuplexStream, expected: &str) {
    let mut bytes = vec![0; expected.len()];
    let read = tokio::time::timeout(Duration::from_secs(60), peer.read_exact(&mut bytes));
    read.await.expect("the bytes never left").unwrap();
    assert_eq!(bytes, expected.as_bytes());
}

#[tokio::test(start_paused = true)]
async fn frames_that_h2_flushes_one_by_one_leave_together() {
    let (mut connection, mut peer) = Connection::open();
    connection.write("message,").await;
    connection.write("trailers").await;
    assert_eq!(received(&mut peer), "");
    connection.send().await.unwrap();
    assert_eq!(received(&mut peer), "message,trailers");
}

#[tokio::test(start_paused = true)]
async fn writes_that_alternate_with_reads_are_never_held() {
    let (mut connection, mut peer) = Connection::open();
    for _ in 0..3 * BURST {
        peer.write_u8(0).await.unwrap();
        connection.io.read_u8().await.unwrap();
        connection.write_and_send("reply").await;
        assert_eq!(received(&mut peer), "reply");
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_leaves_by_itself_with_no_timer() {
    let (mut connection, mut peer) = Connection::about_to_burst().await;
    let start = Instant::now();
    connection.write("held").await;
    let mut running = Box::pin(connection.run());
    assert_eq!((&mut running).now_or_never(), None);
    assert_eq!(received(&mut peer), "");

    tokio::spawn(running);
    expect(&mut peer, "held").await;
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn a_long_burst_is_written_once_an_interval() {
    let (mut connection, mut peer) = Connection::about_to_burst().await;
    for _ in 0..3 {
        connection.write_and_send("held,").await;
        assert_eq!(received(&mut peer), "");
        // Moves the clock, and stops short of the yield that would end the turn.
        tokio::time::advance(WRITE_INTERVAL).now_or_never();
        connection.write_and_send("late").await;
        assert_eq!(received(&mut peer), "held,late");
    }
}

#[tokio::test(start_paused = true)]
async fn closing_sends_what_is_held() {
    let (mut connection, mut peer) = Connection::about_to_burst().await;
    connection.write_and_send("goaway").await;
    assert_eq!(received(&mut peer), "");
    connection.io.shutdown().await.unwrap();
    assert_eq!(received(&mut peer), "goaway");
}

#[tokio::test(start_paused = true)]
async fn a_slow_peer_gets_everything_through_a_stream_with_its_own_buffer() {
    let (ours, mut peer) = duplex(1);
    let mut connection = Connection::over(BufWriter::new(ours));
    connection.write("one byte at a time").await;
    tokio::spawn(connection.run());
    expect(&mut peer, "one byte at a time").await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_is_reported() {
    let (mut connection, peer) = Connection::open();
    drop(peer);
    connection.write("lost").await;
    assert_eq!(connection.send().await.unwrap_err().kind(), io::ErrorKind::BrokenPipe);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_task_that_blocks_its_worker_does_not_keep_a_burst_back() {
    // The other worker stays busy until the blocking task has begun, so it cannot take that task.
    let (is_busy, until_busy) = mpsc::channel();
    let (release, until_released) = mpsc::channel();
    tokio::spawn(async move {
        is_busy.send(()).unwrap();
        _ = until_released.recv();
    });
    until_busy.recv().unwrap();

    let (mut connection, mut peer) = Connection::open();
    // Real time passes here, so keep the interval from running out.
    connection.outbox.last_write += Duration::from_secs(3600);
    lock(&connection.io.0).writes_in_a_row = BURST;
    connection.write("held").await;

    let (_unblock, until_unblocked) = mpsc::channel::<()>();
    tokio::spawn(async move {
        tokio::spawn(async move {
            release.send(()).unwrap();
            _ = until_unblocked.recv();
        });
        connection.run().await;
    });
    expect(&mut peer, "held").await;
}
