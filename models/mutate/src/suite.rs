//! Builds the targets that hold models, and runs those.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use serde_json::Value;

use crate::Result;
use crate::sandbox::Sandbox;

const TIME_LIMIT: Duration = Duration::from_secs(180);

/// A test target that holds models.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Loom,
    Shuttle,
    Engine,
    Transport,
    /// The simulated fleet, whose one model is its run of 200 seeds.
    Simulation,
}

impl Target {
    pub const ALL: &[Self] =
        &[Self::Loom, Self::Shuttle, Self::Engine, Self::Transport, Self::Simulation];

    pub fn name(self) -> &'static str {
        match self {
            Self::Loom => "loom",
            Self::Shuttle => "shuttle",
            Self::Engine => "engine",
            Self::Transport => "transport_models",
            Self::Simulation => "simulation",
        }
    }

    /// The arguments with which cargo finds this target.
    fn packages(self) -> &'static [&'static str] {
        match self {
            Self::Loom | Self::Shuttle | Self::Engine | Self::Transport => &[
                "--package=retune-models",
                "--package=retune-engine-models",
                "--package=retune-transport-models",
                "--no-default-features",
                "--features=loom",
            ],
            Self::Simulation => &["--package=retune-tests"],
        }
    }

    fn is_model(self, test: &str) -> bool {
        self != Self::Simulation || test == "every_seed_keeps_the_invariants"
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Model {
    pub target: Target,
    pub name: String,
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.target.name(), self.name)
    }
}

pub enum Verdict {
    Passed { executions: u64 },
    Failed { reason: String },
}

/// The test binaries of one build.
pub struct Suite {
    binaries: BTreeMap<Target, PathBuf>,
    log: PathBuf,
}

impl Suite {
    pub fn build(sandbox: &Sandbox, targets: &[Target]) -> Result<Self> {
        let mut binaries = BTreeMap::new();
        for together in targets.chunk_by(|one, next| one.packages() == next.packages()) {
            binaries.extend(compile(sandbox, together)?);
        }
        Ok(Self { binaries, log: sandbox.root().join("model.log") })
    }

    pub fn models(&self) -> Result<Vec<Model>> {
        let mut models = Vec::new();
        for (&target, binary) in &self.binaries {
            let list = String::from_utf8(Command::new(binary).arg("--list").output()?.stdout)?;
            let names = list.lines().filter_map(|line| line.strip_suffix(": test"));
            let names = names.filter(|name| target.is_model(name));
            models.extend(names.map(|name| Model { target, name: name.into() }));
        }
        Ok(models)
    }

    /// Each model gets a process, because a failure under loom often ends in an abort.
    pub fn run(&self, model: &Model) -> Result<Verdict> {
        let log = File::create(&self.log)?;
        let mut child = Command::new(&self.binaries[&model.target])
            .args(["--exact", &model.name, "--nocapture", "--quiet"])
            .env("RUST_BACKTRACE", "0")
            .env("RETUNE_FAIL_FAST", "1")
            .env_remove("RETUNE_SEEDS")
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        let deadline = Instant::now() + TIME_LIMIT;
        while child.try_wait()?.is_none() {
            if Instant::now() > deadline {
                child.kill()?;
                return Err(format!("{model} ran for more than {TIME_LIMIT:?}").into());
            }
            thread::sleep(Duration::from_millis(5));
        }
        let (status, log) = (child.wait()?, fs::read_to_string(&self.log)?);
        if status.success() {
            let counts = log.lines().filter_map(|line| line.strip_suffix(" executions"));
            let executions = counts.filter_map(|count| count.parse::<u64>().ok()).sum();
            return Ok(Verdict::Passed { executions });
        }
        let first_panic = || log.lines().skip_while(|line| !line.contains(" panicked at ")).nth(1);
        match log.lines().find(|line| line.contains(" is the first to fail: ")).or_else(first_panic)
        {
            Some(reason) => Ok(Verdict::Failed { reason: reason.into() }),
            None => Err(format!("{model} ended with {status} but did not panic:\n{log}").into()),
        }
    }
}

/// Builds targets that are in the same packages, and returns their binaries.
fn compile(sandbox: &Sandbox, targets: &[Target]) -> Result<Vec<(Target, PathBuf)>> {
    let build = Command::new("cargo")
        .args(["test", "--no-run", "--message-format=json-render-diagnostics"])
        .args(targets[0].packages())
        .args(targets.iter().map(|target| format!("--test={}", target.name())))
        .env("CARGO_TARGET_DIR", &sandbox.build_directory)
        .env("RUSTFLAGS", "--cap-lints=allow")
        .current_dir(sandbox.root())
        .output()?;
    if !build.status.success() {
        let errors = String::from_utf8_lossy(&build.stderr);
        return Err(format!("the models do not compile:\n{errors}").into());
    }
    let messages: Vec<Value> = serde_json::Deserializer::from_slice(&build.stdout)
        .into_iter()
        .collect::<serde_json::Result<_>>()?;
    let binary_of = |&target: &Target| {
        let mut artifacts = messages.iter().filter(|it| it["target"]["name"] == target.name());
        let binary = artifacts.find_map(|artifact| artifact["executable"].as_str());
        Ok((target, binary.ok_or(format!("cargo built no {}", target.name()))?.into()))
    };
    targets.iter().map(binary_of).collect()
}
