//! The calls: a steady mix of every shape, and crowds that would hold others up if they could.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fastrand::Rng;
use retune_tests::{millis, secs};
use tokio::time::sleep;

use crate::caller;
use crate::fleet::Fleet;
use crate::script::Method::{self, *};
use crate::script::Script;

pub const LONGEST_TIMEOUT: Duration = secs(6);

pub async fn pause(rng: &mut Rng, milliseconds: Range<u64>) {
    sleep(millis(rng.u64(milliseconds))).await;
}

fn any_method(rng: &mut Rng) -> Method {
    rng.choice([Get, Get, Put, Put, Tell, Upload, Download, Chat]).unwrap()
}

/// A call that nothing in its own script keeps from succeeding.
fn healthy(rng: &mut Rng) -> Script {
    let mut script = Script::new(any_method(rng), millis(rng.u64(2_000..4_000)));
    script.trusts_policy = rng.bool();
    script.max_attempts = (rng.u8(..8) == 0).then(|| rng.u32(1..=2));
    script.work = millis(rng.choice([0, 0, 0, 3, 40, 200]).unwrap());
    script.bytes = rng.choice([0, 10, 10, 10, 300, 300, 5_000, 70_000]).unwrap();
    if matches!(script.method, Upload | Download | Chat) {
        script.messages = rng.u32(1..=3);
        script.pace = millis(rng.choice([0, 0, 10, 150]).unwrap());
    }
    script
}

/// One in five is dropped at some point, or has too little time.
fn ordinary(rng: &mut Rng) -> Script {
    let script = healthy(rng);
    match rng.u8(..10) {
        0 => Script { patience: Some(millis(rng.u64(0..30))), ..script },
        1 => Script { timeout: millis(rng.u64(1..60)), trusts_policy: false, ..script },
        _ => script,
    }
}

/// Never returns.
pub async fn steady(fleet: &Fleet, mut rng: Rng) {
    loop {
        let (client, script) = (fleet.any_client(&mut rng), ordinary(&mut rng));
        if !fleet.clients[client].is_idle.load(SeqCst) {
            caller::start(fleet, client, script);
        }
        pause(&mut rng, 0..500).await;
    }
}

/// Healthy calls from any client, spread over about this long.
pub async fn burst(fleet: &Fleet, mut rng: Rng, calls: u32, over: Duration) {
    for _ in 0..calls {
        caller::start(fleet, fleet.any_client(&mut rng), healthy(&mut rng));
        let gap = over.mul_f64(2.0 * rng.f64()) / calls;
        if gap >= millis(1) {
            sleep(gap).await;
        }
    }
}

/// Short calls that are given up and made again, as callers do when nothing answers.
pub async fn insist(fleet: &Fleet, client: usize, bytes: usize, calls: u32, gap: Duration) {
    for method in [Put, Get].into_iter().cycle().take(calls as usize) {
        caller::start(fleet, client, Script { bytes, ..Script::new(method, millis(100)) });
        sleep(gap).await;
    }
}

pub async fn crowds(fleet: &Fleet, mut rng: Rng) {
    pause(&mut rng, 0..8_000).await;
    let client = fleet.any_client(&mut rng);
    let waiting = Script::new(Put, LONGEST_TIMEOUT);
    // Each is a little more than a stream's window.
    let large = Script { messages: 5, bytes: 230 << 10, ..waiting };
    let stay = millis(rng.choice([2_000, 3_000, 7_000]).unwrap());
    let (kind, calls, script) = match rng.u8(..8) {
        0 => ("absent callers", 10, Script { method: Download, absence: stay, ..large }),
        1 => ("absent handlers", 10, Script { method: Upload, work: stay, ..large }),
        2 => ("slow readers", 6, Script { method: Chat, pace: millis(400), ..large }),
        3 => ("long polls", 30, Script { work: stay, ..waiting }),
        4 => ("neglectful callers", 10, Script { method: Download, neglect: stay, ..large }),
        // Each fits the smallest window, so only `max_unread_bytes` holds them back.
        5 if fleet.has_small_budget() && !fleet.limits_streams() => {
            let now = fleet.ledger.now();
            fleet.ledger.entries().short_of_memory = Some((client, now..=now + LONGEST_TIMEOUT));
            ("unread uploads", 150, Script { method: Upload, work: stay, bytes: 60_000, ..waiting })
        }
        _ => return,
    };
    fleet.ledger.tell(kind, format_args!("client {client}"));
    for _ in 0..calls {
        let patience = (rng.u8(..3) == 0).then_some(millis(1_500));
        caller::start(fleet, client, Script { patience, ..script });
    }
    burst(fleet, rng, 6, secs(1)).await;
}
