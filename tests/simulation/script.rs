//! What one call's caller and handler will do.

use std::time::Duration;

use retune_tests::Note;
use tonic::{Code, Status};

/// The test service's methods. Of these only `Get` may have a second attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Get,
    Put,
    Tell,
    Upload,
    Download,
    Chat,
}

#[derive(Clone, Copy, Debug)]
pub struct Script {
    pub method: Method,
    /// How many messages each direction that streams carries.
    pub messages: u32,
    /// The size of each of them, and of a unary request and its reply.
    pub bytes: usize,
    /// How long the handler waits before it reads or answers.
    pub work: Duration,
    /// How long the caller does not poll its call, after the first time.
    pub neglect: Duration,
    /// How long the caller leaves a stream of replies unread.
    pub absence: Duration,
    /// How long a stream's reader rests after each message.
    pub pace: Duration,
    pub timeout: Duration,
    /// Whether the caller leaves the timeout to its policy, if that has one for the call.
    pub trusts_policy: bool,
    /// The fewer attempts that the caller asks for.
    pub max_attempts: Option<u32>,
    /// When the caller drops the call, unless it has ended.
    pub patience: Option<Duration>,
    /// Whether a duplex handler sends its replies and ends, without reading its open request.
    pub ends_early: bool,
    pub reception: Reception,
}

/// How the servers treat this call alone. By default they serve it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reception {
    /// The server whose handler never answers.
    pub hangs_on: Option<usize>,
    /// What any other server fails the call with.
    pub refusal: Option<Code>,
}

impl Script {
    pub fn new(method: Method, timeout: Duration) -> Self {
        let [work, neglect, absence, pace] = [Duration::ZERO; 4];
        let (messages, bytes, trusts_policy, max_attempts, patience) = (1, 10, false, None, None);
        Self {
            method,
            messages,
            bytes,
            work,
            neglect,
            absence,
            pace,
            timeout,
            trusts_policy,
            max_attempts,
            patience,
            ends_early: false,
            reception: Reception::default(),
        }
    }

    /// The most that its own waits add up to.
    pub fn own_time(&self) -> Duration {
        self.work + self.neglect + self.absence + self.pace * self.messages
    }

    /// The memory that both ends may need for it: a few copies of each message, and their state.
    pub fn memory(&self) -> usize {
        (64 << 10) + self.bytes * (2 * self.messages as usize + 4)
    }

    /// A message that no other call, and no other place in this one, has.
    pub fn note(&self, id: usize, index: u32) -> Note {
        let payload = vec![(id as u8).wrapping_add(index as u8); self.bytes];
        Note { text: id.to_string(), payload, number: index.into() }
    }

    /// `None` is right only after the last message.
    pub fn check(&self, id: usize, index: u32, found: Option<Note>) -> Result<(), Status> {
        if found == (index < self.messages).then(|| self.note(id, index)) {
            return Ok(());
        }
        Err(Status::data_loss(format!("message {index} is not what was sent")))
    }
}
