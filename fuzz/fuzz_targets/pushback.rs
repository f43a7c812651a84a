#![no_main]

libfuzzer_sys::fuzz_target!(|value: &[u8]| retune_parser_checks::pushback(value));
