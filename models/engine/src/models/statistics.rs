//! The statistics, against calls that find a new method's row at the same time, and the sampler.

use std::sync::Arc;
use std::time::Duration;

use crate::carrier::ONE_REPLY;
use crate::engine::statistics::GroupBy;
use crate::explore::sample;
use crate::interceptor::{Chain, Shape};
use crate::rt;
use crate::scene::{PATH, Scene, Setting};

#[test]
fn each_call_is_counted_once_and_in_one_row() {
    for shape in [Some(Shape::Unary), None] {
        sample(300, [()], move || {
            let setting = Setting { shape, ..Setting::server(Shape::Unary) };
            let scene = Scene::new(setting, &[ONE_REPLY], |it, _| it.interceptors = Chain::new());
            let statistics = Arc::new(scene.dispatcher.engine.statistics());
            rt::advance_to(Duration::from_secs(1));
            let sampler = Arc::clone(&statistics);
            scene.at_some_point(async move |_| sampler.sample());
            (0..2).for_each(|_| scene.meanwhile(async |scene| _ = scene.call().await));
            scene.finish();
            statistics.sample();
            for (by, name) in [(GroupBy::Method, PATH), (GroupBy::Generation, "1")] {
                let rows = statistics.rows(by, Duration::from_secs(60));
                let counts =
                    Vec::from_iter(rows.iter().map(|row| (&*row.name, row.calls, row.open)));
                assert_eq!(counts, [(name, 2, 0)]);
            }
            let methods = scene.dispatcher.engine.shared.readers.method_names().count();
            assert_eq!(methods, 2, "the method has two numbers");
        });
    }
}
