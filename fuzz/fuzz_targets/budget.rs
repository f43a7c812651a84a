#![no_main]

use retune_models::checks::budget::{Script, check};

libfuzzer_sys::fuzz_target!(|script: Script| check(&script));
