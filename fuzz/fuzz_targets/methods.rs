#![no_main]

use retune_parser_checks::{descriptors, method_path};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    descriptors(bytes);
    method_path(&String::from_utf8_lossy(bytes));
});
