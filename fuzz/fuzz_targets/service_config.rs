#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| retune_parser_checks::documents::check_service_config(bytes));
