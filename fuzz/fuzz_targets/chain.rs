#![no_main]

use retune_models::checks::chain::{Script, check};

libfuzzer_sys::fuzz_target!(|script: Script| check(&script));
