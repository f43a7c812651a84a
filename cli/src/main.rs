//! `retune`: looks at and changes the policy of running processes.

mod args;
mod change;
mod document;
mod fleet;
mod history;
mod keys;
mod output;
mod rollout;
mod status;
mod text;
mod top;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use retune::admin::proto::change_request::Change;
use retune::admin::proto::{ChangeRequest, Decide, Set, Undo};

use self::args::{Cli, Command, How};
use self::fleet::Fleet;
use self::output::Output;

/// Why the command could not begin.
type Error = Box<dyn std::error::Error>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    let mut output = Output::new(cli.json);
    if let Err(error) = run(cli, &mut output).await {
        output.fail(&error.to_string());
    }
    // Returning would wait for any name that is still being looked up.
    std::process::exit(output.has_failed().into())
}

async fn run(Cli { command, at, tls, .. }: Cli, output: &mut Output) -> Result<(), Error> {
    let fleet = || Fleet::new(&at, &tls);
    let preview = || How { take_back_after: None, guarded: false, dry_run: true };
    match command {
        Command::Status => status::show(&fleet()?, output).await,
        Command::Top(top) if top.by == "key" => keys::show(&fleet()?, top.once, output).await,
        Command::Top(options) => top::show(&fleet()?, &options, output).await,
        Command::Get { member } => document::get(&fleet()?, member, output).await,
        Command::History { member } => history::show(&fleet()?, member, output).await,
        Command::Check(file) if at.iter().all(|it| it.trim().is_empty()) => {
            document::check_alone(&file, output)?
        }
        Command::Check(file) => {
            let request = request(document::read(&file)?, &preview());
            change::check(&fleet()?, &request, output).await;
        }
        Command::Diff(file) => make(&fleet()?, document::read(&file)?, preview(), output).await,
        Command::Apply { file, how } => make(&fleet()?, document::read(&file)?, how, output).await,
        Command::Set { member, assignments, how } => {
            make(&fleet()?, Change::Set(Set { member, assignments }), how, output).await;
        }
        Command::Undo { member, dry_run } => {
            let how = How { dry_run, ..preview() };
            make(&fleet()?, Change::Undo(Undo { member }), how, output).await;
        }
        Command::Promote { member } => {
            change::publish(&fleet()?, &decide(member, true), output).await
        }
        Command::Abort { member } => {
            change::publish(&fleet()?, &decide(member, false), output).await
        }
        Command::Schema => output.print(&retune::admin::schema()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "retune", &mut script);
            output.print(&String::from_utf8(script)?);
        }
    }
    Ok(())
}

async fn make(fleet: &Fleet, change: Change, how: How, output: &mut Output) {
    let request = request(change, &how);
    if how.dry_run {
        change::preview(fleet, &request, output).await;
    } else {
        change::publish(fleet, &request, output).await;
    }
}

fn decide(member: Option<String>, promote: bool) -> ChangeRequest {
    let decide = Decide { member: member.unwrap_or_default(), promote };
    ChangeRequest { change: Some(Change::Decide(decide)), ..ChangeRequest::default() }
}

fn request(change: Change, how: &How) -> ChangeRequest {
    let take_back_after = how.take_back_after.clone().unwrap_or_default();
    ChangeRequest {
        change: Some(change),
        take_back_after,
        guarded: how.guarded,
        ..ChangeRequest::default()
    }
}
