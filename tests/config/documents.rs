//! What valid documents mean, however they were saved or cut.

use std::time::Duration;

use crate::samples::{CLIENT, JSON_SAMPLE, SAMPLE, registry};
use retune::config::check;
use retune::{Policy, Retry, RetryOptions, ServerPolicy, Throttle};
use retune_tests::{millis, secs};

fn summary(document: impl AsRef<[u8]>) -> Option<String> {
    check::<Policy>(&registry(), document).ok().map(|checked| checked.to_string())
}

fn policy(lines: &str) -> Policy {
    check(&registry(), format!("version = 1\ninterceptors = []\n{lines}")).unwrap().policy
}

#[test]
fn the_sample_reads_the_same_in_toml_and_json() {
    let expected = r#"interceptors: ["tag", "audit", "tenant", "canary"]
settings.audit: {"metadata": ["x-tenant", "x-request-id"]}
settings.canary: {"share": 0.25, "stable": [], "trial": ["trial-tag"]}
settings.tag: {"metadata": {"x-region": "eu-west"}, "request_id": "x-request-id"}
settings.tenant: {"allowed": ["acme", "globex"]}
settings.trial-tag: {"metadata": {"x-track": "trial"}}
retry: built-in, 4 attempts, backoff from 50ms to 200ms, jitter ratio 0.2
timeout: 2s"#;
    assert_eq!(summary(SAMPLE).unwrap(), expected);
    assert_eq!(summary(JSON_SAMPLE).unwrap(), expected);
}

#[test]
fn the_sample_cut_at_any_byte_is_rejected_or_keeps_its_whole_policy() {
    for sample in [SAMPLE, JSON_SAMPLE] {
        let accepted: Vec<_> =
            (0..=sample.len()).filter_map(|cut| summary(&sample.as_bytes()[..cut])).collect();
        // With and without the last newline.
        assert_eq!(accepted, [summary(sample).unwrap(), summary(sample).unwrap()]);
    }
}

