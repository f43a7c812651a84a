//! Where keys come from, what each may use, and what is remembered of them.

use http::HeaderValue;
use retune::{Chain, KeyedLimits, LimitKey, Limits, ServerLayer, from_fn};
use retune_tests::{HOLD, Rig, idle, note, secs};
use tokio::task::JoinHandle;
use tonic::{Code, Request, Status};

use crate::load::{Call, Pool, under_layer};
use crate::{by_tenant, concurrency};

fn keyed(limits: Limits, keyed: KeyedLimits) -> Rig {
    Rig::with(|server| server.limits(limits).keyed_limits(keyed), |channel| channel)
}

/// Each key has `burst` calls, which do not come back during a test.
fn quota(mut keyed: KeyedLimits, burst: u32) -> KeyedLimits {
    (keyed.per_key.rate, keyed.per_key.burst) = (Some(0.001), Some(burst));
    keyed
}

fn start(rig: &Rig, tenant: impl AsRef<[u8]>, text: &str) -> JoinHandle<Result<(), Status>> {
    let (mut client, mut request) = (rig.client(), Request::new(note(text)));
    let tenant = HeaderValue::from_bytes(tenant.as_ref()).unwrap();
    request.metadata_mut().as_mut().insert("x-tenant", tenant);
    tokio::spawn(async move { client.get(request).await.map(drop) })
}

async fn hold(rig: &Rig, tenant: &str) -> JoinHandle<Result<(), Status>> {
    let call = start(rig, tenant, HOLD);
    idle().await;
    call
}

