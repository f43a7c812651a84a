//! The steps that schedules are made of.

use std::fmt;

use tonic::Code;

use super::history::AttemptId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    Start {
        call: usize,
        with_deadline: bool,
        on_candidate: bool,
    },
    Continue(usize),
    Send(usize),
    HalfClose(usize),
    /// One message of a response stream.
    Reply(AttemptId),
    /// The status OK, at the end of a response stream.
    Finish(AttemptId),
    /// A failure, or the one reply with the status OK.
    Answer(AttemptId, Code),
    Stall(usize),
    Resume(usize),
    Cancel(usize),
    Update,
    RollOut,
    Promote,
    RollBack,
    Stop,
    Wait,
}

impl Step {
    /// Its name in a schedule to replay.
    pub(super) fn word(self) -> String {
        let numbers = |id: AttemptId| format!("{}.{}", id.call + 1, id.attempt + 1);
        match self {
            Self::Start { call, with_deadline, on_candidate } => {
                let deadline = if with_deadline { ":deadline" } else { "" };
                let candidate = if on_candidate { ":candidate" } else { "" };
                format!("start:{}{deadline}{candidate}", call + 1)
            }
            Self::Continue(call) => format!("continue:{}", call + 1),
            Self::Send(call) => format!("send:{}", call + 1),
            Self::HalfClose(call) => format!("half-close:{}", call + 1),
            Self::Reply(id) => format!("reply:{}", numbers(id)),
            Self::Finish(id) => format!("finish:{}", numbers(id)),
            Self::Answer(id, code) => format!("answer:{}:{code:?}", numbers(id)),
            Self::Stall(call) => format!("stall:{}", call + 1),
            Self::Resume(call) => format!("resume:{}", call + 1),
            Self::Cancel(call) => format!("cancel:{}", call + 1),
            Self::Update => "update".to_owned(),
            Self::RollOut => "roll-out".to_owned(),
            Self::Promote => "promote".to_owned(),
            Self::RollBack => "roll-back".to_owned(),
            Self::Stop => "stop".to_owned(),
            Self::Wait => "wait".to_owned(),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Start { call, with_deadline, on_candidate } => {
                let deadline = if *with_deadline { " with a deadline" } else { "" };
                let candidate = if *on_candidate { " on the candidate" } else { "" };
                write!(f, "call {} starts{candidate}{deadline}", call + 1)
            }
            Self::Continue(call) => write!(f, "call {} continues", call + 1),
            Self::Send(call) => write!(f, "call {} sends a message", call + 1),
            Self::HalfClose(call) => write!(f, "call {} half-closes", call + 1),
            Self::Reply(id) => write!(f, "the service sends {id} a message"),
            Self::Finish(id) => write!(f, "the service finishes {id}"),
            Self::Stall(call) => write!(f, "call {} stops reading", call + 1),
            Self::Resume(call) => write!(f, "call {} reads again", call + 1),
            Self::Answer(id, Code::Ok) => write!(f, "the service replies to {id}"),
            Self::Answer(id, code) => write!(f, "the service fails {id} with {code:?}"),
            Self::Cancel(call) => write!(f, "call {} is cancelled", call + 1),
            Self::Update => f.write_str("an update is published"),
            Self::RollOut => f.write_str("a rollout begins"),
            Self::Promote => f.write_str("the candidate is promoted"),
            Self::RollBack => f.write_str("the candidate is rolled back"),
            Self::Stop => f.write_str("stop begins"),
            Self::Wait => f.write_str("time passes"),
        }
    }
}
