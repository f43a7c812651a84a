//! The code that shuttle runs takes its primitives from `rt`. A model cannot see any other.

use std::path::Path;

use crate::{sources, words};

/// The modules that the models mount.
const MODELLED: [&str; 9] = [
    "wire",
    "interceptor",
    "policy",
    "engine",
    "telemetry",
    "attempt",
    "call",
    "balance",
    "transport",
];

/// The paths behind which a task could wait, wake another, read the clock or draw a number.
const FORBIDDEN: [&str; 21] = [
    "std::sync",
    "std::thread",
    "std::time::Instant",
    "std::time::SystemTime",
    "core::sync",
    "tokio::runtime",
    "tokio::spawn",
    "tokio::sync",
    "tokio::task",
    "tokio::time",
    "tokio_util::sync",
    "tokio_util::task",
    "futures_util::future::AbortHandle",
    "futures_util::lock",
    "futures_util::stream::AbortHandle",
    "futures_util::stream::FuturesUnordered",
    "futures_util::stream::SelectAll",
    "futures_util::task",
    "fastrand",
    "try_lock::TryLock",
    "Instant::now",
];

/// The items under those paths that do none of that.
const ALLOWED: [&str; 6] = [
    "std::sync::Arc",
    "std::sync::Weak",
    "std::sync::LazyLock",
    "std::thread::panicking",
    "futures_util::task::ArcWake",
    "futures_util::task::waker_ref",
];

const EXCEPTIONS: [(&str, &str); 5] = [
    // The models run these sets of futures as they are, so each of their operations is one step.
    ("transport/events.rs", "futures_util::stream::FuturesUnordered"),
    ("transport/client/subscriptions.rs", "futures_util::stream::AbortHandle"),
    ("transport/client/subscriptions.rs", "futures_util::stream::SelectAll"),
    // The flag outlives a model's execution in a thread-local, and is read only once it is unshared.
    ("wire/handle.rs", "std::sync::atomic"),
    // This is the backlog of a listener in memory. The models have sockets of their own.
    ("transport/memory.rs", "tokio::sync::mpsc"),
];

/// Every path in `source`, with each `a::{b, c}` spread into `a::b` and `a::c`.
fn paths(source: &str) -> Vec<String> {
    let (mut paths, mut prefixes, mut path) = (Vec::new(), vec![String::new()], String::new());
    for next in source.chars().chain([' ']) {
        if next.is_alphanumeric() || next == '_' || next == ':' {
            path.push(next);
            continue;
        }
        let whole = prefixes.last().cloned().unwrap_or_default() + path.trim_start_matches(':');
        match next {
            '{' if path.ends_with("::") => prefixes.push(whole),
            _ if !path.is_empty() => paths.push(whole),
            _ => {}
        }
        if next == '}' && prefixes.len() > 1 {
            prefixes.pop();
        }
        path.clear();
    }
    paths
}

fn is_under(path: &str, prefix: &str) -> bool {
    path.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

/// What a file uses that no model could see or control.
fn unseen(file: &Path, source: &str) -> Vec<String> {
    let excepted = EXCEPTIONS.iter().filter(|(of, _)| file == Path::new(of)).map(|(_, path)| path);
    let allowed: Vec<_> = ALLOWED.iter().chain(excepted).collect();
    let mut found = paths(source);
    found.retain(|path| {
        let is_forbidden =
            FORBIDDEN.iter().any(|it| is_under(path, it)) || path.ends_with("::Instant::now");
        is_forbidden && !allowed.iter().any(|it| is_under(path, it))
    });
    // An instant's `elapsed` reads tokio's clock. A call's record has a method of the same name.
    let is_record = |before: &str| matches!(words(before).last(), Some("record" | "self"));
    if source.match_indices(".elapsed()").any(|(at, _)| !is_record(&source[..at])) {
        found.push("elapsed".into());
    }
    // tokio would choose the first branch with randomness of its own.
    if source.split("select!").skip(1).any(|rest| words(rest).next() != Some("biased")) {
        found.push("select!".into());
    }
    found
}

#[test]
fn modelled_code_takes_its_primitives_from_rt() {
    let mut sources = sources("runtime/src");
    sources.retain(|(file, _)| MODELLED.iter().any(|module| file.starts_with(module)));
    for module in MODELLED {
        assert!(sources.iter().any(|(file, _)| file.starts_with(module)), "there is no {module}");
    }
    let found = sources.iter().map(|(file, source)| (file, unseen(file, source)));
    let found: Vec<_> = found.filter(|(_, unseen)| !unseen.is_empty()).collect();
    assert!(found.is_empty(), "take these from `rt`: {found:#?}");
}

#[test]
fn a_primitive_from_elsewhere_is_found() {
    let unseen = |source| unseen(Path::new("transport/pump.rs"), source);
    for (source, found) in [
        ("use std::sync::{Arc, Mutex};", "std::sync::Mutex"),
        ("use std::{mem, sync::{Weak, atomic::AtomicU8}};", "std::sync::atomic::AtomicU8"),
        ("use std::sync;", "std::sync"),
        ("use tokio::{io::AsyncRead, time};", "tokio::time"),
        ("use tokio::sync::mpsc;", "tokio::sync::mpsc"),
        ("use futures_util::task::AtomicWaker;", "futures_util::task::AtomicWaker"),
        ("fn f() { ::tokio::spawn(async {}); }", "tokio::spawn"),
        ("let at = rt::Instant::now();", "rt::Instant::now"),
        ("let taken = start.elapsed();", "elapsed"),
        ("let ratio = fastrand::f64();", "fastrand::f64"),
        ("tokio::select! { () = one => {} }", "select!"),
    ] {
        assert_eq!(unseen(source), [found]);
    }
    let fine = "use std::sync::{Arc, Weak}; use crate::rt::{Mutex, sleep}; select! { biased; }";
    assert_eq!(unseen(fine), [""; 0]);
}