/// How many of the tenant's calls succeed, one after another, before one is refused.
async fn served(rig: &Rig, tenant: &str) -> usize {
    let mut count = 0;
    while start(rig, tenant, "hello").await.unwrap().is_ok() {
        count += 1;
    }
    count
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_caps_and_calls_with_none_share_one() {
    let mut limits = quota(by_tenant(), 2);
    limits.key_mut("gold").burst = Some(5);
    let rig = keyed(Limits::default(), limits);
    assert_eq!(
        [served(&rig, "a").await, served(&rig, "b").await, served(&rig, "gold").await],
        [2, 2, 5]
    );
    rig.get().await.unwrap();
    assert_eq!(served(&rig, "").await, 1);
    let refusal = rig.get().await.unwrap_err();
    assert_eq!(
        refusal.message(),
        "the server limits this call's key to a `rate` of 0.001 calls a second"
    );

    let report = rig.server.control().report().limits.remove(0);
    let busiest = &report.busiest_keys[0];
    assert_eq!((busiest.key.as_deref(), busiest.calls, busiest.refused), (Some("gold"), 6, 1));
    assert_eq!((report.keys, report.refused), (4, 5));
}

#[tokio::test(start_paused = true)]
async fn no_update_refills_a_key_or_forgets_its_calls() {
    let mut limits = quota(by_tenant(), 3);
    limits.per_key.concurrency = Some(1);
    let rig = keyed(Limits::default(), limits.clone());
    let _held = hold(&rig, "busy").await;
    assert_eq!(served(&rig, "spent").await, 3);
    for next in [None, Some(quota(limits.clone(), 1)), Some(limits.clone())] {
        rig.server.control().update(|policy| policy.keyed_limits = next.clone()).unwrap();
        if next.is_some() {
            assert_eq!([served(&rig, "busy").await, served(&rig, "spent").await], [0, 0]);
        }
    }
    rig.service.hold.release();
    idle().await;
    assert_eq!(served(&rig, "busy").await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_turns_away_the_key_that_has_most_in_it() {
    let rig = keyed(concurrency(1, 3), by_tenant());
    let mut noisy = Vec::new();
    for _ in 0..4 {
        noisy.push(hold(&rig, "noisy").await);
    }
    let quiet = start(&rig, "quiet", "hello");
    let refusal = noisy.pop().unwrap().await.unwrap().unwrap_err();
    assert!(refusal.message().ends_with("its `queue` of 3 is full"));
    // It came last, and waits for at most one of the other's waiters.
    for _ in 0..2 {
        rig.service.hold.release();
        idle().await;
    }
    assert!(quiet.is_finished() && !noisy[2].is_finished());
    quiet.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn interceptors_set_the_key_see_the_refusals_and_spend_nothing_by_refusing() {
    let rig = keyed(
        Limits { rate: Some(0.001), burst: Some(2), ..Limits::default() },
        quota(by_tenant(), 1),
    );
    let (seen, mut codes) = tokio::sync::mpsc::unbounded_channel();
    let verify = from_fn("verify", move |mut call, next| {
        let seen = seen.clone();
        Box::pin(async move {
            if call.metadata().get("x-tenant").is_some_and(|it| it == "banned") {
                return Err(Status::permission_denied("banned"));
            }
            call.metadata_mut().insert("x-tenant", "verified".parse().unwrap());
            let outcome = next.run(call).await;
            seen.send(outcome.as_ref().map_or_else(Status::code, |_| Code::Ok)).unwrap();
            outcome
        })
    });
    rig.server.control().set_interceptors(Chain::new().with(verify)).unwrap();
    for _ in 0..5 {
        assert_eq!(served(&rig, "banned").await, 0);
    }
    assert_eq!([served(&rig, "a").await, served(&rig, "b").await], [1, 0]);
    let codes: Vec<_> = std::iter::from_fn(|| codes.try_recv().ok()).collect();
    assert_eq!(codes, [Code::Ok, Code::ResourceExhausted, Code::ResourceExhausted]);
    let tokens = rig.server.control().report().limits[0].tokens.unwrap();
    assert_eq!(tokens.round(), 1.0);
}

#[tokio::test(start_paused = true)]
async fn a_key_of_any_length_or_bytes_is_bounded_and_stays_text() {
    let rig = keyed(Limits::default(), quota(by_tenant(), 1));
    let long = |last| [vec![b'x'; 4000], vec![last]].concat();
    for key in [long(b'a'), long(b'b'), b"\xff\tcaf\xc3\xa9\x9b".to_vec()] {
        start(&rig, key, "hello").await.unwrap().unwrap();
    }
    let keys = rig.server.control().report().limits.remove(0).busiest_keys;
    let keys: std::collections::BTreeSet<_> = keys.into_iter().map(|it| it.key.unwrap()).collect();
    assert_eq!((keys.len(), keys.first().unwrap().as_str()), (3, r"\xff\tcaf\xc3\xa9\x9b"));
    assert!(keys.iter().all(|key| key.len() < 140 && key.bytes().all(|it| it.is_ascii_graphic())));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_neither_refills_nor_locks_out_a_known_one() {
    let mut limits = by_tenant();
    (limits.per_key.rate, limits.per_key.burst) = (Some(0.1), Some(3));
    let layer = ServerLayer::builder().keyed_limits(limits).build().unwrap();
    let mut server = under_layer(&layer, &Pool::new(1));
    let mut call = async |tenant| server(Call { tenant, ..Call::new(0) }).await == Code::Ok;
    assert!(call(1).await && call(1).await && call(1).await && call(2).await && call(2).await);
    for half in [100..9000, 9000..18_000] {
        for tenant in half {
            call(tenant).await;
        }
        // The flood's keys can now be forgotten, and the known ones have one more token each.
        tokio::time::sleep(secs(10)).await;
    }
    for (tenant, tokens) in [(1, 2), (2, 3)] {
        for used in 0..4 {
            assert_eq!(call(tenant).await, used < tokens, "{tenant}");
        }
    }
    assert_eq!(layer.control().report().limits[0].keys, 8191);
}

#[tokio::test]
async fn the_peers_address_can_be_the_key() {
    let limits = quota(KeyedLimits::new(LimitKey::PeerIp), 2);
    let rig = Rig::over_tcp(|server| server.keyed_limits(limits), |channel| channel).await;
    assert_eq!([served(&rig, "a").await, served(&rig, "b").await], [2, 0]);
    let report = rig.server.control().report().limits.remove(0);
    assert_eq!(report.busiest_keys[0].key.as_deref(), Some("127.0.0.1"));
}

#[tokio::test(start_paused = true)]
async fn neither_a_known_key_nor_auto_adds_an_allocation() {
    let allocations = |layer: ServerLayer| {
        let mut server = under_layer(&layer, &Pool::new(1));
        let mut call = || {
            let mut reply = server(Call::new(0));
            while futures_util::FutureExt::now_or_never(&mut reply).is_none() {}
        };
        (0..3).for_each(|_| call());
        allocation_counter::measure(call).count_total
    };
    let builder = ServerLayer::builder;
    let free = allocations(builder().build().unwrap());
    let auto = || builder().limits(Limits { rate: Some(100.0), ..Limits::AUTO });
    assert_eq!(allocations(auto().build().unwrap()), free);
    assert_eq!(allocations(auto().keyed_limits(quota(by_tenant(), 9)).build().unwrap()), free);
}
