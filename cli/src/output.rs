//! Everything that the command prints goes through here, so none of it is a control code.

use std::io::{self, IsTerminal, Write};

use serde::Serialize;
use serde_json::{Value as Json, json};
use tonic::{Code, Status};

use crate::fleet::Answer;
use crate::text::is_plain;

pub struct Output {
    pub is_json: bool,
    has_failed: bool,
    /// Whatever reads the output has gone.
    pub is_closed: bool,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, has_failed: false, is_closed: false }
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// Prints whole lines. What is escaped is escaped as JSON would, so JSON keeps its meaning.
    pub fn print(&mut self, text: &str) {
        self.write(&(escape(text.trim_end_matches('\n'), true) + "\n"));
    }

    pub fn clear_screen(&mut self) {
        if !self.is_json && io::stdout().is_terminal() {
            self.write("\x1b[H\x1b[2J");
        }
    }

    /// Says why the command could not begin.
    pub fn fail(&mut self, reason: &str) {
        if self.is_json {
            self.print(&json!({ "error": reason }).to_string());
        }
        self.complain(reason);
    }

    pub fn complain(&mut self, reason: &str) {
        self.has_failed = true;
        _ = writeln!(io::stderr(), "error: {}", escape(reason, false));
    }

    /// Prints what each process said, under its address, and complains of those that failed.
    pub fn answers<T: Serialize>(&mut self, answers: &[Answer<T>], show: impl Fn(&T) -> String) {
        if self.is_json {
            self.print(&Json::from_iter(answers.iter().map(to_json)).to_string());
        } else if answers.iter().any(|answer| answer.result.is_ok()) {
            let texts = answers.iter().filter_map(|it| Some((it, show(it.result.as_ref().ok()?))));
            let sections = alike(texts).into_iter().map(|(at, text)| at.join("\n") + "\n" + &text);
            self.print(&Vec::from_iter(sections).join("\n"));
        }
        self.failures(answers);
    }

    pub fn failures<T>(&mut self, answers: &[Answer<T>]) {
        let failures = answers.iter().filter_map(|it| Some((it, it.result.as_ref().err()?)));
        for (addresses, reason) in alike(failures.map(|(it, status)| (it, explain(status)))) {
            self.complain(&format!("{}: {reason}", addresses.join(", ")));
        }
    }

    fn write(&mut self, text: &str) {
        match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.is_closed = true,
            Err(error) => {
                self.is_closed = true;
                self.complain(&format!("cannot write the output: {error}"));
            }
        }
    }
}

/// Each text once, with the addresses of the processes that it is about.
fn alike<'a, T: 'a>(
    texts: impl Iterator<Item = (&'a Answer<T>, String)>,
) -> Vec<(Vec<String>, String)> {
    let mut groups: Vec<(Vec<String>, String)> = Vec::new();
    for (answer, text) in texts {
        let address = escape(&answer.address, false);
        match groups.iter_mut().find(|(_, earlier)| *earlier == text) {
            Some((addresses, _)) => addresses.push(address),
            None => groups.push((vec![address], text)),
        }
    }
    groups
}

pub fn to_json<T: Serialize>(Answer { address, result }: &Answer<T>) -> Json {
    match result {
        Ok(result) => json!({ "address": address, "result": result }),
        Err(status) => json!({ "address": address, "error": explain(status) }),
    }
}

fn explain(status: &Status) -> String {
    match status.code() {
        Code::Unavailable => format!("cannot be reached: {}", status.message()),
        Code::Unimplemented => "this is not Retune's admin service, or is an older one".to_owned(),
        _ => status.message().to_owned(),
    }
}

fn escape(text: &str, keeps_lines: bool) -> String {
    let escaped = text.chars().map(|character| {
        if is_plain(character) || (keeps_lines && character == '\n') {
            return character.to_string();
        }
        character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
    });
    escaped.collect()
}
