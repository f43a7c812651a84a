#![no_main]

use retune_models::checks::backoff::{Script, check};

libfuzzer_sys::fuzz_target!(|script: Script| check(&script));