#[test]
fn a_cut_among_table_headers_keeps_the_chain_and_every_setting_without_a_default() {
    let document = "version = 1\ninterceptors = ['tenant', 'tag']\n\
        [settings.tenant]\nallowed = ['acme']\n[settings.tag]\nrequest_id = 'x-id'\n\
        [retry]\nmode = 'built-in'\n";
    let settings = |summary: String| summary.split("retry:").next().unwrap().to_owned();
    let accepted: Vec<_> =
        (0..document.len()).filter_map(|cut| summary(&document[..cut])).collect();
    assert!(accepted.iter().any(|cut| cut.contains("retry: disabled")), "the known limit");
    for cut in accepted {
        assert_eq!(settings(cut), settings(summary(document).unwrap()));
    }
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    for (sample, comment) in [(SAMPLE, "# café"), (JSON_SAMPLE, "// café")] {
        let marked = format!("\u{feff}{sample}");
        let variants = [
            sample.replace('\n', "\r\n").into_bytes(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.into_bytes(),
            format!("\n{comment}\n{sample}{comment}").into_bytes(),
            sample.replace(" 4", " 4.0").replace(" 1\n", " 1.0\n").into_bytes(),
            sample.replace("\"globex\"]", "\"globex\",]").into_bytes(),
        ];
        for (index, variant) in variants.iter().enumerate() {
            assert_eq!(summary(variant).unwrap(), summary(sample).unwrap(), "variant {index}");
        }
    }
}

#[test]
fn durations_read_with_their_units() {
    let cases = [
        ("50ms", millis(50)),
        ("2s", secs(2)),
        ("1.5s", millis(1500)),
        ("2 s", secs(2)),
        ("1m30s", secs(90)),
        ("250us", Duration::from_micros(250)),
        ("7ns", Duration::from_nanos(7)),
        ("24h", secs(86_400)),
        ("5min", secs(300)),
        ("2S", secs(2)),
        ("50MS", millis(50)),
        ("1 hour 30 Minutes", secs(5400)),
    ];
    for (text, expected) in cases {
        assert_eq!(policy(&format!("timeout = '{text}'")).timeout, Some(expected), "{text}");
    }
}

#[test]
fn what_a_document_leaves_out_is_off_or_at_its_default() {
    let least = policy("");
    assert!(least.interceptors.is_empty() && least.timeout.is_none());
    assert!(matches!(least.retry, Retry::Disabled));
    let Retry::BuiltIn(options) = policy("retry.mode = 'built-in'").retry else { panic!() };
    assert_eq!(options, RetryOptions::default());
    let nulls = r#"{"version": 1, "interceptors": [], "timeout": null, "retry": null}"#;
    assert!(check::<ServerPolicy>(&registry(), nulls).unwrap().policy.timeout.is_none());
}

#[test]
fn every_retry_key_reaches_its_field() {
    let retry = policy(
        "[retry]\nmode = 'built-in'\nmax_attempts = 7\ninitial_backoff = '1ms'\n\
         max_backoff = '3s'\njitter_ratio = 1\nthrottle = { max_tokens = 20, token_ratio = 0.5 }",
    );
    let Retry::BuiltIn(options) = retry.retry else { panic!() };
    let expected = RetryOptions {
        max_attempts: 7,
        initial_backoff: millis(1),
        max_backoff: secs(3),
        jitter_ratio: 1.0,
        throttle: Some(Throttle { max_tokens: 20, token_ratio: 0.5 }),
        ..RetryOptions::default()
    };
    assert_eq!(options, expected);
}

#[test]
fn changing_one_word_turns_retry_off() {
    let off = summary(SAMPLE.replace("mode = \"built-in\"", "mode = \"disabled\"")).unwrap();
    assert!(off.contains("retry: disabled"));
}

#[test]
fn a_fixed_word_reads_in_any_case_and_with_any_separator() {
    let clean = summary(CLIENT[0]).unwrap();
    let respellings = [
        ("built-in", "Built-In"),
        ("built-in", "built_in"),
        ("built-in", "builtin"),
        ("round-robin", "ROUND_ROBIN"),
        ("\"none", "\"None"),
        ("resource_exhausted", "ResourceExhausted"),
        ("\"UNAVAILABLE\"", "14"),
    ];
    for (word, respelt) in respellings {
        assert!(CLIENT[0].contains(word));
        assert_eq!(summary(CLIENT[0].replace(word, respelt)).unwrap(), clean, "{respelt}");
    }
}

#[test]
fn a_document_with_none_of_the_newer_keys_sets_none_of_them() {
    let documents = [
        "",
        "retry = { mode = 'built-in', max_attempts = 2 }",
        "retry = { mode = 'custom', policy = 'linear', settings.step = '1s' }",
        "retry = { mode = 'disabled', max_attempts = 99, policy = 'gone', settings.x = 1 }",
    ];
    for lines in documents {
        let (read, mut expected) = (policy(&format!("timeout = '1s'\n{lines}")), Policy::default());
        (expected.timeout, expected.retry) = (Some(secs(1)), read.retry.clone());
        assert_eq!(format!("{read:?}"), format!("{expected:?}"));
        match read.retry {
            Retry::BuiltIn(options) => {
                assert!(options.codes.iter().eq([tonic::Code::Unavailable]));
                assert_eq!((options.multiplier, options.attempt_timeout), (2.0, None));
            }
            Retry::Custom(it) => assert_eq!((it.max_attempts, it.attempt_timeout), (3, None)),
            other => assert!(matches!(other, Retry::Disabled)),
        }
    }
}

#[test]
fn debug_output_has_no_settings() {
    let checked = check::<Policy>(&registry(), SAMPLE).unwrap();
    assert!(checked.to_string().contains("eu-west"));
    assert!(!format!("{checked:?}").contains("eu-west"));
}
