//! A call's four endings race.

use std::sync::Arc;

use retune_models::loom::completion::Completion;
use retune_models::loom::completion::Ending::{Cancelled, Deadline, Reply, Stopped};
use retune_models::loom::{explore, spawn};

#[test]
fn reply_cancellation_deadline_and_stop_complete_a_call_once() {
    explore([Reply, Cancelled, Deadline, Stopped].map(|ending| ending as u8), || {
        let completion = Arc::new(Completion::default());
        let offer = |completion: &Completion, ending| completion.settle(ending).then_some(ending);
        let rivals = [Cancelled, Deadline, Stopped]
            .map(|ending| spawn(0, &completion, move |completion| offer(completion, ending)));
        let mut winners = Vec::from_iter(offer(&completion, Reply));
        // Won or lost, an offer is followed at once by the right answer.
        let seen = completion.ending().unwrap();
        winners.extend(rivals.into_iter().filter_map(|rival| rival.join().unwrap()));
        assert_eq!(winners, [seen]);
        seen as u8
    });
}
