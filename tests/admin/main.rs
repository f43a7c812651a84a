//! The admin service, through its generated client. `cli/tests` drives it with the command.

mod access;
mod changes;
mod documents;
mod process;
mod races;
mod rollouts;
mod secrets;
mod statistics;
