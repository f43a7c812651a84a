//! No setting's value leaves the process.

use futures_util::{StreamExt, stream};
use retune::Channel;
use retune::admin::Admin;
use retune::admin::proto::admin_client::AdminClient;
use retune::config::{Registry, StreamSource};
use retune::stock::Tag;
use retune_tests::Logs;
use serde::Deserialize;

use crate::process::{Process, apply, set, undo};

#[derive(Deserialize)]
struct Login {
    password: String,
    pin: Option<u16>,
}

#[tokio::test]
async fn no_secret_is_in_any_reply_error_or_log() {
    let logs = Logs::capture();
    // This factory is careless with what it is given.
    let registry = Registry::with_stock().interceptor("login", |login: Login| match login.pin {
        Some(0) => Err(format!("{:?} is refused", login.password).into()),
        _ => Ok(Tag::new()),
    });
    let process = Process::with(&registry).await;
    let document = |settings: &str| {
        let part = format!("{{ interceptors = ['login'], settings.login = {{ {settings} }} }}");
        format!("version = 1\nservers.'*' = {part}\nchannels.'*' = {part}")
    };
    let documents = ["password = 'secret-1'", "password = 'secret-2', pin = 0"].map(document);
    let source = StreamSource::new(stream::iter(documents).chain(stream::pending()));
    let source = source.attach_group(&process.group).await.unwrap();
    source.subscribe().wait_for(|status| status.stale).await.unwrap();

    let mut shown = String::new();
    for (request, is_valid) in [
        (set("channel", &["settings.login.password=secret-\"3"]), true),
        (set("channel", &["settings.login.pin=0"]), false),
        (set("channel", &["settings.login.pin=73737373"]), false),
        (set("channel", &["settings.login.pin=secret-4"]), false),
        (set("channel", &["settings.login={password=secret-5"]), false),
        (set("channel", &["secret-6"]), false),
        (set("channel", &["methods./echo.Echo/Get.settings.tag.metadata.k=secret-7"]), true),
        (set("channel", &["settings.fault={share=1, status='secret-8'}"]), false),
        (apply(&document("password = 'secret-9', pin = 0")), false),
        (apply(&document("password = 'secret-10")), false),
        (apply(&document("password = 'secret-11'")), true),
        (undo(), true),
    ] {
        let checked = process.client.clone().check(request.clone()).await;
        let published = process.publish(request).await;
        assert_eq!(published.is_ok(), is_valid, "{published:?}");
        shown += &format!("{checked:?} {published:?} {}", process.get("", false).await);
    }
    shown += &format!("{:?} {:?}", process.status().await, process.history().await);
    shown += &(process.get("channel", true).await + &logs.lines_with("").join("\n"));
    assert!(!shown.contains("secret-") && !shown.contains("73737373"), "{shown}");
    assert!(shown.contains("<hidden>\\\" is refused"), "{shown}");

    let peer = format!("pid {}", std::process::id());
    assert!(logs.lines_with("took a write").iter().filter(|it| it.contains(&peer)).count() >= 4);
    assert_eq!(logs.lines_with("refused a write").len(), 8);
}

#[tokio::test]
async fn a_short_secret_is_hidden_where_it_is_a_word() {
    let registry = Registry::new().interceptor("login", |Login { password, pin }| {
        Err::<Tag, _>(format!("{password} and {pin:?} are refused").into())
    });
    let process = Process::with(&registry).await;
    let login = ["interceptors=[login]", "settings.login={password='re',pin=737}"];
    let refusal = process.refusal(set("channel", &login)).await;
    assert!(refusal.ends_with("<hidden> and Some(<hidden>) are refused"), "{refusal}");
}

#[tokio::test]
async fn a_reader_cannot_tell_a_right_guess_from_a_wrong_one() {
    let process = Process::new().await;
    process.set(&["interceptors=[tag]", "settings.tag.metadata.key=right"]).await;
    let read_only = Admin::new(&process.group).bind("127.0.0.1:0").await.unwrap();
    let reader = AdminClient::new(Channel::builder(read_only.local_addr()).build().unwrap());
    let check = async |client: &AdminClient<Channel>, request| {
        let answer = client.clone().check(request).await;
        answer.map(|it| it.into_inner().members.remove(0).differences).map_err(|it| it.code())
    };
    let running = process.get("channel", false).await;
    let guesses = |guess: &str| {
        let settings = format!("{{ metadata.key = '{guess}' }}");
        [
            apply(&running.replace("\"<hidden>\"", &settings)),
            set("channel", &[&format!("settings.tag.metadata.key={guess}")]),
            set("channel", &[&format!("settings={{ tag = {settings} }}")]),
        ]
    };
    for (right, wrong) in guesses("right").into_iter().zip(guesses("wrong")) {
        assert_eq!(check(&process.client, right.clone()).await, Ok(Vec::new()));
        assert_eq!(check(&reader, right).await, check(&reader, wrong).await);
    }
    assert_eq!(check(&reader, apply(&running)).await, Ok(Vec::new()));
}
