#![no_main]

use retune_core_checks::backoff::{Script, check};

libfuzzer_sys::fuzz_target!(|script: Script| check(&script));
