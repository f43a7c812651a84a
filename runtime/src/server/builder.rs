//! A server's services and policy, and its assembly.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::sync::Arc;

use tonic::server::NamedService;
use tower::Layer;

use super::health::end_watches_at_stop;
use super::route::InnerRoute;
use super::{GrpcServer, Route, Server, Services, UnboundServer};
use crate::Listener;
use crate::engine::CarrierInfo;
use crate::error::{Error, require};
use crate::interceptor::Side;
use crate::layer::handlers::Handlers;
use crate::policy::HEALTH_SERVICE;
use crate::setup::{Setup, policy_setters};
use crate::transport::server::{Settings, Transport};

/// Describes a [`Server`]. Nothing is checked until it is built.
#[derive(Default)]
#[must_use]
pub struct ServerBuilder {
    setup: Setup,
    pub(super) settings: Settings,
    services: Vec<(&'static str, Route)>,
    routes: Vec<Route>,
    layers: Vec<Box<dyn FnOnce(Route) -> Route + Send>>,
}

impl ServerBuilder {
    policy_setters!(server);

    /// Serves a generated service, with or without `with_interceptor`.
    pub fn add_service<S: GrpcServer + NamedService>(mut self, service: S) -> Self {
        self.services.push((S::NAME, Route::new(service)));
        self
    }

    /// Gives tonic's `Routes`, or any such router, each request that no added service matches.
    pub fn add_routes(mut self, routes: impl GrpcServer) -> Self {
        self.routes.push(Route::new(routes));
        self
    }

    /// Wraps all services in a tower layer, inside the interceptors and the deadline. The first
    /// layer added is the outermost.
    pub fn layer(mut self, layer: impl Layer<Route, Service: GrpcServer> + Send + 'static) -> Self {
        self.layers.push(Box::new(move |inner| Route::new(layer.layer(inner))));
        self
    }

    /// Checks the options and first policy, without listening yet.
    pub fn build(mut self) -> Result<UnboundServer, Error> {
        self.settings.validate()?;
        require(self.routes.len() <= 1, "add_routes", "used at most once", self.routes.len())?;
        let mut names = HashSet::new();
        for (name, _) in &self.services {
            let is_new = names.insert(name);
            require(
                is_new,
                "add_service",
                "given each service once",
                format_args!("given {name} twice"),
            )?;
        }
        let lacks_client_certificates = !self.settings.asks_for_certificates();
        let transport = Transport::new(self.settings);
        for (_, route) in self.services.iter_mut().filter(|(name, _)| *name == HEALTH_SERVICE) {
            *route = end_watches_at_stop(route.clone(), &transport);
        }
        let fallback = self.routes.pop().map(|routes| end_watches_at_stop(routes, &transport));
        let by_name = Route::by_name(self.services, fallback);
        let route = self.layers.into_iter().rfold(by_name, |inner, wrap| wrap(inner));
        let mut carrier_info =
            CarrierInfo { is_own: true, lacks_client_certificates, ..CarrierInfo::default() };
        let reporting = Arc::clone(&transport);
        carrier_info.report = Some(Box::new(move || reporting.report()));
        let dispatcher = self.setup.build(Side::Server, carrier_info)?;
        let services = Services { dispatcher, handlers: Handlers(InnerRoute(route)) };
        Ok(UnboundServer { services, transport })
    }

    /// [`build`](Self::build), then [`UnboundServer::bind`].
    pub async fn bind(self, address: impl Display) -> Result<Server, Error> {
        self.build()?.bind(address).await
    }

    /// [`build`](Self::build), then [`UnboundServer::serve`].
    pub fn serve(self, listener: impl Into<Listener>) -> Result<Server, Error> {
        Ok(self.build()?.serve(listener))
    }
}

impl fmt::Debug for ServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let services: Vec<_> = self.services.iter().map(|(name, _)| name).collect();
        f.debug_struct("ServerBuilder").field("services", &services).finish_non_exhaustive()
    }
}
