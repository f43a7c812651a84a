//! Balancers side by side, with one slow backend.

fn main() {}
