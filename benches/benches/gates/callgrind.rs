//! Runs one path under Callgrind, and reads its counts.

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
        .arg(format!("--zero-before={MEASURED}"))
        .args(["--compress-strings=no", "--compress-pos=no", "--separate-recs=1"])
        .arg(format!("--callgrind-out-file={file}"))
        .arg(std::env::current_exe().unwrap())
        .args([RUN_FLAG, path])
        .status();
    assert!(run.expect("the gates need valgrind").success(), "{path} failed under Callgrind");
    let cost = parse(&fs::read_to_string(file).unwrap());
    assert!(cost.instructions > 0.0, "Callgrind never entered {path}");
    cost
}

/// A call is three lines: `cfn=NAME`, `calls=COUNT TARGET`, and `POSITION INCLUSIVE_COST`.
fn parse(profile: &str) -> Cost {
    let is_allocator = |name: &str| name == "free" || ALLOCATING.contains(&name);
    let number =
        |line: &str, at| line.split(' ').nth(at).map_or(0.0, |it| it.parse::<f64>().unwrap());
    let (mut total, mut in_allocator, mut allocations) = (0.0, 0.0, 0.0);
    let (mut lines, mut caller, mut callee) = (profile.lines(), "", "");
    while let Some(line) = lines.next() {
        match line.split_once(['=', ':']) {
            Some(("totals", _)) => total = number(line, 1),
            Some(("fn", name)) => caller = name,
            Some(("cfn", name)) => callee = name,
            Some(("calls", count)) if is_allocator(callee) && !is_allocator(caller) => {
                in_allocator += number(lines.next().unwrap(), 1);
                allocations += if callee == "free" { 0.0 } else { number(count, 0) };
            }
            _ => {}
        }
    }
    let each = |count| count / REPEATS as f64;
    Cost {
        instructions: each(total - in_allocator),
        with_allocator: each(total),
        allocations: each(allocations),
    }
}
