//! Counts each path's instructions and allocations with iai-callgrind, and checks them against the
//! committed limits and against each other. It needs valgrind and `iai-callgrind-runner`.
//!
//! `--write` sets the limits from this run. Any other arguments go to iai-callgrind, which then
//! prints its own report and checks the limits alone.

mod checks;
mod costs;
mod growth;
mod limits;
mod paths;
mod tools;

use std::process::ExitCode;

use self::costs::Cost;

/// iai-callgrind's own `main`. Its runner knows a benchmark by the file that holds this macro.
mod harness {
    use crate::paths::all;

    iai_callgrind::main!(library_benchmark_groups = all);

    pub fn run() {
        main();
    }
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    let rewrite = arguments == ["--write"];
    if !rewrite && !arguments.is_empty() {
        harness::run();
        return ExitCode::SUCCESS;
    }

    let (costs, over_limit) = costs::measure();
    println!("{:<18} {:>14} {:>12}", "each", "instructions", "allocations");
    for (path, Cost { instructions, allocations }) in &costs {
        println!("{path:<18} {instructions:>14.1} {allocations:>12.2}");
    }
    if rewrite {
        limits::write(costs.iter().map(|(path, cost)| (*path, cost.as_limit())));
    }
    let over_limit = if rewrite { &[][..] } else { &over_limit };
    if checks::hold(&costs, over_limit) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
