//! The last minute's calls.

use retune::admin::proto::GetStatisticsRequest;
use retune_tests::{GET, Note, millis, secs};
use tonic::{Request, Status};

use crate::process::Process;

#[tokio::test]
async fn failures_show_on_both_sides_and_made_up_paths_add_no_rows() {
    let mut process = Process::new().await;
    process.rig.service.fail_with(Status::aborted("no"));
    process.rig.get().await.unwrap_err();
    let mut client = tonic::client::Grpc::new(process.rig.channel.clone());
    for number in 0..500 {
        let path = format!("/made.Up/Path{number}").parse().unwrap();
        let codec = tonic_prost::ProstCodec::<Note, Note>::default();
        client.ready().await.unwrap();
        client.unary(Request::new(Note::default()), path, codec).await.unwrap_err();
    }

    let sampled = async {
        loop {
            let reply = process.client.get_statistics(GetStatisticsRequest::default()).await;
            let rows = reply.unwrap().into_inner().rows;
            if rows.iter().map(|row| row.calls).sum::<u64>() == 2 * 501 {
                return rows;
            }
            tokio::time::sleep(millis(50)).await;
        }
    };
    let rows = tokio::time::timeout(secs(60), sampled).await.unwrap();
    assert_eq!(rows.len(), 4, "{rows:?}");
    let gets = rows.iter().filter(|row| row.name == GET);
    assert!(gets.map(|row| row.failures["ABORTED"]).eq([1, 1]));
}
