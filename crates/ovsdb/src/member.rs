//! Whether a server is the one to talk to, judged by its row in `_Server.Database`.

use serde_json::{Value, json};

use super::{Change, Uuid, error::Fault};

#[derive(Debug, Default)]
pub(crate) struct Member {
    model: Option<String>,
    connected: bool,
    leader: bool,
    cluster: Option<Uuid>,
    index: i64,
}

/// The furthest point seen in a cluster's log.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    cluster: Option<Uuid>,
    index: i64,
}

impl Member {
    pub fn monitor(database: &str) -> Value {
        json!({"Database": [{
            "columns": ["model", "connected", "leader", "cid", "index"],
            "where": [["name", "==", database]],
        }]})
    }

    pub fn apply(&mut self, change: Change) {
        let (Change::Insert(row) | Change::Modify(row)) = change else {
            *self = Self::default();
            return;
        };
        for (column, value) in row {
            match &*column {
                "model" => self.model = value.string(),
                "connected" => self.connected = value.is_true(),
                "leader" => self.leader = value.is_true(),
                "cid" => self.cluster = value.uuids().next(),
                "index" => self.index = value.integer().unwrap_or_default(),
                _ => {}
            }
        }
    }

    pub fn is_clustered(&self) -> bool {
        self.model.as_deref() == Some("clustered")
    }

    /// Accepts this server and moves `progress` up to it, or says why not. Locks are local to a server, so they
    /// exclude each other only if every client is on the leader.
    pub fn admit(&self, database: &str, progress: &mut Progress) -> Result<(), Fault> {
        let unusable = |reason: &str| Err(Fault::Unusable(reason.to_owned()));
        match self.model.as_deref() {
            None => unusable(&format!("this server has no database {database}; check the port")),
            Some("relay") => {
                unusable("this server is a relay, which cannot share locks; list the database's own servers")
            }
            Some("clustered") if !self.connected => unusable("this member is cut off from its cluster"),
            Some("clustered") if !self.leader => unusable("this member is not the cluster's leader"),
            Some("clustered") if self.cluster == progress.cluster && self.index < progress.index => {
                Err(Fault::Stale { index: self.index, seen: progress.index })
            }
            Some(_) => {
                *progress = Progress { cluster: self.cluster, index: self.index };
                Ok(())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leader(cluster: Uuid, index: i64) -> Member {
        Member { model: Some("clustered".to_owned()), connected: true, leader: true, cluster: Some(cluster), index }
    }

    #[test]
    fn only_a_connected_leader_that_is_not_behind_is_used() {
        let mut progress = Progress::default();
        leader(Uuid::MIN, 9).admit("db", &mut progress).unwrap();
        for (member, reason) in [
            (Member::default(), "has no database db"),
            (Member { model: Some("relay".to_owned()), ..leader(Uuid::MIN, 9) }, "is a relay"),
            (Member { connected: false, ..leader(Uuid::MIN, 9) }, "cut off"),
            (Member { leader: false, ..leader(Uuid::MIN, 9) }, "not the cluster's leader"),
            (leader(Uuid::MIN, 8), "index 8, and 9 was already seen"),
        ] {
            let fault = member.admit("db", &mut progress).unwrap_err().to_string();
            assert!(fault.contains(reason), "{fault}");
        }
        leader(Uuid::MAX, 1).admit("db", &mut progress).expect("a new cluster has a log of its own");
    }
}
