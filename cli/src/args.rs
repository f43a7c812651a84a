//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

#[derive(Parser)]
#[command(
    name = "retune",
    version,
    about,
    after_help = "\
Examples:
  export RETUNE_AT=unix:/run/shop/retune.sock
  retune status
  retune top --by endpoint
  retune set payments timeout=2s --for 10m
  retune undo payments

It exits 0, or 1 if any process refused or could not be reached."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// A process: unix:PATH or HOST:PORT. Repeat it, or use commas
    #[arg(long, global = true, value_name = "ADDRESS", value_delimiter = ',')]
    #[arg(env = "RETUNE_AT", hide_env_values = true)]
    pub at: Vec<String>,

    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,

    #[command(flatten)]
    pub tls: Tls,
}

#[derive(Args)]
#[command(next_help_heading = "TLS")]
pub struct Tls {
    /// The authorities that certify the processes, in PEM. It turns TLS on
    #[arg(long, global = true, env = "RETUNE_CA", value_name = "FILE")]
    pub ca: Option<PathBuf>,

    /// Your certificate chain, in PEM
    #[arg(long, global = true, env = "RETUNE_CERT", value_name = "FILE")]
    pub cert: Option<PathBuf>,

    /// Your private key, in PEM
    #[arg(long, global = true, env = "RETUNE_KEY", value_name = "FILE")]
    pub key: Option<PathBuf>,

    /// The name in the processes' certificates, if it is not their address's
    #[arg(long, global = true, env = "RETUNE_SERVER_NAME", value_name = "NAME")]
    pub server_name: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show each member's generation, source, limits and endpoints
    #[command(after_help = "Examples:\n  retune status\n  retune status --json")]
    Status,

    /// Show calls a second, failures and latency, redrawn each second
    #[command(after_help = "Examples:\n  retune top\n  retune top --by endpoint --once")]
    Top(Top),

    /// Print the running policy as a document, with settings hidden
    #[command(after_help = "Examples:\n  retune get payments > payments.toml\n  retune get")]
    Get {
        /// Without one, print the whole group's document
        member: Option<String>,
    },

    /// Check a document with each process, or with the stock registry
    #[command(after_help = "Examples:\n  retune check policy.toml")]
    Check(File),

    /// Show what applying a document would change
    #[command(after_help = "Examples:\n  retune diff policy.toml")]
    Diff(File),

    /// Publish a document, once every process has accepted it
    #[command(
        after_help = "Examples:\n  retune apply policy.toml\n  retune apply drill.toml --for 5m"
    )]
    Apply {
        #[command(flatten)]
        file: File,
        #[command(flatten)]
        how: How,
    },

    /// Change some keys of one member, in every process or in none
    #[command(after_help = "\
Examples:
  retune set payments timeout=2s retry.mode=built-in
  retune set shop methods./shop.Orders/Get.limits.rate=100 --for 10m
  retune set shop interceptors=[audit,fault] settings.fault.share=0.1
  retune set payments timeout=200ms rollout.step=20s --guarded
  retune set payments breaker=    # removes the key")]
    Set {
        /// The channel or server, as `status` names it
        member: String,
        /// A key of a document and its value in TOML. Text needs no quotes
        #[arg(required = true, value_name = "KEY=VALUE")]
        assignments: Vec<String>,
        #[command(flatten)]
        how: How,
    },

    /// Show each member's last 32 changes, with when and from where
    #[command(after_help = "Examples:\n  retune history\n  retune history payments")]
    History {
        /// Without one, show every member's
        member: Option<String>,
    },

    /// Take back a member's last change, and then the one before
    #[command(after_help = "Examples:\n  retune undo payments --dry-run\n  retune undo payments")]
    Undo {
        /// The channel or server, as `status` names it
        member: String,
        /// Show what would change, and publish nothing
        #[arg(long)]
        dry_run: bool,
    },

    /// Give every call the candidate of a running rollout
    #[command(after_help = "Examples:\n  retune promote\n  retune promote payments")]
    Promote {
        /// Without one, promote every member's
        member: Option<String>,
    },

    /// Roll a running rollout back
    #[command(after_help = "Examples:\n  retune abort\n  retune abort payments")]
    Abort {
        /// Without one, abort every member's
        member: Option<String>,
    },

    /// Print the JSON Schema of documents, for editors
    #[command(after_help = "Examples:\n  retune schema > retune.schema.json")]
    Schema,

    /// Print a shell's completions
    #[command(after_help = "Examples:\n  source <(retune completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Top {
    /// What each row stands for
    #[arg(long, default_value = "method", value_parser = ["method", "endpoint", "key", "generation"])]
    pub by: String,

    /// Print once, and exit
    #[arg(long)]
    pub once: bool,

    /// How many seconds to look back. Keys are shown for the last second
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=60))]
    pub window: u32,
}

#[derive(Args)]
pub struct File {
    /// The group's document or one member's, in TOML or JSON. `-` is standard input
    #[arg(value_name = "FILE")]
    pub path: PathBuf,

    /// The one member that the document is for
    #[arg(long)]
    pub member: Option<String>,
}

#[derive(Args)]
pub struct How {
    /// Have each process take the change back by itself after this long, such as 10m
    #[arg(long = "for", value_name = "DURATION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub take_back_after: Option<String>,

    /// Try it on a share of calls, and wait until it is promoted or rolled back
    #[arg(long)]
    pub guarded: bool,

    /// Show what would change, and publish nothing
    #[arg(long)]
    pub dry_run: bool,
}
