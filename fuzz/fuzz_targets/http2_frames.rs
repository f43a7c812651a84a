#![no_main]

use retune_parser_checks::http2_frames::check;

libfuzzer_sys::fuzz_target!(|input: (bool, &[u8], &[u8])| check(input.0, input.2, input.1));
