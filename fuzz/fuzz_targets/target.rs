#![no_main]

use retune_parser_checks::target;

libfuzzer_sys::fuzz_target!(|input: (bool, &str)| target(input.1, input.0));
