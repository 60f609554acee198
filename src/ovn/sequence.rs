//! The counters by which OVN tells how far a change has got.

use ovsdb::{Change, Uuid};

pub(super) const GLOBAL: &str = "NB_Global";

/// A client raises `requested` together with its change, and the other two follow as the change is applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sequence {
    /// `nb_cfg`
    pub requested: i64,
    /// `sb_cfg`: what ovn-northd has written to the southbound database.
    pub southbound: i64,
    /// `hv_cfg`: what every chassis has installed. It stands still while any chassis is dead.
    pub chassis: i64,
}

impl Sequence {
    pub(super) const COLUMNS: [&'static str; 3] = ["nb_cfg", "sb_cfg", "hv_cfg"];

    pub(super) fn apply(global: &mut Option<(Uuid, Self)>, uuid: Uuid, change: Change) {
        let (Change::Insert(mut row) | Change::Modify(mut row)) = change else {
            global.take_if(|(known, _)| *known == uuid);
            return;
        };
        let mut this = global.filter(|(known, _)| *known == uuid).map(|(_, this)| this).unwrap_or_default();
        let fields = [&mut this.requested, &mut this.southbound, &mut this.chassis];
        for (column, field) in Self::COLUMNS.into_iter().zip(fields) {
            *field = row.remove(column).and_then(ovsdb::Datum::integer).unwrap_or(*field);
        }
        *global = Some((uuid, this));
    }
}
