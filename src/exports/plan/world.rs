//! What an export is planned from.

use crate::{
    api::{Cluster, Table, views::ExportConfig},
    runtime::step::Mode,
};

#[derive(Clone, Copy)]
pub enum Hub<'a> {
    /// Not heard from since this process started.
    Connecting,
    Down(&'a str),
    Up(&'a Table<ExportConfig>),
}

pub struct World<'a> {
    pub cluster: &'a Cluster,
    pub hub: Hub<'a>,
    pub mode: Mode,
    /// Why the last write on this export's behalf was refused, if it was.
    pub refusal: Option<&'a str>,
    /// Unix seconds.
    pub now: i64,
}
