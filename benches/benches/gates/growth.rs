//! Jobs whose cost must grow no faster than they do.

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use prost::Message;
use prost_types::{
    DescriptorProto, FileDescriptorProto, FileDescriptorSet, MethodDescriptorProto,
    ServiceDescriptorProto,
};
use retune::{ClientLayer, Control, Methods};
use tonic::body::Body;
use tower::{Layer, Service};

use crate::tools::{Work, work};

/// Reads descriptors of this many methods, each with an empty reply of its own.
pub fn read_descriptors(count: usize) -> Work {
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
    work(move || drop(Methods::from_descriptors(&encoded).unwrap()))
}

/// Publishes `updates` times, while calls hold this many earlier generations.
pub fn update_while_holding(generations: usize, updates: u64) -> Work {
    let layer = ClientLayer::builder().build().unwrap();
    let (control, never) =
        (layer.control(), |_| pending::<Result<http::Response<Body>, Infallible>>());
    let update =
        |control: &Control| _ = control.set_timeout(Some(Duration::from_secs(60))).unwrap();
    let mut service = layer.layer(tower::service_fn(never));
    let held: Vec<_> = (0..generations)
        .map(|_| (update(&control), service.call(http::Request::default())))
        .collect();
    update(&control);
    assert_eq!(control.retired().len(), generations);
    work(move || {
        let _alive = (&layer, &service, &held);
        (0..updates).for_each(|_| update(&control));
    })
}
