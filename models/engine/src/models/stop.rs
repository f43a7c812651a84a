//! Stop returns, whatever happens to the carrier or to stop's own future.

use std::time::Duration;

use futures_util::FutureExt;
use shuttle::future::block_on;

use crate::carrier::{LEFT_OPEN, ONE_REPLY, SILENCE};
use crate::explore::sample;
use crate::interceptor::Shape;
use crate::rt;
use crate::scene::{Scene, Setting, name};

const SCHEDULES: usize = 300;
const GRACE: Duration = Duration::from_secs(1);

/// The clock never moves, so stop can return only by seeing the drain.
#[test]
fn a_carrier_that_dies_during_stop_lets_it_return() {
    for shape in [Shape::Unary, Shape::Duplex, Shape::OneWay] {
        sample(SCHEDULES, [None, Some("UNAVAILABLE")], move || {
            let scene = Scene::new(Setting::client(shape), &[LEFT_OPEN], |_, _| {});
            scene.meanwhile(async |scene| scene.carrier.die());
            scene.meanwhile(async |scene| {
                scene.stop(GRACE).await;
                assert_eq!(scene.control.in_flight(), 0);
            });
            block_on(scene.call());
            scene.finish_one_call();
            scene.journal.outermost().map(name)
        });
    }
}

#[test]
fn stop_drains_one_way_calls_that_wait_for_a_place() {
    sample(SCHEDULES, [0, 1, 2], || {
        let scene = Scene::new(Setting::client(Shape::OneWay), &[ONE_REPLY], |_, _| {});
        scene.meanwhile(async |scene| _ = scene.call().await);
        scene.meanwhile(async |scene| _ = scene.call().await);
        block_on(scene.stop(GRACE));
        assert_eq!((scene.control.in_flight(), scene.carrier.open()), (0, 0));
        scene.finish();
        scene.carrier.attempts()
    });
}

#[test]
fn a_stop_that_is_dropped_still_cuts_at_the_grace() {
    sample(SCHEDULES, ["UNAVAILABLE"], || {
        let scene = Scene::new(Setting::client(Shape::Unary), &[SILENCE], |_, _| {});
        scene.meanwhile(async |scene| {
            scene.carrier.first_arrival.wait().await;
            assert!(scene.stop(GRACE).now_or_never().is_none());
            rt::advance_to(GRACE);
        });
        let (code, _) = block_on(scene.call());
        scene.finish_one_call();
        name(code)
    });
}
