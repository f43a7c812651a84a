//! The roster and picks, with no I/O.
