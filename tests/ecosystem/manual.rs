//! `retune` does not depend on the crates that one page of the manual uses, so that page's snippets
//! cannot be its doctests. They are lines of these tests instead.

const PAGE: &str = include_str!("../../docs/other-stacks.md");
const TESTS: [&str; 3] =
    [include_str!("connect.rs"), include_str!("otlp.rs"), include_str!("proxy.rs")];

fn unindented(code: &str) -> String {
    code.trim().lines().map(str::trim).collect::<Vec<_>>().join("\n")
}

#[test]
fn each_snippet_is_code_that_a_test_runs() {
    let tests = TESTS.map(unindented);
    let blocks = PAGE.split("```rust\n").skip(1);
    let snippets: Vec<_> = blocks.filter_map(|rest| rest.split("```").next()).collect();
    assert!(snippets.len() >= TESTS.len());
    for snippet in snippets {
        let wanted = unindented(snippet);
        assert!(tests.iter().any(|test| test.contains(&wanted)), "no test has:\n{snippet}");
    }
}
