//! Reading, replacing and refusing a request's messages.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::{StreamExt, stream};
use retune::{Chain, Channel, Interceptor, Server, from_fn};
use retune_tests::{
    EchoClient, EchoServer, Note, Rig, Service, Side, idle, methods, note, on_both_sides, open_chat,
};
use tonic::codec::CompressionEncoding::Gzip;
use tonic::{Code, Status};

on_both_sides!(
    a_refused_request_never_reaches_the_handler,
    a_request_that_was_read_goes_on_whole,
    a_replaced_request_is_what_inner_interceptors_and_the_handler_get,
    a_refused_message_ends_its_stream_with_that_status,
    a_refusal_with_any_code_never_looks_like_the_end_of_an_upload,
    a_compressed_message_is_decoded_within_the_limit,
    a_stream_has_no_one_request_to_read,
);

fn judge(note: &Note) -> Result<(), Status> {
    if note.text == "bad" { Err(Status::invalid_argument("a bad note")) } else { Ok(()) }
}

fn reader() -> impl Interceptor {
    from_fn("reader", |mut call, next| {
        Box::pin(async move {
            judge(&call.request().await?)?;
            next.run(call).await
        })
    })
}

fn checker() -> impl Interceptor {
    from_fn("checker", |mut call, next| {
        call.check_request_messages(|message| judge(&message.decode()?));
        Box::pin(next.run(call))
    })
}

fn large(text: &str, size: usize) -> Note {
    Note { payload: vec![7; size], ..note(text) }
}

async fn a_refused_request_never_reaches_the_handler(side: Side) {
    for rig in [Rig::new(), Rig::undeclared()] {
        for chain in [Chain::new().with(reader()), Chain::new().with(checker())] {
            rig.set_interceptors(side, chain).unwrap();
            for size in [0, 3 << 20] {
                let status = rig.client().put(large("bad", size)).await.unwrap_err();
                assert_eq!(
                    (status.code(), status.message()),
                    (Code::InvalidArgument, "a bad note")
                );
            }
        }
        rig.drained().await;
        assert!(rig.service.arrivals().is_empty());
    }
}

async fn a_request_that_was_read_goes_on_whole(side: Side) {
    let rig = Rig::with(|server| server, |channel| channel.retry(crate::always(2, 0)));
    rig.service
        .script(|arrival| if arrival.number == 1 { Err(Status::unavailable("")) } else { Ok(()) });
    rig.set_interceptors(side, Chain::new().with(checker()).with(reader()).with(reader())).unwrap();
    let sent = large("good", 3 << 20);
    assert!(rig.client().get(sent.clone()).await.unwrap().into_inner() == sent);
    assert_eq!(rig.service.arrivals().len(), 2);
}

async fn a_replaced_request_is_what_inner_interceptors_and_the_handler_get(side: Side) {
    let rig = Rig::new();
    let redact = from_fn("redact", |mut call, next| {
        Box::pin(async move {
            let request: Note = call.request().await?;
            call.set_request(&Note { text: "redacted".into(), ..request });
            next.run(call).await
        })
    });
    rig.set_interceptors(side, Chain::new().with(redact).with(checker())).unwrap();
    assert_eq!(rig.client().put(large("bad", 9)).await.unwrap().into_inner(), large("redacted", 9));
}

async fn a_refused_message_ends_its_stream_with_that_status(side: Side) {
    let rig = Rig::new();
    rig.set_interceptors(side, rig.journal.chain("A").with(checker()).with(rig.journal.step("B")))
        .unwrap();
    let (sender, mut replies) = open_chat(&rig.channel).await;
    sender.send(note("bad")).unwrap();
    // The handler echoes, so a message that it had been given would come before the status.
    assert_eq!(replies.message().await.unwrap_err().message(), "a bad note");
    rig.journal.expect("A B B:InvalidArgument A:InvalidArgument").await;
    rig.drained().await;
}

async fn a_refusal_with_any_code_never_looks_like_the_end_of_an_upload(side: Side) {
    for (code, seen) in [(Code::Cancelled, Code::Cancelled), (Code::Ok, Code::Internal)] {
        let rig = Rig::new();
        let refuse = from_fn("refuse", move |mut call, next| {
            call.check_request_messages(move |it| {
                judge(&it.decode()?).map_err(|_| Status::new(code, ""))
            });
            Box::pin(next.run(call))
        });
        rig.set_interceptors(side, Chain::new().with(refuse)).unwrap();
        let notes = stream::iter(["good", "bad"]).then(async |text| (idle().await, note(text)).1);
        assert_eq!(rig.client().upload(notes).await.unwrap_err().code(), seen);
    }
}

