//! Each fault is named, with its place and the valid choices.

use retune::config::{Error, MAX_DOCUMENT_BYTES, check, check_file};
use retune::{Policy, ServerPolicy};
use retune_config_tests::{SAMPLE, registry};

use crate::stage::{PolicyFile, listing};

fn error(document: impl AsRef<[u8]>) -> String {
    check::<Policy>(&registry(), document).unwrap_err().to_string()
}

/// Checks the errors for these texts, each put on line 3 of a valid document.
#[track_caller]
fn assert_errors(cases: &[(&str, &str)]) {
    for (line, expected) in cases {
        assert_eq!(error(listing("") + line), format!("line 3, {expected}"));
    }
}

#[test]
fn a_misspelt_key_is_shown_with_the_valid_ones_at_every_depth() {
    assert_errors(&[
        (
            "timout = '1s'",
            "column 1, at `timout`: unknown key `timout`; \
             the choices are `version`, `interceptors`, `settings`, `retry`, `timeout`",
        ),
        (
            "retry = { mode = 'built-in', throttle.tokens = 1 }",
            "column 39, at `retry.throttle.tokens`: unknown key `tokens`; \
             the choices are `max_tokens`, `token_ratio`",
        ),
        (
            "settings.tenant.alowed = []",
            "column 17, at `settings.tenant.alowed`: unknown key `alowed`; the choices are `allowed`",
        ),
    ]);
}

#[test]
fn an_unknown_name_is_shown_with_the_registered_ones() {
    let choices = "the choices are `audit`, `canary`, `tag`, `tenant`, `trial-tag`";
    assert_eq!(
        error("{\n \"version\": 1,\n \"interceptors\": [\"audit\", \"é\"]}"),
        format!("line 3, column 28, at `interceptors[1]`: unknown interceptor `é`; {choices}"),
    );
    assert_errors(&[
        (
            "[settings.adit]",
            &format!("column 11, at `settings.adit`: unknown interceptor `adit`; {choices}"),
        ),
        (
            "retry.mode = 'on'",
            "column 7, at `retry.mode`: unknown value `on`; \
             the choices are `disabled`, `built-in`, `custom`",
        ),
        (
            "retry = { policy = 'x', mode = 'custom' }",
            "column 11, at `retry.policy`: unknown retry policy `x`; the choices are `linear`",
        ),
    ]);
}

#[test]
fn a_bad_value_is_shown_with_its_range() {
    assert_errors(&[
        (
            "retry = { max_attempts = 11, mode = 'built-in' }",
            "column 11, at `retry.max_attempts`: `max_attempts` must be from 1 to 10, but is 11",
        ),
        (
            "retry = { max_attempts = 2.5, mode = 'built-in' }",
            "column 11, at `retry.max_attempts`: \
             expected a whole number from 0 (u32), found floating point `2.5`",
        ),
        (
            "retry = { initial_backoff = '1s', mode = 'built-in' }",
            "column 1, at `retry`: `max_backoff` must be at least `initial_backoff` (1s), but is 200ms",
        ),
        (
            "retry = { jitter_ratio = 0, mode = 'custom' }",
            "column 11, at `retry.jitter_ratio`: needs `mode = \"built-in\"`",
        ),
        ("retry = ['built-in']", "column 1, at `retry`: expected a table"),
        ("timeout = nan", "column 1: expected a finite number"),
        (
            "timeout = '0s'",
            "column 1, at `timeout`: \
             `timeout` must be above zero and at most 99999999 hours, but is 0ns",
        ),
    ]);
}

#[test]
fn a_duration_without_a_known_unit_is_not_guessed() {
    for value in ["2", "'2'", "''", "'s'", "'-1s'", "'2M'", "'1,5s'", "'1s2'", "'1e30h'"] {
        let error = error(listing("") + "timeout = " + value);
        assert!(error.contains("at `timeout`: expected a duration"), "{error}");
    }
}

