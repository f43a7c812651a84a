//! The JSON Schema of documents. It knows keys and types, and leaves the rest to `check`.

use serde_json::{Value as Json, json};

use crate::interceptor::Side;

/// The JSON Schema of a client's, a server's and a group's document, for editors.
pub fn schema() -> String {
    let [client, server] = [Side::Client, Side::Server].map(|side| whole(top(side)));
    let group = json!({ "channels": map(part("channel")), "servers": map(part("server")), "rollout": rollout() });
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Retune policy document",
        "anyOf": [
            required(client, &["version", "interceptors"]),
            required(server, &["version", "interceptors"]),
            required(whole(group), &["version"]),
        ],
        "$defs": { "channel": table(top(Side::Client)), "server": table(top(Side::Server)) },
    });
    format!("{schema:#}")
}

fn part(name: &str) -> Json {
    json!({ "$ref": format!("#/$defs/{name}") })
}

/// Adds the keys that a document has once.
fn whole(mut keys: Json) -> Json {
    if keys.get("interceptors").is_some() {
        keys["member"] = about("The member of a group that `retune apply` gives it to.", text());
    }
    keys["version"] = json!({ "const": 1 });
    keys["$schema"] = text();
    table(keys)
}

fn top(side: Side) -> Json {
    let mut keys = scope(side);
    let mut rules = map(table(scope(side)));
    rules["propertyNames"] = json!({ "pattern": r"^/[\w.]+/(\w+|\*)$" });
    keys["methods"] = about("Rules, by /package.Service/Method or /package.Service/*.", rules);
    keys["label"] = about("Any text, shown with the generation.", text());
    keys["rollout"] = rollout();
    match side {
        Side::Client => routing(&mut keys),
        Side::Server => {
            keys["end_older_calls"] = about("Ends earlier generations' calls within.", timeout());
        }
    }
    keys
}

/// The keys that the top level and a rule have in common.
fn scope(side: Side) -> Json {
    let mut keys = json!({
        "interceptors": about("Registered names, outermost first.", list(text())),
        "settings": about("Each interceptor's settings, by its name.", map(json!({}))),
        "timeout": about("The time allowed to a call.", timeout()),
        "max_timeout": about("It also cuts a call's own, longer deadline.", timeout()),
        "limits": limits(),
        "telemetry": word(&["off", "spans", "metrics"]),
    });
    if side == Side::Client {
        keys["attempt_interceptors"] = about("They run around each attempt.", list(text()));
        keys["retry"] = retry();
        keys["wait_for_ready"] = about("Calls wait while no endpoint can be reached.", flag());
        keys["max_timeout_covers_streams"] = flag();
        keys["balancer"] = balancer();
    }
    keys
}

fn retry() -> Json {
    let throttle = table(json!({ "max_tokens": count(), "token_ratio": number() }));
    let keys = json!({
        "mode": word(&["disabled", "built-in", "custom", "hedged"]),
        "max_attempts": about("From 1 to 10, the first included.", count()),
        "attempt_timeout": timeout(),
        "throttle": required(throttle, &["max_tokens", "token_ratio"]),
        "codes": codes(),
        "initial_backoff": duration(),
        "max_backoff": duration(),
        "multiplier": number(),
        "jitter_ratio": number(),
        "delay": about("The time between hedged attempts' starts.", duration()),
        "budget_ratio": about("Hedges earned per call.", number()),
        "policy": about("A registered retry policy.", text()),
        "settings": {},
    });
    required(table(keys), &["mode"])
}

fn rollout() -> Json {
    let keys = table(json!({
        "shares": about("The candidate's share of calls in each step.", list(number())),
        "step": about("The least time that a step lasts.", duration()),
        "min_calls": about("The fewest candidate calls in each step.", count()),
        "tolerance": about("How much higher its share of bad calls may be.", number()),
        "ignore": about("The codes that are no failures.", codes()),
    }));
    about("Tries the policy on a share of calls, and rolls it back if they do worse.", keys)
}

