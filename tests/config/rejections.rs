//! Each fault is named, with its place and the valid choices.

use crate::samples::{SAMPLE, registry};
use retune::config::{Error, MAX_DOCUMENT_BYTES, check, check_file};
use retune::{AnyPolicy, Policy, ServerPolicy};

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
             the choices are `version`, `interceptors`, `settings`, `retry`, `timeout`, \
             `max_timeout`, `attempt_interceptors`, `methods`, `limits`, `wait_for_ready`, \
             `balancer`, `breaker`, `health_check`, `label`, `telemetry`, `endpoints`, `prefer`, \
             `rollout`, `headers_commit_calls`, \
             `max_timeout_covers_streams`; the nearest is `timeout`",
        ),
        (
            "retry = { mode = 'built-in', throttle.tokens = 1 }",
            "column 39, at `retry.throttle.tokens`: unknown key `tokens`; \
             the choices are `max_tokens`, `token_ratio`; the nearest is `max_tokens`",
        ),
        (
            "settings.tenant.alowed = []",
            "column 17, at `settings.tenant.alowed`: unknown key `alowed`; the choices are `allowed`",
        ),
    ]);
}

#[test]
fn an_unknown_name_is_shown_with_the_registered_ones() {
    let choices = "the choices are `audit`, `authorize`, `canary`, `fault`, `propagate`, `tag`, `tenant`, \
         `trial-tag`";
    assert_eq!(
        error("{\n \"version\": 1,\n \"interceptors\": [\"audit\", \"é\"]}"),
        format!("line 3, column 28, at `interceptors[1]`: unknown interceptor `é`; {choices}"),
    );
    let nearest = "the nearest is `audit`";
    assert_errors(&[
        (
            "[settings.adit]",
            &format!(
                "column 11, at `settings.adit`: unknown interceptor `adit`; {choices}; {nearest}"
            ),
        ),
        (
            "retry.mode = 'on'",
            "column 7, at `retry.mode`: unknown value `on`; \
             the choices are `disabled`, `built-in`, `custom`, `hedged`",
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
            "column 11, at `retry.jitter_ratio`: needs `mode = \"built-in\"`; the choices are \
             `mode`, `max_attempts`, `attempt_timeout`, `throttle`, `policy`, `settings`",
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
    for line in [
        "idempotent = ['/a/B']",
        "retry = { mode = 'built-in', methods = ['/a/B'] }",
        "methods = ['/a/B']",
    ] {
        assert!(error(listing("") + line).contains("no document can declare methods idempotent"));
    }
}

#[test]
fn rules_that_are_written_as_a_list_are_shown_their_form() {
    for rules in ["methods = []", "[[methods]]\nname = '/echo.Echo/Get'\ntimeout = '1s'"] {
        let error = error(listing("") + rules);
        assert!(error.contains(r#"as in `methods."/package.Service/Method".timeout"#), "{error}");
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
fn one_sides_key_is_refused_in_the_others_document() {
    let on_a_server = |line: &str| {
        check::<ServerPolicy>(&registry(), listing("") + line).unwrap_err().to_string()
    };
    let lines = [
        "attempt_interceptors = []",
        "wait_for_ready = true",
        "balancer = 'pick-first'",
        "breaker = 'off'",
        "health_check = ''",
        "methods.'/a.B/C'.retry.mode = 'disabled'",
    ];
    for line in lines {
        let error = on_a_server(line);
        assert!(error.starts_with("line 3") && error.contains("is for clients only"), "{error}");
    }
    assert_eq!(
        on_a_server("methods.'/a.B/*'.wait_for_ready = true"),
        "line 3, column 18, at `methods.\"/a.B/*\".wait_for_ready`: `wait_for_ready` is for clients \
         only; the choices are `interceptors`, `timeout`, `max_timeout`, `limits`, `telemetry`, \
         `settings`",
    );
    let error = error(listing("") + "end_older_calls = '1s'");
    assert!(error.contains("`end_older_calls` is for servers only"), "{error}");
    let by_peer = listing("") + "limits = { rate = 1, key = 'peer-ip' }";
    assert!(self::error(&by_peer).contains("at `limits.key`: `key` must be from metadata"));
    retune::config::check_any(&registry(), by_peer).unwrap();
}

/// Checks the key and the start of the reason for these lines.
#[track_caller]
fn assert_faults<P: AnyPolicy>(cases: &[(&str, &str, &str)]) {
    for (line, key, start) in cases {
        let checked = check::<P>(&registry(), listing("") + line);
        let error = checked.and_then(|it| it.against(&retune_tests::methods())).unwrap_err();
        let Error::Invalid { place, reason } = &error else { panic!("{error}") };
        assert_eq!((place.position.unwrap().0, place.key.as_str()), (3, *key), "{error}");
        assert!(reason.starts_with(start), "{error}");
    }
}

#[test]
fn a_bad_limit_is_shown_at_its_key() {
    assert_faults::<ServerPolicy>(&[
        ("limits.concurrency = 0", "limits.concurrency", "`concurrency` must be from 1"),
        ("limits.concurrency = -1", "limits.concurrency", "expected a whole number"),
        ("limits.rate = 0", "limits.rate", "`rate` must be from 0.001"),
        ("limits.rate = -5", "limits.rate", "`rate` must be from 0.001"),
        ("limits.burst = 5", "limits.burst", "`burst` must be set only with `rate`"),
        ("limits.queue = 5", "limits.queue", "`queue` must be set only with `concurrency`"),
        ("limits.calls = 5", "limits.calls", "unknown key `calls`; the choices are `concurrency`"),
        (
            "methods.'/echo.Echo/*'.limits = { rate = 1, burst = 0 }",
            "methods.\"/echo.Echo/*\".limits.burst",
            "`burst` must be above zero",
        ),
    ]);
}

#[test]
fn a_bad_code_mode_or_balancing_key_is_shown_at_its_key() {
    assert_faults::<Policy>(&[
        (
            "retry = { mode = 'built-in', codes = ['ABORTED', 'BUSY'] }",
            "retry.codes[1]",
            "unknown code `BUSY`; the choices are `CANCELLED`, `UNKNOWN`",
        ),
        (
            "retry = { mode = 'built-in', codes = ['OK'] }",
            "retry.codes",
            "`codes` must be failures",
        ),
        (
            "retry = { mode = 'hedged', max_backoff = '1s' }",
            "retry.max_backoff",
            "needs `mode = \"built-in\"`; the choices are `mode`, `max_attempts`, \
             `attempt_timeout`, `throttle`, `codes`, `delay`, `budget_ratio`",
        ),
        ("retry = { mode = 'built-in', delay = '1s' }", "retry.delay", "needs `mode = \"hedged\"`"),
        ("retry = { mode = 'hedged', budget_ratio = 0 }", "retry.budget_ratio", "`budget_ratio`"),
        ("retry = { mode = 'built-in', multiplier = 0 }", "retry.multiplier", "`multiplier` must"),
        ("retry.max_attempts = 2", "retry", "the key `mode` is missing; the choices are"),
        ("balancer = 'random'", "balancer", "unknown value `random`; the choices are `least-"),
        ("breaker = true", "breaker", "expected \"off\", or a table"),
        ("breaker.failures = 0", "breaker.failures", "`breaker.failures` must be above zero"),
        ("max_timeout = '0s'", "max_timeout", "`max_timeout` must be above zero"),
    ]);
}

#[test]
fn a_bad_rule_is_shown_at_its_key() {
    assert_faults::<Policy>(&[
        ("methods.Get.timeout = '1s'", "methods.Get", "a rule is for /package.Service/Method or"),
        (
            "methods.'/echo.Echo/Got'.timeout = '1s'",
            "methods.\"/echo.Echo/Got\"",
            "it matches no method; the nearest is /echo.Echo/Get",
        ),
        (
            "methods.'/echo.Echo/Put'.retry.mode = 'hedged'",
            "methods.\"/echo.Echo/Put\"",
            "retry is only for methods that are declared idempotent and unary, and those of \
             echo.Echo are: Get",
        ),
        (
            "methods.'/echo.Echo/*'.timeout = '0s'",
            "methods.\"/echo.Echo/*\".timeout",
            "`timeout` must be above zero",
        ),
        (
            "methods.'/echo.Echo/*'.interceptors = ['adit']",
            "methods.\"/echo.Echo/*\".interceptors[0]",
            "unknown interceptor `adit`",
        ),
        (
            "methods.'/echo.Echo/Put'.idempotent = true",
            "methods.\"/echo.Echo/Put\".idempotent",
            "no document can declare",
        ),
        (
            "methods.'/echo.Echo/*'.breaker = 'off'",
            "methods.\"/echo.Echo/*\".breaker",
            "unknown key `breaker`",
        ),
    ]);
}

#[test]
fn a_rule_or_the_other_chain_does_not_stand_in_for_a_required_interceptor() {
    let elsewhere = "attempt_interceptors = ['audit']\nmethods.'/a.B/*'.interceptors = ['audit']";
    let (per_call, per_attempt) =
        (registry().require(["audit"]), registry().require_per_attempt(["audit"]));
    assert!(check::<Policy>(&per_call, listing("") + elsewhere).is_err());
    assert!(check::<Policy>(&per_attempt, listing("") + elsewhere).is_ok());
    let error = check::<Policy>(&per_attempt, listing("audit")).unwrap_err().to_string();
    assert!(error.ends_with("is required by the application, in `attempt_interceptors`"));
    assert!(check::<ServerPolicy>(&per_attempt, listing("")).is_ok());
}

#[test]
fn an_error_keeps_what_the_factory_or_the_system_said() {
    use std::error::Error as _;
    use std::io;

    let refuse = |()| Err::<retune::stock::Audit, _>(io::Error::other("no key").into());
    let refused = check::<Policy>(&registry().interceptor("x", refuse), listing("x"));
    let file = PolicyFile::new("");
    let unread = check_file::<Policy>(&registry(), file.path.join("inside"));
    for (result, kind) in [(refused, io::ErrorKind::Other), (unread, io::ErrorKind::NotADirectory)]
    {
        let error = result.unwrap_err();
        assert_eq!(error.source().unwrap().downcast_ref::<io::Error>().unwrap().kind(), kind);
    }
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
