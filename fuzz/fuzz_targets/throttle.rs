#![no_main]

use retune_models::checks::throttle::{Script, check};

libfuzzer_sys::fuzz_target!(|script: Script| check(&script));
