//! Declaring methods, and the errors for bad declarations.

use retune::{Error, Methods, Shape};
use retune_protos::orders;
use retune_tests::echo;
use retune_tests::{GET, TELL};

fn described() -> Methods {
    Methods::from_descriptors(echo::DESCRIPTORS).unwrap()
}

fn message(result: Result<Methods, Error>) -> String {
    result.unwrap_err().to_string()
}

#[test]
fn descriptors_give_each_methods_shape_and_idempotency() {
    let methods =
        Methods::from_descriptors(&[echo::DESCRIPTORS, orders::DESCRIPTORS].concat()).unwrap();
    let expected = [
        (GET, Shape::Unary, true),
        ("/echo.Echo/Put", Shape::Unary, false),
        ("/echo.Echo/Upload", Shape::ClientStreaming, true),
        ("/echo.Echo/Download", Shape::ServerStreaming, true),
        ("/echo.Echo/Chat", Shape::Duplex, true),
        ("/shop.Orders/Get", Shape::Unary, true),
    ];
    for (path, shape, idempotent) in expected {
        let method = methods.get(path).unwrap();
        assert_eq!((method.shape(), method.is_idempotent()), (Some(shape), idempotent), "{path}");
    }
    assert!(methods.get("/echo.Echo/Other").is_none());
}

#[test]
fn code_adds_to_descriptors() {
    let methods = described().idempotent("/echo.Echo/Put").unwrap().one_way(TELL).unwrap();
    assert!(methods.get("/echo.Echo/Put").unwrap().is_idempotent());
    assert_eq!(methods.get(TELL).unwrap().shape(), Some(Shape::OneWay));
}

#[test]
fn code_that_contradicts_the_descriptors_is_refused() {
    assert_eq!(
        message(described().idempotent("/echo.Echo/Gte")),
        r#"invalid method "/echo.Echo/Gte": the descriptors give echo.Echo only Chat, Download, Get, Put, Tell, Upload"#
    );
    assert!(message(described().idempotent("/Echo/Get")).ends_with("have no service Echo"));
    assert!(message(described().declare(GET, Shape::Duplex)).ends_with("it is Unary, not Duplex"));
    assert!(message(described().one_way(GET)).ends_with("empty reply, but it has .echo.Note"));
    assert!(message(described().one_way("/echo.Echo/Chat")).ends_with("it is Duplex, not OneWay"));
}

#[test]
fn a_malformed_path_is_refused() {
    for path in
        ["", "/", "a.B/C", "/a.B", "/a.B/", "//C", "/a.B/C/D", "/a..B/C", "/a.B/C ", "/a.B/*"]
    {
        let expected =
            format!("invalid method {path:?}: a path has the form /package.Service/Method");
        assert_eq!(message(Methods::new().idempotent(path)), expected);
    }
}

#[test]
fn bytes_that_are_no_descriptor_set_are_refused() {
    let cut_off = &echo::DESCRIPTORS[..echo::DESCRIPTORS.len() / 2];
    for bytes in [&b""[..], b"syntax = \"proto3\";", cut_off] {
        assert!(matches!(Methods::from_descriptors(bytes), Err(Error::InvalidDescriptors(_))));
    }
}
