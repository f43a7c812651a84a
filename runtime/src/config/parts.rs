//! Makes a document's interceptors, and reuses each whose settings and parts have not changed.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, mem};

use super::document::{ABSENT, FROM_CODE, Fault, HIDDEN, Node};
use super::error::FactoryError;
use crate::interceptor::DynInterceptor;
use crate::{Call, Chain, Interceptor, Next, Outcome, StartInterceptor};

/// A registry's interceptor factories, by name.
#[derive(Clone, Default)]
pub(super) struct Factories(pub(super) BTreeMap<String, Factory>);

impl Factories {
    pub(super) fn find(&self, name: &str) -> Result<&Factory, Fault> {
        self.0.get(name).ok_or_else(|| Fault::unknown("interceptor", name, self.0.keys()))
    }
}

#[derive(Clone)]
pub(super) struct Factory {
    /// Decodes settings without making anything of them.
    pub(super) check: fn(&Node) -> Result<(), Fault>,
    pub(super) make: Arc<Make>,
}

type Make = dyn Fn(&Node, Option<&Made>, &mut Parts<'_>) -> Result<Made, Fault> + Send + Sync;

/// What a factory returns.
pub(super) struct Made {
    pub(super) chain: Chain,
    /// The interceptor in its own type, for the factory's next run. A composite has none.
    pub(super) interceptor: Option<Arc<dyn Any + Send + Sync>>,
}

/// The pattern of the rule that has an instance of its own, or [`TOP`], and the instance's name.
pub(super) type InstanceKey = (String, String);
pub(super) type Instances = BTreeMap<InstanceKey, Arc<Instance>>;

/// The scope of the instances that the whole document shares.
pub(super) const TOP: &str = "";

/// Which instance `name` means in `scope`, and its settings.
pub(super) fn resolve<'a>(root: &'a Node, scope: &str, name: &str) -> (InstanceKey, &'a Node) {
    let own = root.child("methods").child(scope).child("settings").get(name);
    let (scope, settings) = match own {
        Some(settings) => (scope, settings),
        None => (TOP, root.child("settings").get(name).unwrap_or(&ABSENT)),
    };
    ((scope.to_owned(), name.to_owned()), settings)
}

/// Refuses the placeholders that the admin service shows for settings.
pub(super) fn check_is_given(settings: &Node) -> Result<(), Fault> {
    if settings.is_marker(HIDDEN) {
        return Err(settings.fault("it is hidden, so only the process that runs it has its value"));
    }
    if settings.is_marker(FROM_CODE) {
        return Err(settings.fault("code installed it, and it is not running here"));
    }
    Ok(())
}

/// What one factory made, and from what.
pub(super) struct Instance {
    pub(super) settings: Node,
    pub(super) parts: Vec<(String, Arc<Instance>)>,
    pub(super) made: Made,
}

/// The other interceptors of a document, for the factory of a
/// [`composite`](super::Registry::composite).
pub struct Parts<'a> {
    factories: &'a Factories,
    root: &'a Node,
    /// The rule whose chain or instance is being made, or [`TOP`].
    pub(super) scope: String,
    previous: &'a Instances,
    made: Instances,
    /// What is being made, outermost first.
    making: Vec<InstanceKey>,
    /// The parts that the innermost factory in `making` has asked for so far.
    taken: Vec<(String, Arc<Instance>)>,
}

impl<'a> Parts<'a> {
    /// The interceptors with these names, in order, each with its settings from the document.
    /// A name has one instance, wherever the document uses it, unless a rule gives it settings.
    pub fn get(&mut self, names: &[impl AsRef<str>]) -> Result<Vec<Part>, FactoryError> {
        let mut parts = Vec::new();
        for name in names.iter().map(AsRef::as_ref) {
            let instance = self.instance(name)?;
            parts.extend(instance.made.chain.stages().iter().cloned().map(Part));
            self.taken.push((name.to_owned(), instance));
        }
        Ok(parts)
    }

    pub(super) fn new(factories: &'a Factories, root: &'a Node, previous: &'a Instances) -> Self {
        let (made, making, taken) = Default::default();
        Self { factories, root, scope: TOP.to_owned(), previous, made, making, taken }
    }

    pub(super) fn into_instances(self) -> Instances {
        self.made
    }

    pub(super) fn instance(&mut self, name: &str) -> Result<Arc<Instance>, Fault> {
        let (key, settings) = resolve(self.root, &self.scope, name);
        if let Some(instance) = self.made.get(&key) {
            return Ok(Arc::clone(instance));
        }
        if self.making.contains(&key) {
            return Err(Fault::new(None, format_args!("`{name}` cannot be a part of itself")));
        }
        // A shared instance has shared parts, whichever rule is the first to ask for it.
        let outer = mem::replace(&mut self.scope, key.0.clone());
        self.making.push(key.clone());
        let instance = self.unchanged(&key, settings).map_or_else(|| self.make(&key, settings), Ok);
        self.making.pop();
        self.scope = outer;
        instance.inspect(|instance| _ = self.made.insert(key, Arc::clone(instance)))
    }

    fn unchanged(&mut self, key: &InstanceKey, settings: &Node) -> Option<Arc<Instance>> {
        let old = self.previous.get(key)?;
        let is_same = old.settings == *settings
            && (old.parts.iter())
                .all(|(name, old)| self.instance(name).is_ok_and(|new| Arc::ptr_eq(old, &new)));
        is_same.then(|| Arc::clone(old))
    }

    fn make(&mut self, key: &InstanceKey, settings: &Node) -> Result<Arc<Instance>, Fault> {
        check_is_given(settings)?;
        let (_, name) = key;
        let factory = self.factories.find(name)?;
        if settings.offset.is_none() {
            (factory.check)(settings).map_err(|fault| {
                Fault::new(None, format_args!("there is no `settings.{name}`, and {fault}"))
            })?;
        }
        let outer = mem::take(&mut self.taken);
        let replaced = self.previous.get(key).map(|old| &old.made);
        let made = (factory.make)(settings, replaced, self);
        let parts = mem::replace(&mut self.taken, outer);
        Ok(Arc::new(Instance { settings: settings.clone(), parts, made: made? }))
    }
}

impl fmt::Debug for Parts<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Parts").field("making", &self.making).finish_non_exhaustive()
    }
}

/// An interceptor from [`Parts::get`], for a composite to wrap or to put in its chain.
#[derive(Clone)]
pub struct Part(Arc<dyn DynInterceptor>);

impl Interceptor for Part {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        self.0.delegate(call, next).await
    }

    fn name(&self) -> &str {
        self.0.label()
    }

    fn as_start_interceptor(&self) -> Option<&dyn StartInterceptor> {
        self.0.start_only()
    }
}

impl fmt::Debug for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Part").field(&self.name()).finish()
    }
}
