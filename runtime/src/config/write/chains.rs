//! A chain as a list of names.

use std::slice;
use std::sync::Arc;

use serde_json::{Value as Json, json};

use super::Writer;
use crate::Chain;
use crate::config::document::{FROM_CODE, Node};
use crate::config::member::interceptors;
use crate::config::parts::{Instance, TOP, resolve};
use crate::interceptor::DynInterceptor;

type Stages<'a> = &'a [Arc<dyn DynInterceptor>];

impl<'a> Writer<'a> {
    /// The list at `key`. Only the top level's `interceptors` is written when it is empty.
    pub(super) fn chain(&mut self, scope: &str, key: &str, chain: &Chain) -> Json {
        let (mut names, mut rest) = (Vec::<String>::new(), chain.stages());
        // The document's own list is tried first, since a composite can be empty.
        let listed = self.table(scope).field::<Vec<&str>>(key).ok().flatten().unwrap_or_default();
        let mut listed = listed.into_iter().peekable();
        loop {
            let fits = |name: &&str| {
                let is_new = !names.iter().any(|earlier| earlier == name);
                is_new && self.stages(scope, name).is_some_and(|it| starts_with(rest, it))
            };
            let length = |name: &&str| self.stages(scope, name).map_or(0, <[_]>::len);
            let made = self.names_made_for(scope).chain(self.names_made_for(TOP));
            let longest = || made.filter(fits).filter(|it| length(it) > 0).max_by_key(length);
            if let Some(name) = listed.next_if(fits).or_else(longest) {
                rest = &rest[length(&name)..];
                self.keep(scope, name);
                names.push(name.to_owned());
            } else if let Some((stage, inner)) = rest.split_first() {
                let name = self.name_installed(scope, stage, &names);
                listed.next_if_eq(&name.as_str());
                names.push(name);
                rest = inner;
            } else {
                let is_required = (scope, key) == (TOP, "interceptors");
                return json!((is_required || !names.is_empty()).then_some(names));
            }
        }
    }

    /// Copies a scope's settings, those of interceptors that no list names included.
    pub(super) fn copy_settings(&mut self, scope: &str) {
        let settings = self.table(scope).child("settings").entries().into_iter().flatten();
        for (name, settings) in settings.filter(|(_, it)| !it.is_marker(FROM_CODE)) {
            self.put(scope, &["settings", name], settings.clone());
        }
    }

    fn names_made_for<'b>(&self, scope: &'b str) -> impl Iterator<Item = &'a str> + use<'a, 'b> {
        let keys = self.products.instances.range((scope.to_owned(), String::new())..);
        keys.map_while(move |((own, name), _)| (own == scope).then_some(name.as_str()))
    }

    fn instance(&self, scope: &str, name: &str) -> Option<&'a Arc<Instance>> {
        self.products.instances.get(&resolve(self.document, scope, name).0)
    }

    fn stages(&self, scope: &str, name: &str) -> Option<Stages<'a>> {
        Some(self.instance(scope, name)?.made.chain.stages())
    }

    /// Notes that an instance is in use, and so are its parts.
    fn keep(&mut self, scope: &str, name: &str) {
        let Some(instance) = self.instance(scope, name) else { return };
        let (key, _) = resolve(self.document, scope, name);
        if self.written.in_use.instances.insert(key.clone(), Arc::clone(instance)).is_none() {
            instance.parts.iter().for_each(|(part, _)| self.keep(&key.0, part));
        }
    }

    fn name_installed(
        &mut self,
        scope: &str,
        stage: &Arc<dyn DynInterceptor>,
        listed: &[String],
    ) -> String {
        let (document, products, policy) = (self.document, self.products, self.policy);
        let is_taken = |name: &str| {
            let (key, settings) = resolve(document, scope, name);
            let has_settings = *settings != Node::default() && !settings.is_marker(FROM_CODE);
            let stages = products.instances.get(&key).map_or(&[][..], |it| it.made.chain.stages());
            let is_made = interceptors(policy).any(|it| starts_with(stages, slice::from_ref(it)));
            has_settings || is_made || listed.iter().any(|it| it == name)
        };
        let earlier = &self.earlier.interceptors;
        let name =
            self.written.installed.interceptors.name(stage, stage.label(), earlier, is_taken);
        self.put(TOP, &["settings", &name], Node::text(FROM_CODE));
        name
    }
}

fn starts_with(chain: Stages<'_>, start: Stages<'_>) -> bool {
    start.len() <= chain.len() && start.iter().zip(chain).all(|(a, b)| Arc::ptr_eq(a, b))
}
