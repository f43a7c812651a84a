#![no_main]

use retune_parser_checks::framing;

libfuzzer_sys::fuzz_target!(|input: (&[u8], &[u8])| framing(input.1, input.0));
