//! Every concurrent history of the cell is one that the locked cell could have produced.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use retune_core_checks::locked::{LockedCell, Refused as LockedRefused};
use retune_models::shuttle::cell::{Cell, Refused};
use retune_models::shuttle::lanes::Lanes;
use retune_models::shuttle::{sample, spawn};
use shuttle::rand::{Rng, thread_rng};

#[derive(Clone, Copy, Debug)]
enum Request {
    Capture,
    Publish { expected: Option<u64>, value: Option<u64> },
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Response {
    Captured(u64, Option<u64>),
    Published(Result<u64, LockedRefused>),
    Closed,
}

/// An operation, between two ticks of a clock that all threads share.
#[derive(Clone, Copy, Debug)]
struct Operation {
    began: u64,
    request: Request,
    response: Response,
    ended: u64,
}

fn ask_ours(cell: &Cell<u64>, request: Request) -> Response {
    let published = match request {
        Request::Capture => {
            let capture = cell.capture();
            return Response::Captured(capture.number(), capture.get().copied());
        }
        Request::Close => {
            cell.close();
            return Response::Closed;
        }
        Request::Publish { expected: None, value } => cell.publish(value),
        Request::Publish { expected: Some(number), value } => cell.publish_if(number, value),
    };
    Response::Published(published.map_err(|refused| match refused {
        Refused::Closed => LockedRefused::Closed,
        Refused::Superseded => LockedRefused::Superseded,
    }))
}

fn ask_locked(cell: &LockedCell<u64>, request: Request) -> Response {
    match request {
        Request::Capture => {
            let (number, value) = cell.capture();
            Response::Captured(number, value.as_deref().copied())
        }
        Request::Publish { expected, value } => Response::Published(cell.publish(expected, value)),
        Request::Close => {
            cell.close();
            Response::Closed
        }
    }
}

/// Searches for an order that keeps real time and in which `cell` gives the same responses.
fn is_linearizable(cell: &LockedCell<u64>, history: &[Operation]) -> bool {
    let Some(first_end) = history.iter().map(|operation| operation.ended).min() else {
        return true;
    };
    history.iter().enumerate().filter(|(_, next)| next.began < first_end).any(|(index, next)| {
        let cell = cell.clone();
        ask_locked(&cell, next.request) == next.response
            && is_linearizable(&cell, &[&history[..index], &history[index + 1..]].concat())
    })
}

fn random_operation((cell, clock): &(Cell<u64>, AtomicU64)) -> Operation {
    let (mut random, began) = (thread_rng(), clock.fetch_add(1, Relaxed));
    let value = random.gen_bool(0.75).then_some(began);
    let request = match random.gen_range(0..16) {
        0 => Request::Close,
        1..4 => Request::Publish { expected: Some(random.gen_range(1..4)), value },
        4..8 => Request::Publish { expected: None, value },
        _ => Request::Capture,
    };
    let response = ask_ours(cell, request);
    Operation { began, request, response, ended: clock.fetch_add(1, Relaxed) }
}

/// The outcome is whether the search had to reorder: if the order of returns was no answer.
#[test]
fn every_history_is_linearizable_against_the_locked_cell() {
    sample([false, true], || {
        let shared = Arc::new((Cell::new(Lanes::at_least(2), Some(u64::MAX)), AtomicU64::new(0)));
        let threads = [(); 4].map(|()| spawn(&shared, |shared| [shared; 3].map(random_operation)));
        let mut history = threads.map(|thread| thread.join().unwrap()).concat();
        history.sort_by_key(|operation| operation.ended);
        let locked = LockedCell::new(Some(u64::MAX));
        assert!(is_linearizable(&locked, &history), "{history:#?}");
        history.iter().any(|operation| ask_locked(&locked, operation.request) != operation.response)
    });
}

#[test]
fn a_stale_capture_is_linearizable_only_while_it_overlaps_the_publish() {
    let request = Request::Publish { expected: None, value: Some(7) };
    let publish = Operation { began: 0, request, response: Response::Published(Ok(2)), ended: 2 };
    let response = Response::Captured(1, None);
    let stale = |began| Operation { began, request: Request::Capture, response, ended: 4 };
    assert!(is_linearizable(&LockedCell::new(None), &[publish, stale(1)]));
    assert!(!is_linearizable(&LockedCell::new(None), &[publish, stale(3)]));
}