fn codes() -> Json {
    list(json!({ "type": ["string", "integer"], "examples": ["UNAVAILABLE"] }))
}

fn limits() -> Json {
    let caps = table(json!({
        "weight": number(), "concurrency": count(), "rate": number(), "burst": count(),
    }));
    let by_metadata = required(table(json!({ "metadata": text() })), &["metadata"]);
    let keys = json!({
        "concurrency": about("Calls at once.", either(count(), word(&["auto"]))),
        "queue": about("How many more may wait.", count()),
        "queue_timeout": timeout(),
        "rate": about("Calls a second.", number()),
        "burst": about("Calls at once after a lull.", count()),
        "key": either(by_metadata, word(&["peer-ip", "peer-identity"])),
        "per_key": caps,
        "keys": map(caps),
    });
    either(table(keys), word(&["none"]))
}

fn balancer() -> Json {
    let stock = word(&["least-loaded", "round-robin", "pick-first"]);
    let keys = table(json!({ "hash": text(), "custom": text(), "fallback": stock }));
    either(stock, keys)
}

fn routing(keys: &mut Json) {
    let breaker = table(json!({ "failures": count(), "cool_down": duration() }));
    let endpoint = table(json!({ "weight": number(), "labels": map(text()) }));
    keys["breaker"] = either(breaker, word(&["off"]));
    keys["health_check"] = about("The service whose health each endpoint is asked for.", text());
    keys["endpoints"] = about("Weights and labels, by address.", map(endpoint));
    keys["prefer"] = about("The labels of the endpoints to keep calls on.", map(text()));
    keys["headers_commit_calls"] = about("Response headers end retry and hedging.", flag());
}

/// Any of its keys may be null, which is the same as absent.
fn table(mut keys: Json) -> Json {
    keys.as_object_mut().into_iter().flatten().for_each(|(_, schema)| allow_null(schema));
    json!({ "type": "object", "properties": keys, "additionalProperties": false })
}

fn map(mut values: Json) -> Json {
    allow_null(&mut values);
    json!({ "type": "object", "additionalProperties": values })
}

fn allow_null(schema: &mut Json) {
    if let Some(choices) = schema.get_mut("anyOf").and_then(Json::as_array_mut) {
        choices.push(json!({ "type": "null" }));
    } else if let Some(kind) = schema.get_mut("type") {
        *kind = json!([kind.take(), "null"]);
    }
}

/// The words are offered as they are, and accepted in any letter case, with `-` or `_`.
fn word(words: &[&str]) -> Json {
    let letter = |letter: char| match letter {
        '-' => "[-_]?".to_owned(),
        _ => format!("[{letter}{}]", letter.to_ascii_uppercase()),
    };
    let spellings =
        Vec::from_iter(words.iter().map(|it| String::from_iter(it.chars().map(letter))));
    let spelt = json!({ "type": "string", "pattern": format!("^({})$", spellings.join("|")) });
    either(json!({ "enum": words }), spelt)
}

fn duration() -> Json {
    json!({ "type": "string", "pattern": r"^\s*([0-9.]+\s*[A-Za-zµμ]+\s*)+$", "examples": ["2s"] })
}

fn timeout() -> Json {
    either(duration(), word(&["none"]))
}

fn either(one: Json, other: Json) -> Json {
    json!({ "anyOf": [one, other] })
}

fn required(mut table: Json, keys: &[&str]) -> Json {
    table["required"] = json!(keys);
    table
}

fn about(description: &str, mut schema: Json) -> Json {
    schema["description"] = json!(description);
    schema
}

fn list(items: Json) -> Json {
    json!({ "type": "array", "items": items })
}

fn text() -> Json {
    json!({ "type": "string" })
}

fn flag() -> Json {
    json!({ "type": "boolean" })
}

fn count() -> Json {
    json!({ "type": "integer", "minimum": 0 })
}

fn number() -> Json {
    json!({ "type": "number", "minimum": 0 })
}
