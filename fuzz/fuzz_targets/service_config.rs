#![no_main]

use retune_parser_checks::documents::check_service_config;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check_service_config(bytes));
