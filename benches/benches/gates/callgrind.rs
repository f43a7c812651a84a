//! Runs one path under Callgrind, and reads its counts.

use std::collections::HashSet;
use std::fs;
use std::process::Command;

use crate::paths::REPEATS;

/// Makes this program run one path, and nothing else.
pub const RUN_FLAG: &str = "--run";

const MEASURED: &str = "gates::paths::measured";
const ALLOCATING: [&str; 4] = ["malloc", "calloc", "realloc", "posix_memalign"];

/// What one call or capture costs.
#[derive(Clone, Copy)]
pub struct Cost {
    /// Outside glibc's allocator, whose work depends on all that the process has done before.
    pub instructions: f64,
    pub with_allocator: f64,
    pub allocations: f64,
}

pub fn measure(path: &str) -> Cost {
    let file = format!("{}/callgrind.{path}.out", env!("CARGO_TARGET_TMPDIR"));
    let run = Command::new("valgrind")
        .args(["--quiet", "--tool=callgrind", &format!("--toggle-collect={MEASURED}")])
        .args(["--compress-strings=no", "--compress-pos=no", "--separate-recs=1"])
        .args(["--dump-instr=yes", "--dump-line=no"])
        .arg(format!("--callgrind-out-file={file}"))
        .arg(std::env::current_exe().unwrap())
        .args([RUN_FLAG, path])
        .status();
    assert!(run.expect("the gates need valgrind").success(), "{path} failed under Callgrind");
    let cost = parse(&fs::read_to_string(file).unwrap());
    assert!(cost.instructions > 0.0, "Callgrind never entered {path}");
    cost
}

/// A function's own costs are `ADDRESS COST` lines. A call is three lines: `cfn=NAME`,
/// `calls=COUNT ENTRY_ADDRESS` and `ADDRESS INCLUSIVE_COST`. That count includes calls from before
/// the measurement, so allocations are counted by how often an entry's instruction ran.
fn parse(profile: &str) -> Cost {
    let is_allocator = |name: &str| name == "free" || ALLOCATING.contains(&name);
    let cost = |line: &str| line.split(' ').nth(1).map_or(0.0, |it| it.parse::<f64>().unwrap());
    let (mut total, mut in_allocator) = (0.0, 0.0);
    let (mut entries, mut own_costs) = (HashSet::new(), Vec::new());
    let (mut lines, mut function, mut callee) = (profile.lines(), "", "");
    while let Some(line) = lines.next() {
        match line.split_once(['=', ':', ' ']) {
            Some(("totals", _)) => total = cost(line),
            Some(("fn", name)) => function = name,
            Some(("cfn", name)) => callee = name,
            Some(("calls", call)) => {
                let inclusive = cost(lines.next().unwrap());
                if is_allocator(callee) && !is_allocator(function) {
                    in_allocator += inclusive;
                    entries.extend(call.split(' ').nth(1));
                }
            }
            Some((address, _)) if address.starts_with("0x") && ALLOCATING.contains(&function) => {
                own_costs.push((address, cost(line)));
            }
            _ => {}
        }
    }
    let allocations =
        own_costs.iter().filter(|(at, _)| entries.contains(at)).map(|(_, runs)| runs).sum();
    let each = |count| count / REPEATS as f64;
    Cost {
        instructions: each(total - in_allocator),
        with_allocator: each(total),
        allocations: each(allocations),
    }
}
