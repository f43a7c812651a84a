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

/// An HTTP/2 frame of any type, most often one that the observer reads.
fn http2_frame() -> impl Strategy<Value = Vec<u8>> {
    let setting =
        (0..8u8, any::<[u8; 4]>()).prop_map(|(id, value)| [&[0, id], &value[..]].concat());
    let settings = vec(setting, 0..45).prop_map(|settings| settings.concat());
    let kind_and_payload = prop_oneof![
        (Just(4), settings),
        (prop_oneof![Just(4), Just(7)], vec(any::<u8>(), 0..10)),
        (prop_oneof![Just(0), Just(7), any::<u8>()], vec(any::<u8>(), 0..300)),
    ];
    (kind_and_payload, any::<[u8; 5]>()).prop_map(|((kind, payload), flags_and_stream)| {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind], &flags_and_stream, &payload].concat()
    })
}

/// Whether a client reads, and what it reads: an opening, frames, and perhaps junk or a cut.
fn http2_connection() -> impl Strategy<Value = (bool, Vec<u8>)> {
    let not_http2 =
        prop::sample::select(vec![&b"HTTP/1.1 400"[..], b"\x15\x03\x03", b"\x16\x03", b""]);
    let opening = prop_oneof![
        2 => Just((false, &b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..])),
        2 => Just((true, &b"\0\0\0\x04\0\0\0\0\0"[..])),
        1 => (Just(true), not_http2),
    ];
    (opening, vec(http2_frame(), 0..6), vec(any::<u8>(), 0..12), 0..20usize).prop_map(
        |((on_client, opening), frames, junk, cut)| {
            let mut bytes = [opening, &frames.concat(), &junk].concat();
            bytes.truncate(bytes.len().saturating_sub(cut));
            (on_client, bytes)
        },
    )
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
    fn reads_may_split_http2_frames_anywhere((on_client, bytes) in http2_connection(), sizes in vec(0..40u8, 0..60)) {
        check::http2_frames::check(on_client, &bytes, &sizes);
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
