//! The fuzz targets' checks, on seeded edits of valid documents.

use std::cell::Cell;

use crate::samples::{
    CLIENT, JSON_SAMPLE, SAMPLE, SERVER, SERVICE_CONFIG, check_document, check_service_config,
    registry,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};
use retune::Policy;
use retune::config::check;

const WITH_HEADERS: &str = "version = 1\ninterceptors = ['audit']\n[settings.audit]\n\
    metadata = ['a']\n[retry]\nmode = 'custom'\npolicy = 'linear'\nsettings.step = '1m30s'\n";

const TOKENS: &[&str] = &[
    "",
    "\n",
    "\r",
    "#",
    "//",
    "\"",
    "[",
    "]",
    "{",
    "}",
    ",",
    ".",
    "=",
    "0",
    "-",
    "1e400",
    "null",
    "\\u001b",
    "é",
    "\"canary\"",
    "\"tenant\",",
];

#[test]
fn an_edited_document_is_rejected_cleanly_or_read_consistently() {
    on_edits_of(&[SAMPLE, JSON_SAMPLE, WITH_HEADERS, CLIENT[0], CLIENT[1], SERVER[0]], |bytes| {
        check_document(bytes);
        check::<Policy>(&registry(), bytes).is_ok()
    });
}

#[test]
fn an_edited_service_config_is_rejected_cleanly_or_can_be_published() {
    on_edits_of(&[SERVICE_CONFIG], |bytes| {
        check_service_config(bytes);
        Policy::default().import_service_config(bytes).is_ok()
    });
}

fn on_edits_of(samples: &'static [&'static str], is_accepted: fn(&[u8]) -> bool) {
    let insertion = prop_oneof![
        3 => select(TOKENS).prop_map(|token| token.as_bytes().to_vec()),
        1 => vec(any::<u8>(), 1..3),
    ];
    let edits = vec((any::<Index>(), 0..4usize, insertion), 1..3);
    let documents = (select(samples), edits);
    let rng_seed = RngSeed::Fixed(1);
    let config =
        ProptestConfig { cases: 600, rng_seed, failure_persistence: None, ..Default::default() };

    let accepted = Cell::new(0);
    let result = TestRunner::new(config).run(&documents, |(sample, edits)| {
        let mut bytes = sample.as_bytes().to_vec();
        for (at, removed, inserted) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..bytes.len().min(at + removed), inserted);
        }
        accepted.update(|count| count + u32::from(is_accepted(&bytes)));
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    assert!((30..570).contains(&accepted.get()), "both outcomes must be tried: {accepted:?}");
}
