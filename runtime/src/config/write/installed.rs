//! Names for what code installed, so that a document can keep it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use crate::config::Registry;
use crate::config::compile::Products;
use crate::config::document::{FROM_CODE, Node};
use crate::config::parts::{Instance, Made, TOP};
use crate::interceptor::DynInterceptor;
use crate::{Chain, CustomRetry, Picker, Retry, RetryPolicy};

/// What code installed in one policy. It keeps none of it alive.
#[derive(Clone, Default)]
pub(crate) struct Installed {
    pub(super) interceptors: Names<dyn DynInterceptor>,
    pub(super) retry_policies: Names<dyn RetryPolicy>,
    /// A registry's pickers are here too, since they have no settings to tell them apart.
    pub(super) pickers: Names<dyn Picker>,
}

pub(super) struct Names<T: ?Sized>(BTreeMap<String, Weak<T>>);

impl Installed {
    pub(crate) fn interceptors(&self) -> impl Iterator<Item = &String> {
        self.interceptors.0.keys()
    }

    /// The first name that `next` lacks, and that `registry` could not bring back.
    pub(crate) fn lost_in(&self, next: &Self, registry: &Registry) -> Option<&String> {
        let pickers = self.pickers.lost_in(&next.pickers);
        (self.interceptors.lost_in(&next.interceptors))
            .chain(self.retry_policies.lost_in(&next.retry_policies))
            .chain(pickers.filter(|name| registry.find_picker(name).is_err()))
            .next()
    }

    /// Lets the next document take whichever of these still exist, as if a factory had made them.
    pub(crate) fn offer(&self, products: &mut Products, registry: &mut Registry) {
        registry.pickers.extend(self.pickers.living());
        let settings = Node::text(FROM_CODE);
        for (name, stage) in self.interceptors.living() {
            let made = Made { chain: Chain::of_stage(stage), interceptor: None };
            let instance = Instance { settings: settings.clone(), parts: Vec::new(), made };
            products.instances.entry((TOP.to_owned(), name)).or_insert(Arc::new(instance));
        }
        for (name, policy) in self.retry_policies.living() {
            let retry =
                CustomRetry { max_attempts: 1, attempt_timeout: None, throttle: None, policy };
            let key = (name, settings.to_string());
            products.custom_policies.insert(key, (settings.clone(), Retry::Custom(retry)));
        }
    }
}

impl<T: ?Sized> Names<T> {
    /// Gives `thing` the name that it had in `earlier`, or else `label`, with a number if that is
    /// taken.
    pub(super) fn name(
        &mut self,
        thing: &Arc<T>,
        label: &str,
        earlier: &Self,
        is_taken: impl Fn(&str) -> bool,
    ) -> String {
        let is_it = |weak: &Weak<T>| std::ptr::addr_eq(weak.as_ptr(), Arc::as_ptr(thing));
        let known = self.0.iter().chain(&earlier.0).filter(|(_, weak)| is_it(weak));
        let numbered = (2..).map(|number| format!("{label}#{number}"));
        let name = (known.map(|(name, _)| name.clone()).chain([label.to_owned()]).chain(numbered))
            .find(|name| self.0.get(name).is_none_or(is_it) && !is_taken(name))
            .expect("the numbers never end");
        self.0.insert(name.clone(), Arc::downgrade(thing));
        name
    }

    fn living(&self) -> impl Iterator<Item = (String, Arc<T>)> {
        self.0.iter().filter_map(|(name, weak)| Some((name.clone(), weak.upgrade()?)))
    }

    fn lost_in<'a>(&'a self, next: &Self) -> impl Iterator<Item = &'a String> {
        self.0.keys().filter(|name| !next.0.contains_key(*name))
    }
}

impl<T: ?Sized> Default for Names<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: ?Sized> Clone for Names<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
