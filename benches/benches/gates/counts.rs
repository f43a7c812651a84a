//! Reads this run's counts from Callgrind's and DHAT's own output files.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::REPEATS;

/// The frame that iai-callgrind puts around the measured function, and not around its setup.
const MEASURED: &str = "__iai_callgrind_wrapper_mod::";

/// What one call or capture costs.
#[derive(Clone, Copy)]
pub struct Cost {
    pub instructions: f64,
    pub allocations: f64,
    pub bytes: f64,
}

fn outputs() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
        .with_file_name("iai")
        .join("retune-benches/gates/harness/counted")
}

/// No gate may pass on the files of an earlier run.
pub fn forget_earlier_runs() {
    if outputs().exists() {
        fs::remove_dir_all(outputs()).unwrap();
    }
}

/// `name` is a benchmark's function and id, as in `unary.empty`.
pub fn cost(name: &str) -> Cost {
    let read = |tool| {
        let path = outputs().join(name).join(format!("{tool}.{name}.out"));
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    };
    let callgrind = read("callgrind");
    let total = callgrind.lines().find_map(|line| line.strip_prefix("totals: "));
    let instructions: f64 = total.expect("Callgrind writes its total").trim().parse().unwrap();
    assert!(instructions > 0.0, "Callgrind never entered {name}");

    let dhat: Value = serde_json::from_str(&read("dhat")).unwrap();
    let is_measured = |frame: &Value| {
        dhat["ftbl"][frame.as_u64().unwrap() as usize].as_str().unwrap().contains(MEASURED)
    };
    let sites = dhat["pps"].as_array().unwrap().iter();
    let sites: Vec<_> =
        sites.filter(|site| site["fs"].as_array().unwrap().iter().any(is_measured)).collect();
    let each = |field| {
        sites.iter().map(|site| site[field].as_u64().unwrap()).sum::<u64>() as f64 / REPEATS as f64
    };
    Cost {
        instructions: instructions / REPEATS as f64,
        allocations: each("tbk"),
        bytes: each("tb"),
    }
}
