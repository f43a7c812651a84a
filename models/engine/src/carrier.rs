//! A carrier whose attempts are answered step by step, each by a task of its own.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http::{HeaderMap, Request, Response, Uri};
use http_body::{Body, Frame};
use tonic::{Code, Status};

use crate::attempt::{Attempt, Carrier, LostToHedge, Outgoing};
use crate::rt::{
    FallbackRuntime, Latch, Mutex, RuntimeHandle, SyncRefCell, lock_uncounted as lock,
};
use crate::wire::{Buffered, Frames, status};

/// One step of the far side's answer.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    Headers,
    Message,
    Trailers,
    Fail(Code),
}

pub const ONE_REPLY: &[Step] = &[Step::Headers, Step::Message, Step::Trailers];
pub const TWO_REPLIES: &[Step] = &[Step::Headers, Step::Message, Step::Message, Step::Trailers];
pub const LEFT_OPEN: &[Step] = &[Step::Headers, Step::Message];
pub const SILENCE: &[Step] = &[];
pub const UNAVAILABLE: &[Step] = &[Step::Fail(Code::Unavailable)];

#[derive(Clone)]
pub struct Scripted(Arc<Far>);

pub struct Far {
    /// The answer to each attempt in turn. The last is also that to any further one.
    scripts: Vec<&'static [Step]>,
    /// Every attempt so far, and whether the carrier is dead.
    attempts: SyncRefCell<(Vec<Arc<Line>>, bool)>,
    most_open: SyncRefCell<usize>,
    /// Requests, for a handler's own task to read.
    pub requests: SyncRefCell<Vec<tonic::body::Body>>,
    pub first_arrival: Latch,
    pub peers: RuntimeHandle,
}

#[derive(Default)]
struct Line {
    steps: Mutex<(VecDeque<Step>, Option<Waker>)>,
    /// One for the attempt's future, and then for its body.
    holders: Arc<()>,
    lost_to_hedge: LostToHedge,
    /// As a transport would find when the attempt is dropped.
    had_lost: SyncRefCell<bool>,
}

impl Line {
    fn send(&self, step: Step) {
        let mut line = lock(&self.steps);
        line.0.push_back(step);
        let reader = line.1.take();
        drop(line);
        reader.into_iter().for_each(Waker::wake);
    }
}

impl Scripted {
    pub fn new(scripts: &[&'static [Step]]) -> Self {
        let (attempts, most_open, requests, first_arrival, peers) = Default::default();
        Self(Arc::new(Far {
            scripts: scripts.to_vec(),
            attempts,
            most_open,
            requests,
            first_arrival,
            peers,
        }))
    }

    pub fn attempts(&self) -> usize {
        self.attempts.borrow_mut().0.len()
    }

    /// The attempts that have not been dropped.
    pub fn open(&self) -> usize {
        self.attempts
            .borrow_mut()
            .0
            .iter()
            .filter(|line| Arc::strong_count(&line.holders) > 1)
            .count()
    }

    /// The most attempts that have been open at once.
    pub fn most_open(&self) -> usize {
        *self.most_open.borrow_mut()
    }

    /// Whether each attempt counted against its endpoint.
    pub fn lost_to_hedge(&self) -> Vec<bool> {
        self.attempts.borrow_mut().0.iter().map(|line| *line.had_lost.borrow_mut()).collect()
    }

    /// Adds a step to the first attempt's answer.
    pub fn send(&self, step: Step) {
        let line = Arc::clone(&self.attempts.borrow_mut().0[0]);
        line.send(step);
    }

    /// Fails every attempt, now and to come, as a transport does when it is cut or lost.
    pub fn die(&self) {
        let mut attempts = self.attempts.borrow_mut();
        attempts.1 = true;
        let lines = attempts.0.clone();
        drop(attempts);
        lines.iter().for_each(|line| line.send(Step::Fail(Code::Unavailable)));
    }
}

impl std::ops::Deref for Scripted {
    type Target = Far;

    fn deref(&self) -> &Far {
        &self.0
    }
}

impl<B: Body<Data = Bytes, Error = Status> + Send + 'static> Carrier<B> for Scripted {
    type Body = Answer;
    type Future = Answer;

    fn carry(&mut self, request: Request<B>, attempt: Attempt) -> Answer {
        let line = Arc::new(Line { lost_to_hedge: attempt.lost_to_hedge, ..Line::default() });
        let mut answer = Answer::of(&line);
        let mut attempts = self.attempts.borrow_mut();
        let script = self.scripts[attempts.0.len().min(self.scripts.len() - 1)];
        let script = if attempts.1 { UNAVAILABLE } else { script };
        attempts.0.push(Arc::clone(&line));
        drop(attempts);
        let most_open = self.most_open().max(self.open());
        *self.most_open.borrow_mut() = most_open;

        if attempt.keeps_request {
            answer.kept = Some((self.clone(), request.uri().clone()));
        }
        let request = tonic::body::Body::new(request.into_body());
        self.requests.borrow_mut().push(request);
        attempt.written.into_iter().for_each(|written| _ = written.send(()));
        self.first_arrival.set();
        self.peers.spawn(&FallbackRuntime, async move {
            script.iter().for_each(|step| line.send(*step))
        });
        answer
    }

    fn reclaim(attempt: Pin<&mut Answer>) -> Option<(Self, Request<Outgoing>)> {
        let (carrier, uri) = attempt.get_mut().kept.take()?;
        let message = Buffered::ended(Frames::one(Bytes::from_static(&[0; 5])), Ok(None));
        Some((carrier, Request::post(uri).body(message).unwrap()))
    }
}

/// An attempt's future, and then its body.
pub struct Answer {
    line: Arc<Line>,
    has_ended: bool,
    /// What it takes to give the request back.
    kept: Option<(Scripted, Uri)>,
    _held: Arc<()>,
}

impl Answer {
    fn of(line: &Arc<Line>) -> Self {
        Self {
            line: Arc::clone(line),
            has_ended: false,
            kept: None,
            _held: Arc::clone(&line.holders),
        }
    }

    fn poll_step(&self, cx: &mut Context<'_>) -> Poll<Result<Step, Status>> {
        let (steps, reader) = &mut *lock(&self.line.steps);
        match steps.pop_front() {
            Some(Step::Fail(code)) => Poll::Ready(Err(Status::new(code, "scripted"))),
            Some(step) => Poll::Ready(Ok(step)),
            None => {
                *reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        // Once a model has failed, shuttle drops its tasks wherever they are.
        let has_lost = !std::thread::panicking() && self.line.lost_to_hedge.is_set();
        *self.line.had_lost.borrow_mut() = has_lost;
    }
}

impl Future for Answer {
    type Output = Result<Response<Self>, Status>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_step(cx).map_ok(|_headers| Response::new(Self::of(&self.line)))
    }
}

impl Body for Answer {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let step = ready!(self.poll_step(cx));
        self.has_ended = !matches!(step, Ok(Step::Message));
        Poll::Ready(Some(step.map(|step| match step {
            Step::Message => Frame::data(Bytes::from_static(&[0; 5])),
            _ => Frame::trailers(status::to_trailers(Ok(HeaderMap::new()))),
        })))
    }
}
