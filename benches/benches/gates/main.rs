//! Counts each path's instructions and allocations with Callgrind, and checks them against the
//! committed limits and against each other. It needs valgrind.
//!
//! Arguments: `--write` to set the limits from this run, or the names of paths to count and print.

mod callgrind;
mod checks;
mod growth;
mod limits;
mod paths;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Mutex;
use std::thread;

use self::callgrind::Cost;

type Costs = BTreeMap<&'static str, Cost>;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    if let [flag, path] = &arguments[..]
        && flag == callgrind::RUN_FLAG
    {
        paths::run(path);
        return ExitCode::SUCCESS;
    }
    let rewrite = arguments == ["--write"];
    let is_whole = rewrite || arguments.is_empty();
    let costs =
        count(paths::names().filter(|path| is_whole || arguments.iter().any(|it| it == path)));
    assert!(!costs.is_empty(), "the paths are {:?}", Vec::from_iter(paths::names()));

    println!("{:<18} {:>12} {:>12} {:>12}", "each", "instructions", "with malloc", "allocations");
    for (path, Cost { instructions, with_allocator, allocations }) in &costs {
        println!("{path:<18} {instructions:>12.0} {with_allocator:>12.0} {allocations:>12.2}");
    }
    if rewrite {
        limits::write(&costs);
    }
    if !is_whole || checks::hold(&costs) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Counts do not depend on what else the machine is doing, so every core takes paths.
fn count(paths: impl Iterator<Item = &'static str> + Send) -> Costs {
    let (paths, costs) = (Mutex::new(paths), Mutex::new(Costs::new()));
    let next = || paths.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some(path) = next() {
                    let cost = callgrind::measure(path);
                    costs.lock().unwrap().insert(path, cost);
                }
            });
        }
    });
    costs.into_inner().unwrap()
}
