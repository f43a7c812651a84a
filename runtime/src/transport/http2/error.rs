//! Why a stream or a connection failed.

use std::fmt;

use h2::Reason;
use tonic::Code;

#[derive(Debug)]
pub(crate) struct Error(pub(super) h2::Error);

/// Who ended a stream, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The socket failed or closed.
    Io,
    /// The peer sent a GOAWAY that does not cover the stream.
    PeerGoAway,
    /// The peer sent RST_STREAM.
    PeerReset(Reason),
    /// The peer broke the protocol, so this side ended the stream or the connection.
    Protocol,
    /// This side asked for something that HTTP/2 does not allow.
    Local,
}

impl Error {
    pub(crate) fn cause(&self) -> Cause {
        match self.0.reason() {
            _ if self.0.is_io() => Cause::Io,
            _ if self.0.is_remote() && self.0.is_go_away() => Cause::PeerGoAway,
            Some(reason) if self.0.is_remote() => Cause::PeerReset(reason),
            _ if self.0.is_library() => Cause::Protocol,
            _ => Cause::Local,
        }
    }

    /// Whether the server said that it never started on the request.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.cause(), Cause::PeerGoAway | Cause::PeerReset(Reason::REFUSED_STREAM))
    }

    pub(crate) fn code(&self) -> Code {
        code(&self.0)
    }

    /// [`code`](Self::code) for an error from someone else's transport, if that is an HTTP/2 error.
    pub(crate) fn code_of(error: &(dyn std::error::Error + 'static)) -> Option<Code> {
        error.downcast_ref().map(code)
    }
}

/// gRPC's code, by the table of RST_STREAM codes in its PROTOCOL-HTTP2 document.
fn code(error: &h2::Error) -> Code {
    // A stream that GOAWAY cut off carries the connection's reason, which is often NO_ERROR.
    if error.is_io() || error.is_go_away() {
        return Code::Unavailable;
    }
    match error.reason() {
        Some(Reason::REFUSED_STREAM) => Code::Unavailable,
        Some(Reason::CANCEL) => Code::Cancelled,
        Some(Reason::ENHANCE_YOUR_CALM) => Code::ResourceExhausted,
        Some(Reason::INADEQUATE_SECURITY) => Code::PermissionDenied,
        _ => Code::Internal,
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Error {}