#[test]
fn the_version_and_the_chain_have_to_be_written_out() {
    let cases = [
        ("", "it is empty"),
        ("# nothing\n", "it is empty"),
        ("{}", "it is empty"),
        ("interceptors = []", "`version = 1` is missing"),
        ("version = 2\nnew = true", "at `version`: the only version is 1"),
        ("version = 1", "the key `interceptors` is missing"),
        (r#"{"version": 1, "interceptors": null}"#, "expected a list, found null"),
        ("version = 1\n[[interceptors]]\nname = 'audit'", "expected a string, found a table"),
        ("version = 1\n[retry]\ninterceptors = []", "goes above any `[table]`"),
        (r#"{"version": 1, "interceptors": ["audit"], "interceptors": []}"#, "given twice"),
        (&listing("audit audit"), "at `interceptors[1]`: `audit` is listed twice"),
        (&listing("tenant"), "there is no `settings.tenant`, and the key `allowed` is missing"),
    ];
    for (document, expected) in cases {
        assert!(error(document).contains(expected), "{}", error(document));
    }
}

#[test]
fn a_document_cannot_declare_a_method_idempotent() {
    for line in ["idempotent = ['/a/B']", "retry = { mode = 'built-in', methods = ['/a/B'] }"] {
        assert!(error(listing("") + line).contains("no document can declare methods idempotent"));
    }
}

#[test]
fn a_server_refuses_a_retry_table() {
    assert_eq!(
        check::<ServerPolicy>(&registry(), listing("") + "[retry]").unwrap_err().to_string(),
        "line 3, column 2, at `retry`: a server never retries; `retry` is for clients only",
    );
}

#[test]
fn a_required_interceptor_must_be_in_the_list_itself() {
    assert!(check::<Policy>(&registry().require(["tenant", "audit"]), SAMPLE).is_ok());
    let error = check::<Policy>(&registry().require(["trial-tag"]), SAMPLE).unwrap_err();
    assert!(error.to_string().ends_with("`trial-tag` is required by the application"), "{error}");
}

#[test]
fn broken_syntax_and_encoding_have_a_place() {
    assert!(error("version = 1\nx = [").starts_with("line 2, column 6: invalid TOML"));
    assert!(error("{\n  \"version\" 1}").starts_with("line 2, column 13: invalid JSON"));
    assert_eq!(error(b"\n# caf\xe9"), "line 2, column 6: not UTF-8; save it as UTF-8");
}

#[test]
fn pasted_text_that_only_looks_right_is_explained() {
    assert!(error("version =\u{a0}1").contains("this line has U+00A0"));
    assert!(error("{\n“version”: 1}").contains("this line has U+201C"));
    assert!(error(format!("```toml\n{SAMPLE}```")).ends_with("remove the Markdown fence"));
}

#[test]
fn a_document_over_a_mebibyte_is_refused() {
    let mut document = listing("");
    document += &" ".repeat(MAX_DOCUMENT_BYTES - document.len());
    let file = PolicyFile::new(&document);
    assert!(check_file::<Policy>(&registry(), &file.path).is_ok());
    assert_eq!(check::<Policy>(&registry(), document + " ").unwrap_err(), Error::TooLarge);

    std::fs::File::create(&file.path).unwrap().set_len(1 << 32).unwrap();
    assert_eq!(check_file::<Policy>(&registry(), &file.path).unwrap_err(), Error::TooLarge);
}

#[test]
fn deep_nesting_is_an_error_and_not_a_stack_overflow() {
    let dotted = "a.".repeat(78) + "a = ";
    let documents = [
        format!("a = {}", "[".repeat(100_000)),
        format!("{{\"a\": {}", "[".repeat(100_000)),
        format!("{{\"a\": {}{}}}", "[".repeat(500), "]".repeat(500)),
        format!("{}{dotted}1{}", format!("{dotted}{{").repeat(78), "}".repeat(78)),
        format!("{}{dotted}1", format!("{dotted}{{").repeat(78)),
    ];
    for document in documents {
        assert!(check::<Policy>(&registry(), document).is_err());
    }
}

#[test]
fn an_error_is_one_short_line_that_repeats_no_string_value() {
    let forged = error(listing("") + r#""x\n\u001b[2JERROR" = 1"#);
    assert!(forged.contains(r"unknown key `x\n\u{1b}[2JERROR`"), "{forged}");
    let long = error(listing(&"x".repeat(100_000)));
    assert!(long.len() < 1500 && long.ends_with("`trial-tag`"));

    for line in [
        "settings.tenant.allowed = 'hunter2'",
        "settings.tag.metadata.authorization = \"hunter2\\n\"",
        "settings.tag.metadata.authorization = 'hunter2",
    ] {
        assert!(!error(listing("") + line).contains("hunter2"));
    }
}
