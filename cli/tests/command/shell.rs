//! Runs the command, and starts what it talks to.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use retune::admin::{Admin, BoundAdmin};
use retune::config::{Group, Registry};
use retune::{AnyPolicy, Control};
use serde_json::Value as Json;
use tempfile::TempDir;
use tokio::process::Command;

pub struct Shell {
    directory: TempDir,
    /// Relative, so that an address fits a line.
    pub at: Vec<String>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Shell {
    pub fn new() -> Self {
        Self { directory: TempDir::new().unwrap(), at: Vec::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Adds a process's address, and returns its socket's path.
    pub fn add(&mut self, name: &str) -> PathBuf {
        self.at.push(format!("unix:{name}.sock"));
        self.path(&format!("{name}.sock"))
    }

    /// Adds a writable service, in this process, whose one member is `shop`.
    pub async fn serve<P: AnyPolicy>(
        &mut self,
        name: &str,
        control: &Control<P>,
        registry: &Registry,
    ) -> BoundAdmin {
        let admin = Admin::new(&Group::new().with("shop", control, registry)).writable();
        admin.bind(format!("unix:{}", self.add(name).display())).await.unwrap()
    }

    /// Every run checks that the output is text, and has no secret.
    pub async fn run(&self, line: &str) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_retune"));
        command.args(line.split(' ')).current_dir(&self.directory).stdin(Stdio::null()).env_clear();
        command.envs((!self.at.is_empty()).then(|| ("RETUNE_AT", self.at.join(","))));
        let output = command.kill_on_drop(true).output().await.unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        for text in [&out, &err] {
            let is_control = |it: char| (it.is_control() && it != '\n') || it == '\u{202e}';
            assert!(!text.contains(is_control) && !text.contains("stay-secret"), "{text:?}");
        }
        Ran { code: output.status.code().unwrap(), out, err }
    }

    /// The output of a run that succeeds, and fits 80 columns.
    pub async fn text(&self, line: &str) -> String {
        let Ran { code, out, err } = self.run(line).await;
        assert!(code == 0 && out.lines().all(|it| it.chars().count() <= 80), "{out}{err}");
        out
    }

    /// Runs it until it succeeds with what `is_wanted` of every process.
    pub async fn until(&self, line: &str, is_wanted: impl Fn(&Json) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let ran = self.run(&format!("{line} --json")).await;
            let answers: Vec<Json> = serde_json::from_str(&ran.out).unwrap();
            if ran.code == 0 && answers.iter().all(|answer| is_wanted(&answer["result"])) {
                return;
            }
            assert!(Instant::now() < deadline, "{ran:?}");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}
