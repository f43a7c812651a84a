//! One-way calls share a cap, which is one in every scene.

use shuttle::future::block_on;
use tonic::Code;

use crate::carrier::{ONE_REPLY, SILENCE};
use crate::explore::sample;
use crate::interceptor::Shape;
use crate::scene::{Scene, Setting, name, read_to_end};

const SCHEDULES: usize = 200;

#[test]
fn one_way_calls_go_one_at_a_time_and_all_go() {
    sample(SCHEDULES, [3], || {
        let scene = Scene::new(Setting::client(Shape::OneWay), &[ONE_REPLY], |_, _| {});
        for _ in 0..3 {
            scene.meanwhile(async |scene| assert_eq!(scene.call().await.0, Code::Ok));
        }
        scene.finish();
        assert_eq!(scene.carrier.most_open(), 1);
        scene.carrier.attempts()
    });
}

#[test]
fn a_one_way_call_that_gives_up_its_wait_passes_the_permit_on() {
    sample(SCHEDULES, ["OK", "CANCELLED"], || {
        let scene = Scene::new(Setting::client(Shape::OneWay), &[SILENCE, ONE_REPLY], |_, _| {});
        assert_eq!(block_on(scene.call()).0, Code::Ok, "a caller waits for no answer");
        scene.meanwhile(async |scene| ONE_REPLY.iter().for_each(|step| scene.carrier.send(*step)));
        scene.meanwhile(async |scene| _ = read_to_end(scene.start().await).await);
        scene.at_some_point(async |scene| scene.cancel.set());
        let (code, _) = block_on(scene.call());
        scene.finish();
        assert!(scene.carrier.attempts() >= 2 + usize::from(code == Code::Ok), "a call never went");
        name(code)
    });
}
