//! The stock interceptor `propagate`, and `Context`.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryStreamExt;
use retune::stock::{Propagate, Tag};
use retune::{Chain, Context};
use retune_tests::{Arrival, GET, HOLD, Note, Rig, idle, millis, note, open_chat, secs};
use tokio::time::{Instant, sleep};
use tonic::metadata::BinaryMetadataValue;
use tonic::{Code, Request};

use crate::tiers::{Tier, two_tiers};

fn listing<const N: usize>(names: [&str; N]) -> Chain {
    Chain::new().with(Propagate::new().metadata(names).unwrap())
}

fn tenant() -> Chain {
    listing(["x-tenant"])
}

fn unlisted() -> Chain {
    Chain::new().with(Propagate::new())
}

/// A request with a tenant, a credential and two seconds.
fn request(note: Note) -> Request<Note> {
    let mut request = Request::new(note);
    request.metadata_mut().insert("x-tenant", "acme".parse().unwrap());
    request.metadata_mut().insert("authorization", "secret".parse().unwrap());
    request.set_timeout(secs(2));
    request
}

fn time_left(arrival: &Arrival) -> Option<Duration> {
    let timeout = arrival.header("grpc-timeout")?;
    let (count, unit) = timeout.split_at(timeout.len() - 1);
    let units = [("n", 1), ("u", 1_000), ("m", 1_000_000), ("S", 1_000_000_000)];
    let (_, nanos) = units.into_iter().find(|(name, _)| *name == unit).unwrap();
    Some(Duration::from_nanos(count.parse::<u64>().unwrap() * nanos))
}

fn last_arrival(rig: &Rig) -> Arrival {
    rig.service.take_arrivals().pop().unwrap()
}

fn three_tiers() -> (Tier, Tier, Rig) {
    let bottom = Rig::with(|server| server, |channel| channel.interceptors(tenant()));
    let middle = Tier::above(&bottom.channel, tenant(), tenant());
    (Tier::above(&middle.channel, tenant(), Chain::new()), middle, bottom)
}

#[tokio::test(start_paused = true)]
async fn three_tiers_pass_a_deadline_and_a_tenant_down() {
    let (top, middle, bottom) = three_tiers();
    let slow = retune::stock::Fault::delay(1.0, millis(300)).unwrap();
    middle.server.control().set_interceptors(tenant().with(slow)).unwrap();
    let began = Instant::now();
    let status = top.client().get(request(note(HOLD))).await.unwrap_err();

    assert_eq!((status.code(), began.elapsed()), (Code::DeadlineExceeded, secs(2)));
    let arrival = last_arrival(&bottom);
    assert_eq!(time_left(&arrival), Some(millis(1700)));
    assert_eq!(arrival.header("x-tenant"), Some("acme"));
    assert_eq!(arrival.header("authorization"), None);
    bottom.drained().await;
}

