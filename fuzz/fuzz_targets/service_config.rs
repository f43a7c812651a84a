#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| retune_config_tests::check_service_config(bytes));
