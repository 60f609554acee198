//! What an agent that does more than translate tells the controller, as a line of its log.
//!
//! A custom VPC has no path to the API server, but the kubelet serves any pod's log.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::protocol::probe::Verdict;

const PREFIX: &str = "report ";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// The latest election that it knows of. A replica that has died goes on saying that it holds, in an earlier term.
    pub term: u64,
    /// The egress addresses that it holds.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<IpAddr>,
    /// Why it is not ready, or does not hold every address that it should.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    /// Whether it records flows.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub flow_logs: bool,
    /// Absent until there is one, and on a standby that has not just given way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probe: Option<Verdict>,
    /// The [digest](crate::settings::Filter::digest) of the filter that is in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<u32>,
    /// Those whose queries it passes on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resolvers: Vec<IpAddr>,
    /// The other replicas that do not get the addresses which it learns.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreached: Vec<IpAddr>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub bgp: Vec<BgpSession>,
    /// Why no router learns what it has to announce.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unannounced: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BgpSession {
    pub peer: IpAddr,
    /// Why it is not established.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

impl Report {
    /// `number` counts the lines of one run of the agent, so that a reader can skip those that it has seen.
    pub fn line(&self, number: u64) -> String {
        format!("{PREFIX}{number} {}", serde_json::json!(self))
    }

    /// `None` for any other line of the log.
    pub fn parse(line: &str) -> Option<(u64, Self)> {
        let (number, json) = line.strip_prefix(PREFIX)?.split_once(' ')?;
        number.parse().ok().zip(serde_json::from_str(json).ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_one_line_whatever_its_fault_says() {
        let report = Report { term: 7, fault: Some("a\nreport 2 {}".into()), ..Report::default() };
        let parsed: Vec<_> = report.line(1).lines().map(Report::parse).collect();
        assert_eq!(parsed, [Some((1, report))]);
        assert_eq!(Report::parse("INFO report 1 {}"), None);
    }
}