#[tokio::test(start_paused = true)]
async fn cancelling_at_the_top_ends_the_work_at_the_bottom() {
    let (top, middle, bottom) = three_tiers();
    let mut client = top.client();
    let call = tokio::spawn(async move { client.get(request(note(HOLD))).await });
    bottom.service.hold.reached().await;
    assert_eq!(bottom.service.running(), 1);
    call.abort();
    idle().await;
    assert_eq!(bottom.service.running(), 0);
    assert_eq!([&top, &middle].map(|tier| tier.server.control().in_flight()), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn the_earlier_of_the_held_deadline_and_the_policys_wins() {
    let (top, bottom) = two_tiers(unlisted(), unlisted());
    for (timeout, expected) in [(millis(500), millis(500)), (secs(9), secs(2))] {
        bottom.channel.control().set_timeout(Some(timeout)).unwrap();
        top.client().get(request(note("hello"))).await.unwrap();
        assert_eq!(time_left(&last_arrival(&bottom)), Some(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_that_lasts_until_the_headers_does_not_cut_a_stream_below() {
    let (top, _bottom) = two_tiers(unlisted(), unlisted());
    top.server.control().set_timeout(Some(secs(1))).unwrap();
    let (sender, mut replies) = open_chat(&top.channel).await;
    sleep(secs(5)).await;
    sender.send(note("still there")).unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(note("still there")));
}

#[tokio::test(start_paused = true)]
async fn a_response_stream_has_the_context_for_every_message() {
    let (top, bottom) = two_tiers(tenant(), tenant());
    let replies = top.client().download(request(Note { number: 3, ..note("hello") })).await;
    replies.unwrap().into_inner().try_collect::<Vec<_>>().await.unwrap();
    let arrivals = bottom.service.arrivals();
    let seen = Vec::from_iter(arrivals.iter().map(|it| (it.header("x-tenant"), time_left(it))));
    assert_eq!(seen, [(Some("acme"), Some(secs(2))); 3]);
}

#[tokio::test(start_paused = true)]
async fn a_spawned_task_has_what_it_is_given() {
    let (top, bottom) = two_tiers(tenant(), tenant());
    for (way, tenant, time) in [
        ("scoped", Some("acme"), Some(secs(2))),
        ("as an extension", Some("acme"), Some(secs(2))),
        ("without deadline", Some("acme"), None),
        ("bare", None, None),
    ] {
        top.client().put(request(note(way))).await.unwrap();
        let arrival = last_arrival(&bottom);
        assert_eq!((arrival.header("x-tenant"), time_left(&arrival)), (tenant, time), "{way}");
    }
}

#[tokio::test(start_paused = true)]
async fn binary_and_repeated_values_go_on_whole() {
    let (top, bottom) = two_tiers(listing(["X-Claims-Bin", "x-claims-bin"]), unlisted());
    let (mut request, values) = (request(note("hello")), [&[0, 255, 10][..], &[7]]);
    for value in values {
        request.metadata_mut().append_bin("x-claims-bin", BinaryMetadataValue::from_bytes(value));
    }
    top.client().get(request).await.unwrap();
    let metadata = last_arrival(&bottom).metadata;
    let received = metadata.get_all_bin("x-claims-bin");
    assert_eq!(Vec::from_iter(received.iter().map(|it| it.to_bytes().unwrap())), values);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_the_outgoing_call_has_is_left_alone() {
    let own = Chain::new().with(Tag::new().set("x-tenant", "own").unwrap());
    let (top, bottom) = two_tiers(tenant(), own.with(Propagate::new()));
    top.client().get(request(note("hello"))).await.unwrap();
    assert_eq!(Vec::from_iter(&last_arrival(&bottom).metadata.get_all("x-tenant")), ["own"]);
}

#[tokio::test(start_paused = true)]
async fn a_name_goes_on_only_if_the_server_lists_it_and_the_client_allows_it() {
    for (serving, calling, expected) in [
        (tenant(), unlisted(), Some("acme")),
        (tenant(), listing([]), None),
        (tenant(), listing(["x-other"]), None),
        (unlisted(), tenant(), None),
    ] {
        let (top, bottom) = two_tiers(serving, calling);
        top.client().get(request(note("hello"))).await.unwrap();
        let arrival = last_arrival(&bottom);
        assert_eq!((arrival.header("x-tenant"), time_left(&arrival)), (expected, Some(secs(2))));
    }
}

#[tokio::test(start_paused = true)]
async fn a_rule_adds_names_to_those_of_the_top() {
    let (top, bottom) = two_tiers(tenant(), unlisted());
    let control = top.server.control();
    control.update(|policy| policy.rule(GET).interceptors = listing(["authorization"])).unwrap();
    top.client().get(request(note("hello"))).await.unwrap();
    let arrival = last_arrival(&bottom);
    assert_eq!(
        ["x-tenant", "authorization"].map(|it| arrival.header(it).unwrap()),
        ["acme", "secret"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_handler_sees_its_own_calls_context_and_none_without_propagate() {
    let (rig, seen) = (Rig::new(), Arc::new(Mutex::new(Vec::new())));
    let contexts = Arc::clone(&seen);
    rig.service.script(move |_| {
        contexts.lock().unwrap().push(Context::current());
        Ok(())
    });
    for chain in [tenant(), Chain::new()] {
        rig.server.control().set_interceptors(chain).unwrap();
        rig.client().get(request(note("hello"))).await.unwrap();
    }

    let [held, empty] = &seen.lock().unwrap()[..] else { panic!("two calls") };
    assert_eq!((held.generation(), held.deadline()), (Some(2), Some(Instant::now() + secs(2))));
    assert_eq!(held.metadata().get("x-tenant").unwrap(), "acme");
    let shown = format!("{held:?}");
    assert!(shown.contains("x-tenant") && !shown.contains("acme"), "{shown}");
    assert_eq!((empty.generation(), empty.deadline(), empty.metadata().len()), (None, None, 0));
}

#[test]
fn reserved_and_malformed_names_are_refused() {
    for name in ["grpc-timeout", "Grpc-Trace-Bin", "content-type", "te", ":path", "a b", ""] {
        let error = Propagate::new().metadata([name]).unwrap_err().to_string();
        assert!(error.ends_with(&format!("{:?}", name.to_lowercase())), "{error}");
    }
}
