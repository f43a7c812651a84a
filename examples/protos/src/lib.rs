//! Unchanged tonic-generated stubs for the examples and the manual.

/// The service in the examples and the docs.
#[allow(missing_docs)]
pub mod orders {
    use tonic::{Request, Response, Status};

    tonic::include_proto!("shop");

    /// The encoded `FileDescriptorSet`.
    pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/orders.bin"));

    /// A shop that has every order.
    #[derive(Clone, Copy, Debug)]
    pub struct Shop;

    #[tonic::async_trait]
    impl orders_server::Orders for Shop {
        async fn get(&self, request: Request<OrderId>) -> Result<Response<Order>, Status> {
            Ok(Response::new(Order { id: request.get_ref().id, note: String::new() }))
        }

        async fn viewed(&self, _: Request<OrderId>) -> Result<Response<Nothing>, Status> {
            Ok(Response::new(Nothing {}))
        }
    }
}
