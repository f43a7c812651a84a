//! Why a stream or a connection failed.

use std::fmt;

use h2::Reason;

#[derive(Clone, Copy, Debug)]
pub enum Error {
    Io,
    PeerGoAway,
    PeerReset(Reason),
    LocalReset(Reason),
    /// The stream or the connection is in no state for that.
    Misuse,
}

impl Error {
    pub fn reason(&self) -> Option<Reason> {
        match *self {
            Self::PeerGoAway => Some(Reason::NO_ERROR),
            Self::PeerReset(reason) | Self::LocalReset(reason) => Some(reason),
            Self::Io | Self::Misuse => None,
        }
    }

    pub fn is_io(&self) -> bool {
        matches!(self, Self::Io)
    }

    pub fn is_go_away(&self) -> bool {
        matches!(self, Self::PeerGoAway)
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::PeerGoAway | Self::PeerReset(_))
    }

    pub fn is_library(&self) -> bool {
        false
    }
}

impl From<std::io::Error> for Error {
    fn from(_: std::io::Error) -> Self {
        Self::Io
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl std::error::Error for Error {}
