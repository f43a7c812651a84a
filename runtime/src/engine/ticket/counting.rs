//! How a call's record reaches the statistics.

use std::sync::Arc;

use http::Request;
use tonic::{Code, GrpcMethod};

use super::Ticket;
use crate::engine::latency::micros;
use crate::engine::method_names::{MethodId, MethodNames, OTHER};
use crate::engine::record::{AttemptRecord, CallRecord, EndpointName};
use crate::engine::statistics::{Counters, GroupBy};
use crate::engine::{Engine, Shared};

impl Engine {
    /// Counts a call that was refused before it had a ticket.
    #[cold]
    pub(crate) fn record_refusal(&self, path: &str, code: Code) {
        let readers = &self.shared.readers;
        if readers.keeps_statistics() {
            let method = self.shared.find_method(path, || false).unwrap_or(OTHER);
            let counters = readers.rows().of_method(method, readers.method_names());
            counters.begin();
            counters.end(code, None);
        }
        if let Some(read) = readers.callback.get() {
            let mut record = CallRecord::default();
            record.end(code);
            read(&record);
        }
    }
}

impl Shared {
    /// Anyone can make up a path, so a new one gets a number only if the application vouches for it.
    #[inline]
    fn find_method(&self, path: &str, is_from_stub: impl FnOnce() -> bool) -> Option<MethodId> {
        let names = self.readers.method_names();
        let is_real = || self.methods.get(path).is_some() || is_from_stub();
        names.find(path).or_else(|| is_real().then(|| names.add(path)))
    }
}

impl Ticket {
    /// Gives the record its method's number, or else the path to number once a handler has answered.
    #[inline]
    pub(super) fn identify_method<B>(&self, record: &mut CallRecord, request: &Request<B>) {
        let (shared, path) = (self.shared(), request.uri().path());
        let is_from_stub = || request.extensions().get::<GrpcMethod<'static>>().is_some();
        match shared.find_method(path, is_from_stub) {
            Some(method) => record.method = method,
            None if shared.readers.method_names().is_full() => {}
            None if path.len() > MethodNames::MAX_PATH_BYTES => {}
            None => record.rare.get_or_insert_default().new_path = Some(path.to_owned()),
        }
    }

    /// Numbers the method of a call that has ended, if its ending shows that the method exists.
    #[cold]
    pub(super) fn learn_method(&self, record: &mut CallRecord, path: &str) {
        let answer = record.attempts_code.or(record.code.filter(|_| record.has_headers));
        if answer.is_none_or(|code| SAYS_NOTHING_OF_THE_METHOD.contains(&code)) {
            return;
        }
        let method = self.shared().readers.method_names().add(path);
        if record.is_counted {
            self.method_counters(record.method).withdraw();
            self.method_counters(method).begin();
        }
        record.method = method;
    }

    #[inline]
    pub(super) fn count_start(&self, record: &mut CallRecord) {
        record.is_counted = true;
        self.method_counters(record.method).begin();
        self.generation_counters().begin();
    }

    #[inline]
    pub(super) fn count_end(&self, record: &CallRecord, elapsed: u32) {
        let (code, latency) = (record.code(), (!record.is_refused).then_some(elapsed));
        self.method_counters(record.method).end(code, latency);
        self.generation_counters().end(code, latency);
        for attempt in record.attempts() {
            self.count_attempt_end(attempt, record.attempts_code.unwrap_or(code), elapsed);
        }
    }

    /// Notes where a client's attempt `number`, from 1, has been sent.
    #[inline]
    pub(crate) fn note_attempt(&self, number: u32, endpoint: Option<Arc<EndpointName>>) {
        let record = &mut *self.record.borrow_mut();
        let is_counted = record.is_counted && record.code.is_none();
        let attempt = record.attempt_mut(number);
        let is_same =
            |new: &Arc<_>| attempt.endpoint.as_ref().is_some_and(|it| Arc::ptr_eq(it, new));
        let Some(endpoint) = endpoint.filter(|new| !is_same(new)) else { return };
        if is_counted {
            self.endpoint_counters(&endpoint).begin();
            // No server took the request there, so the transport has moved it.
            attempt.endpoint.iter().for_each(|former| self.endpoint_counters(former).withdraw());
        }
        attempt.endpoint = Some(endpoint);
    }

    /// Notes the end of an attempt that is not the call's last word.
    pub(crate) fn note_attempt_ended(&self, number: u32, code: Code) {
        let record = &mut *self.record.borrow_mut();
        if record.is_counted && record.code.is_none() {
            let elapsed = micros(record.elapsed());
            let attempt = record.attempt_mut(number);
            self.count_attempt_end(attempt, code, elapsed);
            attempt.has_ended = true;
        }
    }

    #[inline]
    fn count_attempt_end(&self, attempt: &AttemptRecord, code: Code, elapsed: u32) {
        if let Some(endpoint) = attempt.endpoint.as_ref().filter(|_| !attempt.has_ended) {
            self.endpoint_counters(endpoint).end(code, Some(elapsed.saturating_sub(attempt.began)));
        }
    }

    #[inline]
    fn method_counters(&self, method: MethodId) -> &Counters {
        let readers = &self.shared().readers;
        readers.rows().of_method(method, readers.method_names())
    }

    #[inline]
    fn generation_counters(&self) -> &Counters {
        let rows = self.shared().readers.rows();
        match self.generation.get() {
            Some(it) => {
                rows.in_slot(&it.counters, GroupBy::Generation, || self.generation_number())
            }
            None => rows.in_slot(&rows.of_empty_policy, GroupBy::Generation, || "empty"),
        }
    }

    #[inline]
    fn endpoint_counters<'a>(&self, endpoint: &'a EndpointName) -> &'a Counters {
        let rows = self.shared().readers.rows();
        rows.in_slot(&endpoint.counters, GroupBy::Endpoint, || endpoint.address())
    }
}

/// The codes with which a call to a made-up path can end.
const SAYS_NOTHING_OF_THE_METHOD: [Code; 3] =
    [Code::Unimplemented, Code::Cancelled, Code::DeadlineExceeded];
