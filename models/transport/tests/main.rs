//! One test for each model in `src/models`.

include!(concat!(env!("OUT_DIR"), "/tests.rs"));
