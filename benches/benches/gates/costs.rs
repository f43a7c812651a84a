//! Runs the iai-callgrind benchmarks under each tool, and reads their JSON summaries.

use std::collections::BTreeMap;
use std::process::Command;
use std::{env, fs, thread};

use serde_json::Value;

use crate::limits::{Limit, MARGIN};
use crate::paths::REPEATS;

/// What one repeat of a path costs.
#[derive(Clone, Copy)]
pub struct Cost {
    pub instructions: f64,
    pub allocations: f64,
}

impl Cost {
    pub fn as_limit(self) -> Limit {
        let allocations = self.allocations.round() as u64;
        Limit { instructions: self.instructions * MARGIN, allocations }
    }
}

pub type Costs = BTreeMap<&'static str, Cost>;

/// Returns every path's cost, and a line for each limit that iai-callgrind found exceeded.
pub fn measure() -> (Costs, Vec<String>) {
    // Counts do not depend on what else the machine is doing, so the tools run side by side.
    let dhat = thread::spawn(|| count("DHAT", "Dhat/TotalBlocks"));
    let (instructions, allocations) = (count("Callgrind", "Callgrind/Ir"), dhat.join().unwrap());

    let (mut costs, mut over_limit) = (Costs::new(), Vec::new());
    for &(path, repeats) in REPEATS {
        let mut each = |what, count: &Count| {
            let each = |total| total as f64 / repeats as f64;
            if let Some(limit) = count.exceeded {
                let (count, limit) = (each(count.total), each(limit));
                over_limit.push(format!("{path}: {count:.1} {what}, over the limit of {limit:.1}"));
            }
            each(count.total)
        };
        let instructions = each("instructions", &instructions[path]);
        let allocations = each("allocations", &allocations[path]);
        costs.insert(path, Cost { instructions, allocations });
    }
    (costs, over_limit)
}

/// One tool's result for all the repeats of a path.
struct Count {
    total: u64,
    /// The hard limit, if the total is over it.
    exceeded: Option<u64>,
}

fn count(tool: &str, metric: &str) -> BTreeMap<String, Count> {
    // iai-callgrind would add in the files that an interrupted run has left.
    let home = format!("{}/gates/{tool}", env!("CARGO_TARGET_TMPDIR"));
    _ = fs::remove_dir_all(&home);
    let run = Command::new(env::current_exe().unwrap())
        .args(["--output-format=json", &format!("--default-tool={tool}")])
        .arg(format!("--home={home}"))
        .output()
        .unwrap();

    let summaries = serde_json::Deserializer::from_slice(&run.stdout).into_iter::<Value>();
    let read = |summary: Value| {
        let result = &summary["profiles"][0]["summaries"]["total"];
        let total =
            result.pointer(&format!("/summary/{metric}/metrics/Left/Int")).and_then(Value::as_u64);
        let total = total.unwrap_or_else(|| panic!("{metric} is not in {summary}"));
        let exceeded = result["regressions"].get(0);
        let exceeded = exceeded.map(|it| it["Hard"]["limit"]["Int"].as_u64().unwrap());
        (summary["id"].as_str().unwrap().to_owned(), Count { total, exceeded })
    };
    let counts: BTreeMap<_, _> = summaries.map(Result::unwrap).map(read).collect();
    let is_over_limit = counts.values().any(|count| count.exceeded.is_some());
    assert!(
        counts.len() == REPEATS.len() && (run.status.success() || is_over_limit),
        "the run under {tool} failed:\n{}",
        String::from_utf8_lossy(&run.stderr)
    );
    counts
}
