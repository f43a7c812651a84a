//! How Callgrind counts a path's instructions, and DHAT its allocations.

use std::hint::black_box;

use iai_callgrind::{Callgrind, Dhat, DhatMetric, EntryPoint, EventKind, LibraryBenchmarkConfig};

use crate::limits;

const MEASURED: &str = "gates::tools::measured";
const ALLOCATOR: [&str; 5] = ["malloc", "calloc", "realloc", "posix_memalign", "free"];

/// What a path measures, once it is set up. It is leaked, so that its teardown is never counted.
pub type Work = &'static mut dyn FnMut();

pub fn work(run: impl FnMut() + 'static) -> Work {
    Box::leak(Box::new(run))
}

/// The tools count only inside this function.
#[inline(never)]
pub fn measured(work: Work) {
    work();
    // Keeps the call above from becoming a jump.
    black_box(());
}

/// Both tools, with the committed limits of `path` as their hard limits.
pub fn config(path: &str, repeats: u64) -> LibraryBenchmarkConfig {
    let mut callgrind = Callgrind::with_args(["--cache-sim=no"]);
    // The work of glibc's allocator depends on all that the process has done before, so counting
    // pauses inside it. The same toggles start the count during setup, hence the reset on entry.
    callgrind.args(ALLOCATOR.map(|function| format!("--toggle-collect={function}")));
    callgrind.args([format!("--zero-before={MEASURED}")]);
    // DHAT counts an allocation only if the entry point is within its backtrace.
    let mut dhat = Dhat::with_args(["--num-callers=500", "--read-inline-info=no"]);

    if let Some(limit) = limits::of(path) {
        callgrind.hard_limits([(EventKind::Ir, (limit.instructions * repeats as f64) as u64)]);
        let most_that_rounds_down = limit.allocations * repeats + (repeats - 1) / 2;
        dhat.hard_limits([(DhatMetric::TotalBlocks, most_that_rounds_down)]);
    }

    // Only the tool that `--default-tool` names is run, so that each can have a process of its own.
    let entry = || EntryPoint::Custom(MEASURED.to_owned());
    let mut config = LibraryBenchmarkConfig::default();
    config.tool(callgrind.entry_point(entry()).enable(false));
    config.tool(dhat.entry_point(entry()).enable(false));
    config
}
