//! The schema against every document that the repository has.

use std::fs;
use std::path::Path;

use serde_json::{Value as Json, json};

use crate::shell::Shell;

/// Each file under `path` that is a document, and each document that a page or a test quotes.
fn find(path: &Path, found: &mut Vec<(String, Json)>) {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().for_each(|entry| find(&entry.unwrap().path(), found));
    }
    let text = fs::read_to_string(path).unwrap_or_default();
    let candidates = match path.extension().and_then(|it| it.to_str()) {
        Some("toml" | "json") => vec![text.as_str()],
        Some("md") => text.split("```").filter_map(|it| Some(it.split_once('\n')?.1)).collect(),
        Some("rs") => text.split("r#\"").filter_map(|it| Some(it.split_once("\"#")?.0)).collect(),
        _ => Vec::new(),
    };
    for text in candidates {
        let json = jsonc_parser::parse_to_serde_value::<Json>(text, &Default::default()).ok();
        let is_document = |it: &Json| it["version"] == 1;
        let document = toml::from_str(text).ok().or(json).filter(is_document);
        found.extend(document.map(|document| (format!("{}:\n{text}", path.display()), document)));
    }
}

#[tokio::test]
async fn the_schema_accepts_every_document_and_rejects_a_misspelt_key() {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    let schema = Shell::new().run("schema").await.out.parse().unwrap();
    compiler.add_resource("urn:retune", schema).unwrap();
    let schema = compiler.compile("urn:retune", &mut schemas).unwrap();

    let (root, mut documents) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), Vec::new());
    ["README.md", "docs", "examples", "tests"]
        .iter()
        .for_each(|it| find(&root.join(it), &mut documents));
    assert!(documents.len() >= 15, "{}", documents.len());
    for (text, document) in documents {
        schemas.validate(&document, schema).unwrap_or_else(|error| panic!("{text}\n{error:#}"));
        let tables = ["", "/retry", "/limits", "/breaker", "/channels/channel", "/servers/shop"];
        for table in tables {
            let mut misspelt = document.clone();
            let Some(Json::Object(keys)) = misspelt.pointer_mut(table) else { continue };
            keys.insert("timout".to_owned(), json!("1s"));
            assert!(schemas.validate(&misspelt, schema).is_err(), "{table} of {text}");
        }
    }
}
