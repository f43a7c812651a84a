//! Documents, the interceptors that they name, and the sources that they come from.

mod documents;
#[cfg(feature = "etcd")]
mod etcd;
mod file;
mod groups;
mod interceptors;
mod lifecycle;
mod properties;
mod registry;
mod rejections;
mod rollouts;
mod routing;
mod rules;
mod samples;
mod service_config;
mod stage;
