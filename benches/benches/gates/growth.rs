//! Jobs whose cost must grow no faster than they do.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use prost::Message;
use prost_types::{
    DescriptorProto, FileDescriptorProto, FileDescriptorSet, MethodDescriptorProto,
    ServiceDescriptorProto,
};
use retune::{ClientLayer, Methods};
use tonic::body::Body;
use tower::{Layer, Service};

use crate::paths::measured;

/// Reads descriptors of this many methods, each with an empty reply of its own.
pub fn read_descriptors(count: usize) {
    let reply = |n| DescriptorProto { name: Some(format!("Reply{n}")), ..Default::default() };
    let method = |n| MethodDescriptorProto {
        name: Some(format!("Method{n}")),
        output_type: Some(format!(".Reply{n}")),
        ..Default::default()
    };
    let (name, method) = (Some("Service".to_owned()), (0..count).map(method).collect());
    let service = vec![ServiceDescriptorProto { name, method, options: None }];
    let file = FileDescriptorProto {
        message_type: (0..count).map(reply).collect(),
        service,
        ..Default::default()
    };
    let encoded = FileDescriptorSet { file: vec![file] }.encode_to_vec();
    measured(&mut || drop(Methods::from_descriptors(&encoded).unwrap()));
}

/// Publishes 20,000 times, while calls hold this many earlier generations.
pub fn update_while_holding(generations: usize) {
    let layer = ClientLayer::builder().build().unwrap();
    let (control, never) =
        (layer.control(), |_| pending::<Result<http::Response<Body>, Infallible>>());
    let update = || _ = control.set_timeout(Some(Duration::from_secs(60))).unwrap();
    let mut service = layer.layer(tower::service_fn(never));
    let _held: Vec<_> =
        (0..generations).map(|_| (update(), service.call(http::Request::default()))).collect();
    update();
    assert_eq!(control.retired().len(), generations);
    measured(&mut || (0..20_000).for_each(|_| update()));
}
