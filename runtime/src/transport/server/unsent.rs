//! The replies that h2 has been given and has not yet written, because their clients do not read.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tonic::Status;

use crate::rt::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use crate::rt::{self, AtomicWaker, Instant};
use crate::transport::byte_budget::{Account, ByteBudget, Holder};
use crate::transport::http2::{Chunk, ChunkOwner};

/// The bound on one server's unsent bytes.
pub(super) type UnsentBudget = ByteBudget<Backlog>;

/// What h2 spends to queue a chunk, rounded up.
const CHUNK_OVERHEAD: usize = 512;

/// A reply of up to this size needs no backlog of its own, which spares most calls an allocation.
const SMALL_REPLY: usize = 8 << 10;

/// How many such replies one connection may have unsent. Any more get a backlog.
const MAX_SMALL_REPLIES: usize = 128;

/// What the replies on one connection share.
pub(super) struct ConnectionReplies {
    budget: Arc<UnsentBudget>,
    connection: u64,
    small: Arc<SmallReplies>,
}

// Relaxed, all: the count guards no data.
#[derive(Default)]
struct SmallReplies(AtomicUsize);

impl SmallReplies {
    #[inline]
    fn try_add(&self) -> bool {
        let has_room = self.0.fetch_add(1, Ordering::Relaxed) < MAX_SMALL_REPLIES;
        if !has_room {
            self.release(0);
        }
        has_room
    }
}

impl ChunkOwner for SmallReplies {
    fn release(&self, _: usize) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl ConnectionReplies {
    pub(super) fn new(budget: &Arc<UnsentBudget>, connection: u64) -> Self {
        Self { budget: Arc::clone(budget), connection, small: Arc::default() }
    }
}

/// The unsent part of one reply.
pub(super) struct Unsent {
    may_be_small: bool,
    is_timed: bool,
    backlog: Option<Arc<Backlog>>,
}

impl Unsent {
    /// A reply whose request is still open always gets a backlog, since its call has to learn when
    /// the last chunk has left. Only a call with a deadline asks when its reply stalls.
    #[inline]
    pub(super) fn new(has_request_ended: bool, has_deadline: bool) -> Self {
        Self { may_be_small: has_request_ended, is_timed: has_deadline, backlog: None }
    }

    /// Counts `data` until h2 has finished with it. That may shed this reply, or others.
    #[inline]
    pub(super) fn track(&mut self, replies: &ConnectionReplies, data: Bytes) -> Chunk {
        let ConnectionReplies { budget, connection, small } = replies;
        if std::mem::take(&mut self.may_be_small) && data.len() <= SMALL_REPLY && small.try_add() {
            return Chunk::owned_by(Arc::<SmallReplies>::clone(small), data);
        }
        let new = || Backlog::new(budget, *connection, self.is_timed.then(rt::now));
        let backlog = self.backlog.get_or_insert_with(new);
        if let Some(pressure) = budget.charge(&backlog.account, data.len() + CHUNK_OVERHEAD) {
            budget.enforce(backlog, pressure);
        }
        Chunk::owned_by(Arc::<Backlog>::clone(backlog), data)
    }

    #[inline]
    pub(super) fn backlog(&self) -> Option<&Backlog> {
        self.backlog.as_deref()
    }
}

impl Drop for Unsent {
    #[inline]
    fn drop(&mut self) {
        if let Some(backlog) = &self.backlog {
            backlog.budget.close(&backlog.account);
        }
    }
}

/// The chunks of one reply that count against the budget.
pub(super) struct Backlog {
    budget: Arc<UnsentBudget>,
    account: Account,
    /// `None` if the reply is not timed.
    began: Option<Instant>,
    /// How long after `began` bytes last left, in microseconds. Relaxed: it guards no data.
    moved_after: AtomicU64,
    is_shed: AtomicBool,
    on_shed: AtomicWaker,
    /// Apart from `on_shed`, so that a stream's task is not woken for each message that leaves.
    on_empty: AtomicWaker,
}

impl Backlog {
    fn new(budget: &Arc<UnsentBudget>, connection: u64, began: Option<Instant>) -> Arc<Self> {
        Arc::new(Self {
            budget: Arc::clone(budget),
            account: Account::new(connection),
            began,
            moved_after: AtomicU64::new(0),
            is_shed: AtomicBool::new(false),
            on_shed: AtomicWaker::new(),
            on_empty: AtomicWaker::new(),
        })
    }

    /// Whether h2 has finished with every chunk. A backlog that was shed is never empty.
    pub(super) fn is_empty(&self) -> bool {
        self.account.is_repaid()
    }

    /// When the reply counts as stalled, if no more of it leaves. A slow link moves it in bursts, so it
    /// may pause for as long as it has been moving, up to a second.
    pub(super) fn stalls_at(&self) -> Option<Instant> {
        let moving = Duration::from_micros(self.moved_after.load(Ordering::Relaxed));
        Some(self.began? + moving + moving.min(Duration::from_secs(1)))
    }

    fn note_movement(&self) {
        if let Some(began) = self.began {
            self.moved_after.store((rt::now() - began).as_micros() as u64, Ordering::Relaxed);
        }
    }

    pub(super) fn poll_empty(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.on_empty.register(cx.waker());
        if self.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Ready with the call's status once the budget has shed this reply.
    pub(super) fn poll_shed(&self, cx: &mut Context<'_>) -> Poll<Status> {
        self.on_shed.register(cx.waker());
        // Relaxed: `AtomicWaker` orders this load after a store whose wake came too early.
        if !self.is_shed.load(Ordering::Relaxed) {
            return Poll::Pending;
        }
        let limit = self.budget.limit();
        Poll::Ready(Status::resource_exhausted(format!(
            "the replies that wait to be sent are over `max_unsent_bytes` ({limit} bytes)"
        )))
    }
}

impl ChunkOwner for Backlog {
    fn progressed(&self) {
        self.note_movement();
        self.budget.note_progress(&self.account);
    }

    fn release(&self, length: usize) {
        self.note_movement();
        if self.budget.refund(&self.account, length + CHUNK_OVERHEAD) {
            self.on_empty.wake();
        }
    }
}

impl Holder for Backlog {
    fn account(&self) -> &Account {
        &self.account
    }

    /// The call's task frees the bytes, by resetting the stream.
    fn shed(&self) {
        // Relaxed: the wake publishes this store.
        self.is_shed.store(true, Ordering::Relaxed);
        self.on_shed.wake();
    }
}
