//! The committed limits: a line for each path, with its instructions and its allocations.

use std::collections::BTreeMap;
use std::fs;

use crate::Costs;
use crate::paths::UNLIMITED;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/gates/limits.txt");
const HEADER: &str =
    "# path, instructions, allocations. Rewrite with `cargo bench --bench gates -- --write`.\n";

/// How far above its count a path's limit is set.
const MARGIN: f64 = 1.015;

pub fn read() -> BTreeMap<String, [f64; 2]> {
    let text = fs::read_to_string(FILE).unwrap();
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    let limit = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [path, instructions, allocations] => {
            (path.to_owned(), [instructions, allocations].map(|it| it.parse().unwrap()))
        }
        _ => panic!("{FILE} has a line that is not three fields: {line:?}"),
    };
    lines.map(limit).collect()
}

pub fn write(costs: &Costs) {
    let lines = costs.iter().filter(|(path, _)| !UNLIMITED.contains(path)).map(|(path, cost)| {
        format!("{path:<18} {:>7.1} {:>3.0}\n", cost.instructions * MARGIN, cost.allocations)
    });
    fs::write(FILE, HEADER.to_owned() + &lines.collect::<String>()).unwrap();
}
