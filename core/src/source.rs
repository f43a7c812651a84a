//! This crate's own source, which `retune-models` builds again on each model checker.

macro_rules! files {
    ($($path:literal,)*) => { &[$(($path, include_str!($path))),*] };
}

/// The path and text of each file of the public modules.
pub const FILES: &[(&str, &str)] = files![
    "budget.rs",
    "cell/epoch.rs",
    "cell/mod.rs",
    "cell/table.rs",
    "chain/mod.rs",
    "chain/poller.rs",
    "chain/stages.rs",
    "completion.rs",
    "gate.rs",
    "lanes.rs",
    "throttle.rs",
];
