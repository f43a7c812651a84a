//! Runs each check on seeded inputs that are mostly near what the parser accepts.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use retune_parser_checks as check;

fn messages_then_junk() -> impl Strategy<Value = Vec<u8>> {
    let message = (0..2u8, vec(any::<u8>(), 0..300)).prop_map(|(flag, payload)| {
        [&[flag][..], &(payload.len() as u32).to_be_bytes(), &payload].concat()
    });
    (vec(message, 0..6), vec(0..2u8, 0..9))
        .prop_map(|(messages, junk)| [messages.concat(), junk].concat())
}

const ENTRY: &str = r"(https?://|dns:/{0,3}|unix:/{0,3}|ipv[46]:|x://)?([a-c.-]{0,4}|\[[:1f%]{0,5}\]|1\.2\.3\.4|\PC{0,3})(:[0-9]{0,6})?/?";

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2048,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_timeout_header_follows_the_grammar(value in "[-+ ]?[0-9]{0,10}[HMSmunhs]?|.{0,4}") {
        check::timeout_header(value.as_bytes());
    }

    #[test]
    fn a_timeout_is_never_sent_shorter(secs: u64, nanos in 0..1_000_000_000u32, scale in 0..=64u32) {
        check::timeout_round_trip(Duration::new(secs.unbounded_shr(scale), nanos >> (secs % 30)));
    }

    #[test]
    fn a_pushback_is_a_short_delay_or_a_refusal(value in "[-+ ]?[0-9]{0,6}|6000[01]|[0-9]{18,45}|.{0,4}") {
        check::pushback(value.as_bytes());
    }

    #[test]
    fn frames_may_split_messages_anywhere(stream in messages_then_junk(), sizes in vec(0..20u8, 0..200)) {
        check::framing(&stream, &sizes);
    }

    #[test]
    fn only_a_well_formed_path_is_declared(path in r"/?[aZ_.]{0,6}/{0,2}[aZ_9é. ]{0,3}") {
        check::method_path(&path);
    }

    #[test]
    fn any_bytes_are_descriptors_or_a_clear_error(bytes in vec(0..64u8, 0..40)) {
        check::descriptors(&bytes);
    }

    #[test]
    fn a_target_is_its_entries_or_a_clear_error(entries in vec(ENTRY, 1..3), tls: bool) {
        check::target(&entries.join(","), tls);
    }
}
