//! What picks and the channel task tell each other about endpoints and their health.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use h2::frame::Frame;

use crate::balance::health::WATCH_PATH;
use crate::client::{Call, Client};
use crate::explore::{finished, meanwhile, race, sample, settle};
use crate::peer::{Peer, data, ok, response, stream_limit};
use crate::policy::{Balancer, EndpointState, Policy};
use crate::rt::{self, oneshot};
use crate::transport::client::Target;

pub(super) const SERVING: u8 = 1;
pub(super) const NOT_SERVING: u8 = 2;

/// One message of the health watch on stream `id`.
pub(super) fn health(id: u32, status: u8) -> Frame {
    data(id, vec![0, 0, 0, 0, 2, 8, status])
}

fn call_that_checks_health(client: &Client, path: &str) -> Call {
    client.call_under(&watching(Some("")), path)
}

pub(super) fn two_endpoints(limit: u32) -> (Client, [Peer; 2]) {
    let (client, _) = Client::new("a:1,b:1", stream_limit(limit), |_| {}).connect();
    let peers = ["a", "b"].map(|host| client.peers(host).remove(0));
    (client, peers)
}

/// An update ends the watches while a call from the generation before it is picking.
pub fn a_call_that_checks_health_never_goes_to_an_endpoint_that_said_not_serving() {
    sample(300, ["OK"], || {
        let (client, [sick, well]) = two_endpoints(9);
        client.endpoints().follow(&watching(Some("")), None);
        settle();
        sick.send([response(1), health(1, NOT_SERVING)]);
        well.send([response(1), health(1, SERVING)]);
        settle();
        well.answer_requests();
        let (call, endpoints) = (call_that_checks_health(&client, "/a"), client.endpoints());
        meanwhile(move || endpoints.follow(&watching(None), None));
        race();
        assert_eq!(sick.paths(), WATCH_PATH, "a call went to an endpoint that is not serving");
        assert_eq!([sick, well].map(|peer| peer.stream(1).ending()), ["reset"; 2], "the watches");
        let (ending, _) = finished(call);
        client.finish();
        ending
    });
}

/// The watch starts, and its first answer comes, while the call is on its way to the queue.
pub fn a_call_that_waits_for_health_goes_once_its_endpoint_serves() {
    sample(300, ["OK"], || {
        let (client, peer) = Client::connected(9);
        client.endpoints().follow(&watching(Some("")), None);
        peer.react(|frame| match *frame {
            Frame::Headers { id: 1, .. } => Some(response(1)),
            Frame::Data { id: 1, is_last: true, .. } => Some(health(1, SERVING)),
            Frame::Data { id, is_last: true, .. } => Some(ok(id)),
            _ => None,
        });
        let call = call_that_checks_health(&client, "/a");
        race();
        let (ending, _) = finished(call);
        client.finish();
        ending
    });
}

/// The watch starts anew as the old one says NOT_SERVING. No call waits, so only the watch's own
/// need can have a further connection dialled.
pub fn an_unhealthy_endpoint_that_is_full_is_dialled_for_its_watch() {
    sample(500, [(false, 1), (true, 2)], || {
        let (client, first) = Client::new("a:1", stream_limit(1), |settings| {
            settings.max_connections_per_endpoint = 2;
        })
        .connect();
        client.endpoints().follow(&watching(Some("")), None);
        settle();
        first.send([response(1), health(1, SERVING), stream_limit(0)]);
        settle();
        let endpoints = client.endpoints();
        first.meanwhile(move |first| {
            // The first changes nothing, but has the channel's task awake for the others.
            ["", "another", ""]
                .into_iter()
                .for_each(|it| endpoints.follow(&watching(Some(it)), None));
            first.send([health(1, NOT_SERVING)]);
        });
        race();
        let is_unhealthy = client.endpoints().report()[0].state == EndpointState::Unhealthy;
        let dials = client.dials();
        client.finish();
        (is_unhealthy, dials)
    });
}

/// No call waits, so only the pick that found the endpoint full can have it watched.
pub fn an_endpoint_that_was_saturated_gets_calls_again() {
    sample(300, ["/a/b/c", "/a/c"].map(String::from), || {
        let (client, [first, second]) = two_endpoints(1);
        let open = client.start("/a");
        first.answer_requests();
        second.answer_requests();
        first.send([ok(1)]);
        let racing = client.call("/b");
        race();
        let later = client.start("/c");
        assert!([open, racing, later].into_iter().all(|call| finished(call).0 == "OK"));
        assert!(!second.paths().contains("/c"), "the first endpoint still counts as saturated");
        client.finish();
        first.paths()
    });
}