async fn a_compressed_message_is_decoded_within_the_limit(side: Side) {
    let (service, (target, listener)) = (Service::default(), retune::memory::pair());
    let echo =
        EchoServer::new(service.clone()).accept_compressed(Gzip).max_decoding_message_size(9 << 20);
    let server = Server::builder().methods(methods()).add_service(echo).serve(listener).unwrap();
    let channel = Channel::builder(target).methods(methods()).build().unwrap();
    let rig = Rig { service, server, channel, journal: Default::default() };
    let mut client = EchoClient::new(rig.channel.clone()).send_compressed(Gzip);

    for chain in [Chain::new().with(reader()), Chain::new().with(checker())] {
        rig.set_interceptors(side, chain.clone()).unwrap();
        client.put(note("good")).await.unwrap();
        assert_eq!(client.put(note("bad")).await.unwrap_err().code(), Code::InvalidArgument);
        let bomb = client.put(large("bad", 5 << 20)).await.unwrap_err();
        assert_eq!(bomb.code(), Code::ResourceExhausted, "{bomb}");

        let mut raised = Chain::new().with(from_fn("raise", |mut call, next| {
            call.set_max_message_size(6 << 20);
            Box::pin(next.run(call))
        }));
        raised.append(&chain);
        rig.set_interceptors(side, raised).unwrap();
        assert_eq!(
            client.put(large("bad", 5 << 20)).await.unwrap_err().code(),
            Code::InvalidArgument
        );
    }
    assert_eq!(rig.service.arrivals().len(), 2);
}

async fn a_stream_has_no_one_request_to_read(side: Side) {
    for rig in [Rig::new(), Rig::undeclared()] {
        rig.set_interceptors(side, Chain::new().with(reader())).unwrap();
        let status =
            rig.client().upload(stream::iter([note("good"), note("bad")])).await.unwrap_err();
        assert!(status.message().contains("one request"), "{status}");
        assert!(rig.service.arrivals().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_past_the_limit_is_refused_at_its_prefix() {
    for chain in [Chain::new().with(reader()), Chain::new().with(checker())] {
        let rig = Rig::with(|server| server.interceptors(chain), |channel| channel);
        let status = rig.client().put(large("good", 5 << 20)).await.unwrap_err();
        assert_eq!(status.code(), Code::ResourceExhausted);
        assert!(status.message().contains("4194304"), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_request_is_not_sent_even_if_an_inner_interceptor_replaces_it() {
    let refuse = retune::from_fn("refuse", |mut call, next| {
        call.check_request_messages(|_| Err(Status::invalid_argument("no")));
        Box::pin(next.run(call))
    });
    let replace = retune::from_fn("replace", |mut call, next| {
        call.set_request(&note("another"));
        Box::pin(next.run(call))
    });
    let rig = Rig::new();
    rig.get().await.unwrap();
    rig.set_interceptors(Side::Client, Chain::new().with(refuse).with(replace)).unwrap();
    assert_eq!(rig.client().tell(note("bad")).await.unwrap_err().code(), Code::InvalidArgument);
    retune_tests::idle().await;
    assert_eq!(rig.service.arrivals().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_message_that_passed_is_delivered_though_the_next_in_its_frame_is_refused() {
    let (rig, seen) = (Rig::new(), Arc::new(AtomicUsize::new(0)));
    let count = Arc::clone(&seen);
    let inner = from_fn("count", move |mut call, next| {
        let count = Arc::clone(&count);
        call.on_request_message(move |_| _ = count.fetch_add(1, Relaxed));
        Box::pin(next.run(call))
    });
    rig.set_interceptors(Side::Server, Chain::new().with(checker()).with(inner)).unwrap();
    // tonic encodes messages that are ready together into one frame.
    let notes = stream::iter(["good", "good", "bad", "good"].map(note));
    assert_eq!(rig.client().upload(notes).await.unwrap_err().code(), Code::InvalidArgument);
    assert_eq!(seen.load(Relaxed), 2);
}
