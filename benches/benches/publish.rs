//! The time to check a document and publish it, beside that of only parsing its TOML.

use std::fmt::Write;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion};
use retune::config::{Registry, check};
use retune::{Channel, Policy};

/// The last is just under the limit on a document's size.
const RULES: [usize; 3] = [10, 1000, 9000];

fn document(rules: usize) -> String {
    let mut text = String::from("version = 1\ninterceptors = ['audit']\n");
    for n in 0..rules {
        let rule = format!("[methods.'/shop.Service{}/Method{n}']", n / 10);
        writeln!(text, "{rule}\ntimeout = '{}ms'\nlimits.concurrency = 100", n + 1).unwrap();
        writeln!(text, "interceptors = ['audit']").unwrap();
    }
    text
}

fn main() {
    let registry = Registry::with_stock();
    let quick = Criterion::default().warm_up_time(Duration::from_millis(500)).sample_size(10);
    let mut criterion = quick.measurement_time(Duration::from_secs(2)).configure_from_args();
    let mut group = criterion.benchmark_group("rules");
    for rules in RULES {
        let text = document(rules);
        // A channel dials only for a call.
        let control = Channel::builder("http://127.0.0.1:1").build().unwrap().control();
        group.bench_function(BenchmarkId::new("parse with toml", rules), |bencher| {
            bencher.iter(|| text.parse::<toml::Table>().unwrap());
        });
        group.bench_function(BenchmarkId::new("check and publish", rules), |bencher| {
            bencher.iter(|| {
                let checked = check::<Policy>(&registry, &text).unwrap();
                control.publish_if(control.generation(), checked.policy).unwrap()
            });
        });
    }
    group.finish();
    criterion.final_summary();
}