/// Both calls find a stream on the other endpoint, so neither joins the queue.
pub fn calls_have_a_failed_endpoint_dialled_once_before_its_timer() {
    sample(200, [3], || {
        let client = Client::new("a:1,b:1", stream_limit(9), |_| {});
        client.set_down(&["a"]);
        client.answer_on_new_connections();
        let (client, _) = client.connect();
        rt::advance_to(Duration::from_millis(500));
        settle();
        assert_eq!(client.dials(), 2);
        let calls = ["/a", "/b"].map(|path| client.call(path));
        race();
        assert!(calls.into_iter().all(|call| finished(call).0 == "OK"));
        let dials = client.dials();
        client.finish();
        dials
    });
}

/// The name never resolves. By its fourth failure, the next lookup's own timer is 4 s away.
pub fn a_call_has_a_failed_name_looked_up_before_its_timer() {
    sample(100, [1], || {
        let lookups = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&lookups);
        let client = Client::new("a:1", stream_limit(9), |settings| {
            settings.connector = None;
            settings.resolver = Some(Box::new(move |_, _| {
                count.fetch_add(1, Ordering::Relaxed);
                Box::pin(async { Err(io::ErrorKind::NotFound.into()) })
            }));
        });
        assert_eq!(finished(client.start("/a")).0, "UNAVAILABLE");
        for seconds in [10, 20, 30] {
            rt::advance_to(Duration::from_secs(seconds));
            settle();
        }
        let before = lookups.load(Ordering::Relaxed);
        meanwhile(|| rt::advance_to(Duration::from_secs(32)));
        let call = client.call("/b");
        race();
        assert_eq!(finished(call).0, "UNAVAILABLE");
        client.finish();
        lookups.load(Ordering::Relaxed) - before
    });
}

/// The first connection is full. Two calls want a stream as its own comes free.
pub fn a_full_endpoint_gets_a_further_connection_within_its_cap() {
    sample(500, [1, 2], || {
        let (client, first) = Client::new("a:1", stream_limit(1), |settings| {
            settings.max_connections_per_endpoint = 2;
        })
        .connect();
        let open = client.start("/a");
        client.answer_on_new_connections();
        first.answer_requests();
        first.send([ok(1)]);
        let calls = [open, client.call("/b"), client.call("/c")];
        race();
        assert!(calls.into_iter().all(|call| finished(call).0 == "OK"));
        let paths: String = client.peers("a").iter().map(Peer::paths).collect();
        assert!(paths == "/a/b/c" || paths == "/a/c/b", "each call is sent once: {paths}");
        let dials = client.dials();
        client.finish();
        dials
    });
}

/// Discovery replaces the only endpoint while a call is picking it.
pub fn an_endpoint_that_leaves_the_target_finishes_its_call_and_closes() {
    sample(500, ["", "/a"].map(String::from), || {
        let (replace, replaced) = oneshot::channel();
        let sets = stream::iter([Ok(["a:1"])]).chain(stream::once(replaced));
        let client = Client::new(Target::stream("sets", sets), stream_limit(9), |_| {});
        client.answer_on_new_connections();
        let (client, old) = client.connect();
        meanwhile(move || replace.send(["b:1"]).unwrap());
        let call = client.call("/a");
        race();
        assert_eq!(finished(call).0, "OK");
        assert!(old.is_closed(), "a removed endpoint keeps its connection");
        client.finish();
        old.paths()
    });
}

/// The default balancer picks at random. The outcome is whether any call fails.
pub fn calls_that_race_an_endpoints_death_go_elsewhere_or_fail() {
    sample(500, [false, true], || {
        let client = Client::new("a:1,b:1", stream_limit(9), |settings| {
            settings.balancer = Balancer::LeastLoaded;
        });
        let (client, _) = client.connect();
        let [dying, well] = ["a", "b"].map(|host| client.peers(host).remove(0));
        client.set_down(&["a"]);
        well.answer_requests();
        dying.meanwhile(Peer::close);
        let calls = ["/a", "/b"].map(|path| (path, client.call(path)));
        race();
        let mut any_failed = false;
        for (path, call) in calls {
            let expected = if well.paths().contains(path) { "OK" } else { "UNAVAILABLE" };
            assert_eq!(finished(call).0, expected);
            any_failed |= expected != "OK";
        }
        client.finish();
        any_failed
    });
}

/// A policy that asks for the health of `service`.
pub(super) fn watching(service: Option<&str>) -> Policy {
    Policy { health_check: service.map(str::to_owned), ..Policy::default() }
}
