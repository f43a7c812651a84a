//! The service that the `retune` command talks to.
