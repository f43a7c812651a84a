//! Documents as files: `retune get`, and `retune check` with no process.

use std::io::{self, Read};

use retune::admin::proto::change_request::Change;
use retune::admin::proto::{Apply, GetDocumentRequest};
use retune::config::{MAX_DOCUMENT_BYTES, Registry, check_any};

use crate::Error;
use crate::args::File;
use crate::fleet::{Fleet, QUESTION};
use crate::output::Output;

pub fn read(file: &File) -> Result<Change, Error> {
    let member = file.member.clone().unwrap_or_default();
    Ok(Change::Apply(Apply { document: bytes(file)?, member }))
}

pub fn check_alone(file: &File, output: &mut Output) -> Result<(), Error> {
    check_any(&Registry::with_stock(), bytes(file)?)?;
    let is_json = output.is_json;
    output.print(if is_json { r#"{"valid":true}"# } else { "valid with the stock registry" });
    Ok(())
}

/// Prints one document, which `apply` can take, or else says that the processes differ.
pub async fn get(fleet: &Fleet, member: Option<String>, output: &mut Output) {
    let request = GetDocumentRequest { member: member.unwrap_or_default(), json: output.is_json };
    let answers = fleet.ask(QUESTION, async |it| it.get_document(request.clone()).await).await;
    output.failures(&answers);
    let mut documents =
        answers.iter().filter_map(|it| Some((&it.address, it.result.as_ref().ok()?)));
    let Some((first, document)) = documents.next() else { return };
    output.print(&document.document);
    for (address, _) in documents.filter(|(_, other)| *other != document) {
        output.complain(&format!("{address}: its policy differs from that of {first}, shown here"));
    }
}

fn bytes(File { path, .. }: &File) -> Result<Vec<u8>, Error> {
    let read = |source: &mut dyn Read| {
        let mut bytes = Vec::new();
        source.take(MAX_DOCUMENT_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    let bytes = match path.to_str() {
        Some("-") => read(&mut io::stdin()),
        _ => std::fs::File::open(path).and_then(|mut file| read(&mut file)),
    };
    Ok(bytes.map_err(|error| format!("cannot read {path:?}: {error}"))?)
}
