//! The committed limits: a line for each path, with its instructions and its allocations.

use std::fs;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/gates/limits.txt");
const HEADER: &str =
    "# path, instructions, allocations. Rewrite with `cargo bench --bench gates -- --write`.\n";

/// Other people's code, which is counted only to compare.
const UNLIMITED: [&str; 4] = ["tonic", "routed_tonic", "hand_built", "load_full"];

/// How far above its count a path's limit on instructions is set.
pub const MARGIN: f64 = 1.012;

/// The most that a limit may be above its count, so that 2.5% more instructions always fail.
pub const WIDEST_MARGIN: f64 = 1.024;

/// The most that one repeat of a path may cost.
#[derive(Clone, Copy, Default)]
pub struct Limit {
    pub instructions: f64,
    /// A bound on the rounded mean, because h2 renews its read buffer once in many calls.
    pub allocations: u64,
}

/// A path that the file lacks gets limits of zero, which fail.
pub fn of(path: &str) -> Option<Limit> {
    if UNLIMITED.contains(&path) {
        return None;
    }
    let text = fs::read_to_string(FILE).unwrap();
    let mut lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    Some(match lines.find(|fields| fields.first() == Some(&path)).as_deref() {
        Some([_, instructions, allocations]) => Limit {
            instructions: instructions.parse().unwrap(),
            allocations: allocations.parse().unwrap(),
        },
        Some(fields) => panic!("{FILE} has a line that is not three fields: {fields:?}"),
        None => Limit::default(),
    })
}

pub fn write<'a>(limits: impl Iterator<Item = (&'a str, Limit)>) {
    let lines = limits.filter(|(path, _)| !UNLIMITED.contains(path)).map(|(path, limit)| {
        format!("{path:<18} {:>11.1} {:>6}\n", limit.instructions, limit.allocations)
    });
    fs::write(FILE, HEADER.to_owned() + &lines.collect::<String>()).unwrap();
}
