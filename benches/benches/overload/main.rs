//! Limits under overload, beside tower-resilience's adaptive limiters. Exits 1 if a target is missed.
//!
//! Name parts after `--` to run only those: `virtual`, `keys`, `compute`, `fixed` or `auto`.

mod callers;
mod compute;
mod keys;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../../tests/overload/load.rs"]
mod load;
mod pool;
mod rivals;
#[path = "../../../tests/overload/rows.rs"]
mod rows;
mod server;
mod simulated;

use std::process::ExitCode;

/// Prints its table, and returns the targets that it missed.
type Part = fn() -> Vec<String>;

const PARTS: [(&str, Part); 5] = [
    ("virtual", simulated::run),
    ("keys", keys::run),
    ("compute", compute::run),
    ("fixed", pool::fixed),
    ("auto", pool::auto),
];

fn main() -> ExitCode {
    let named: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let parts =
        PARTS.iter().filter(|(name, _)| named.is_empty() || named.iter().any(|it| it == name));
    let missed: Vec<_> = parts.flat_map(|(_, run)| run()).collect();
    if missed.is_empty() {
        println!("\nevery target is met");
        return ExitCode::SUCCESS;
    }
    println!("\nMISSED: {}", missed.join("; "));
    ExitCode::FAILURE
}
