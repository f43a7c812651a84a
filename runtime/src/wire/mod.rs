//! gRPC's encodings over HTTP/2, as its PROTOCOL-HTTP2 document gives them.

pub(crate) mod buffered;
pub(crate) mod decoding;
pub(crate) mod framing;
pub(crate) mod headers;
pub(crate) mod pushback;
pub(crate) mod reply;
pub(crate) mod status;
pub(crate) mod timeout;
