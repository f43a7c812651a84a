//! A server and its client as a group, with an admin service.

use retune::Channel;
use retune::admin::proto::admin_client::AdminClient;
use retune::admin::proto::change_request::Change;
use retune::admin::proto::*;
use retune::admin::{Admin, BoundAdmin};
use retune::config::{Group, Registry};
use retune_tests::Rig;
use tempfile::TempDir;
use tonic::{Response, Status};

pub struct Process {
    pub rig: Rig,
    pub group: Group,
    pub admin: BoundAdmin,
    pub client: AdminClient<Channel>,
    pub directory: TempDir,
}

pub fn group(rig: &Rig, registry: &Registry) -> Group {
    let group = Group::new().with("server", &rig.server.control(), registry);
    group.with("channel", &rig.channel.control(), registry)
}

pub fn request(change: Change) -> ChangeRequest {
    ChangeRequest { change: Some(change), ..Default::default() }
}

pub fn set(member: &str, assignments: &[&str]) -> ChangeRequest {
    let assignments = assignments.iter().map(|it| it.to_string()).collect();
    request(Change::Set(Set { member: member.to_owned(), assignments }))
}

pub fn set_for(length: &str, assignments: &[&str]) -> ChangeRequest {
    ChangeRequest { take_back_after: length.to_owned(), ..set("channel", assignments) }
}

pub fn apply(document: &str) -> ChangeRequest {
    request(Change::Apply(Apply { document: document.into(), member: String::new() }))
}

pub fn undo() -> ChangeRequest {
    request(Change::Undo(Undo { member: "channel".to_owned() }))
}

impl Process {
    pub async fn new() -> Self {
        Self::with(&Registry::with_stock()).await
    }

    pub async fn with(registry: &Registry) -> Self {
        let (rig, directory) = (Rig::new(), TempDir::new().unwrap());
        let address = format!("unix:{}", directory.path().join("admin.sock").display());
        let group = group(&rig, registry);
        let admin = Admin::new(&group).writable().bind(&address).await.unwrap();
        let client = AdminClient::new(Channel::builder(address).build().unwrap());
        Self { rig, group, admin, client, directory }
    }

    pub fn policy(&self) -> retune::Policy {
        self.rig.channel.control().current().policy
    }

    pub fn generations(&self) -> [u64; 2] {
        [self.rig.server.control().generation(), self.rig.channel.control().generation()]
    }

    pub async fn publish(&self, request: ChangeRequest) -> Result<ChangeResponse, Status> {
        self.client.clone().publish(request).await.map(Response::into_inner)
    }

    pub async fn set(&self, assignments: &[&str]) {
        self.publish(set("channel", assignments)).await.unwrap();
    }

    /// The message of a refusal that has changed nothing.
    pub async fn refusal(&self, request: ChangeRequest) -> String {
        let before = self.generations();
        let refusal = self.publish(request).await.unwrap_err();
        assert_eq!(self.generations(), before);
        refusal.message().to_owned()
    }

    pub async fn get(&self, member: &str, json: bool) -> String {
        let request = GetDocumentRequest { member: member.to_owned(), json };
        self.client.clone().get_document(request).await.unwrap().into_inner().document
    }

    pub async fn status(&self) -> GetStatusResponse {
        self.client.clone().get_status(GetStatusRequest {}).await.unwrap().into_inner()
    }

    pub async fn history(&self) -> Vec<HistoryEntry> {
        let request = GetHistoryRequest { member: "channel".to_owned() };
        self.client.clone().get_history(request).await.unwrap().into_inner().entries
    }

    /// Waits until the channel has only this many temporary changes.
    pub async fn temporary_changes(&self, count: usize) {
        let expired = async {
            while self.status().await.members[1].temporary_changes.len() > count {
                tokio::time::sleep(retune_tests::millis(10)).await;
            }
        };
        tokio::time::timeout(retune_tests::secs(60), expired).await.unwrap();
    }
}
