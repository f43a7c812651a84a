//! The `retune` command, run against real processes.

mod bad_input;
mod incident;
mod overload;
mod rollouts;
mod schema;
mod shell;
#[path = "../../../examples/fleet/shop.rs"]
mod shop;
