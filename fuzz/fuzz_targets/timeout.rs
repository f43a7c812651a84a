#![no_main]

use std::time::Duration;

use retune_parser_checks::{timeout_header, timeout_round_trip};

libfuzzer_sys::fuzz_target!(|input: (Duration, &[u8])| {
    timeout_round_trip(input.0);
    timeout_header(input.1);
});
