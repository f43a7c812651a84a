//! A process's channels and servers, by name, under one document.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::compile::{check_keys, check_version, rollout};
use super::document::{Document, Fault, Node, Value};
use super::member::Member;
use super::{Error, Place, Registry};
use crate::interceptor::Side;
use crate::{AnyPolicy, Control};

/// The name of the part from which every member of one side starts.
const EVERY: &str = "*";

/// Names a process's channels, servers and layers, so that one document and one source drive them
/// all.
///
/// The document must cover every member. If any part is wrong, no member changes, and a member
/// whose part is unchanged gets no new generation.
///
/// ```
/// use retune::config::{Group, Registry};
///
/// let server = retune::Server::builder().build()?;
/// let payments = retune::Channel::builder("http://127.0.0.1:50051").build()?;
/// let registry = Registry::with_stock();
/// let group = Group::new()
///     .with("shop", &server.control(), &registry)
///     .with("payments", &payments.control(), &registry);
///
/// group.check(r#"
///     version = 1
///     channels."*" = { timeout = "2s", interceptors = ["propagate"] }
///     channels.payments.timeout = "10s"
///     servers.shop.interceptors = ["audit"]
/// "#)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Group {
    members: Vec<Member>,
}

impl Group {
    /// A group with no members.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a member, whose part of a document may name what is in `registry`. Each name and each
    /// control may be added once, or else whatever is given the group returns an error.
    pub fn with<P: AnyPolicy>(
        mut self,
        name: &str,
        control: &Control<P>,
        registry: &Registry,
    ) -> Self {
        self.members.push(Member::new(name, control, registry));
        self
    }

    /// Makes every check that a source would, and publishes nothing. The factories do run.
    pub fn check(&self, document: impl AsRef<[u8]>) -> Result<(), Error> {
        let document = Document::parse(document.as_ref())?;
        let members = self.members()?;
        members.iter().zip(split(&document, members)?).try_for_each(|(member, part)| {
            let previous = Arc::clone(&member.state().products);
            member.prepare(part, &previous).map(drop)
        })
    }

    pub(crate) fn members(&self) -> Result<&[Member], Error> {
        let refuse = |reason: &str| Err(Error::invalid(Place::default(), reason, None));
        if self.members.is_empty() {
            return refuse("the group has no members");
        }
        for (index, Member { name, control, .. }) in self.members.iter().enumerate() {
            if name.is_empty() || name == EVERY {
                return refuse(&format!("a member of the group cannot be named {name:?}"));
            }
            for earlier in &self.members[..index] {
                if earlier.name == *name {
                    return refuse(&format!("the group has two members named `{name}`"));
                }
                if Arc::ptr_eq(&earlier.control.engine, &control.engine) {
                    let first = &earlier.name;
                    return refuse(&format!("the group's `{first}` and `{name}` are one control"));
                }
            }
        }
        Ok(&self.members)
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.members.iter().map(|member| &member.name)).finish()
    }
}

/// The key under which a group's document has the parts of one side.
pub(crate) fn section(side: Side) -> &'static str {
    match side {
        Side::Client => "channels",
        Side::Server => "servers",
    }
}

const SIDES: [Side; 2] = [Side::Client, Side::Server];

pub(crate) fn is_for_a_group(document: &Document) -> bool {
    SIDES.iter().any(|side| document.root.get(section(*side)).is_some())
}

/// Each member's own document, in order.
pub(crate) fn split(document: &Document, members: &[Member]) -> Result<Vec<Document>, Error> {
    let names = Vec::from_iter(members.iter().map(|member| (member.name.as_str(), member.side())));
    split_among(document, &names)
}

/// One member's own document, whatever other members there are.
pub(super) fn part_for(document: &Document, member: &Member) -> Result<Document, Error> {
    let part = part(&document.root, &member.name, member.side());
    Ok(document.part(&member.name, part.map_err(|fault| document.explain(&fault))?))
}

/// Whether one member's document, or any part of a group's, asks for a rollout.
pub(super) fn has_rollout(Document { root, .. }: &Document) -> bool {
    let parts = SIDES.into_iter().flat_map(|side| root.child(section(side)).entries()).flatten();
    parts.map(|(_, part)| part).chain([root]).any(|table| table.get("rollout").is_some())
}

/// The members that a document names, `*` included, for when no process can say which there are.
pub(super) fn named_in(document: &Document) -> Vec<(&str, Side)> {
    let parts = |side| document.root.child(section(side)).entries().into_iter().flatten();
    let names = |side| parts(side).map(move |(name, _)| (name.as_str(), side));
    // `*` need not be complete if members add to it.
    let is_whole = |&(name, side): &(&str, Side)| name != EVERY || parts(side).count() == 1;
    SIDES.into_iter().flat_map(names).filter(is_whole).collect()
}

pub(super) fn split_among(
    document: &Document,
    members: &[(&str, Side)],
) -> Result<Vec<Document>, Error> {
    let root = &document.root;
    let own = |&(name, side): &(&str, Side)| Ok(document.part(name, part(root, name, side)?));
    (check_names(root, members).and_then(|()| members.iter().map(own).collect()))
        .map_err(|fault| document.explain(&fault))
}

fn check_names(root: &Node, members: &[(&str, Side)]) -> Result<(), Fault> {
    const KEYS: [&str; 4] = ["version", "channels", "servers", "rollout"];
    check_version(root)?;
    rollout::read(root)?;
    for (key, node) in root.entries()? {
        if !KEYS.contains(&key.as_str()) && key != "$schema" {
            return Err(Fault::unknown("key of a group", key, KEYS.iter()).or_at(node.offset));
        }
    }
    for side in SIDES {
        let parts = root.child(section(side));
        for (name, node) in parts.entries()? {
            match members.iter().find(|member| **member == (name, side)) {
                None if name != EVERY => {
                    return Err(unknown_member(name, side, members).or_at(node.offset));
                }
                _ => check_keys(parts.child(name), side)?,
            }
            rollout::read(node)?;
        }
    }
    Ok(())
}

fn unknown_member(name: &str, side: Side, members: &[(&str, Side)]) -> Fault {
    if let Some((_, other)) = members.iter().find(|(known, _)| *known == name) {
        return Fault::new(None, format_args!("`{name}` belongs in `{}`", section(*other)));
    }
    let known = members.iter().filter(|(_, it)| *it == side).map(|(name, _)| name);
    Fault::unknown("member", name, known)
}

/// A member's keys, over those of `*`.
fn part(root: &Node, name: &str, side: Side) -> Result<Node, Fault> {
    let parts = root.child(section(side));
    let (every, own) = (parts.get(EVERY), parts.get(name));
    let Some(place) = own.or(every) else {
        let section = section(side);
        return Err(parts.fault(format_args!(
            "the member `{name}` is not covered; add `{section}.{name}` or `{section}.\"*\"`"
        )));
    };
    let of_the_group = |key: &str| Some((key.to_owned(), root.get(key)?.clone()));
    let mut keys = BTreeMap::from_iter(["version", "rollout"].into_iter().filter_map(of_the_group));
    for table in [every, own].into_iter().flatten() {
        let given = table.entries()?.iter().filter(|(_, node)| node.value != Value::Null);
        keys.extend(given.map(|(key, node)| (key.clone(), node.clone())));
    }
    Ok(Node { offset: place.offset, value: Value::Table(keys) })
}
