//! How a struct follows a row of the database, and is written back to it.

use std::collections::{BTreeMap, BTreeSet};

use super::labels::{GATEWAY, Labels};
use crate::api::Key;
use ovsdb::{Atom, Datum, Row, Uuid};

/// A row of a table that holds rows of ours.
pub(super) trait Record: Default {
    const TABLE: &'static str;
    /// The columns to watch.
    const COLUMNS: &'static [&'static str];
    /// The label that names the owner.
    const OWNER: &'static str = GATEWAY;

    /// Takes in the difference in one column. A new row is a difference from the default.
    fn patch(&mut self, column: &str, difference: Datum);

    fn labels(&self) -> &Labels;

    fn owner(&self) -> Option<Key> {
        self.labels().owner_of(Self::OWNER)
    }

    /// Whether the row is needed whole even though it is foreign.
    fn is_adoptable(&self) -> bool {
        false
    }

    /// The columns that we set outright. Members are not among them: those change by mutation.
    fn columns(&self) -> Row;

    /// What the table's unique index holds for this row.
    fn key(&self) -> Option<String> {
        None
    }

    /// Forgets what is of no use in a foreign row, and says whether there was any.
    fn shed(&mut self) -> bool {
        false
    }
}

/// The items of a [`Record`] that follow from which field holds which column.
///
/// `set` columns are watched and set outright, `watched` ones are never set outright, and `unwatched` ones are left out
/// of [`Record::COLUMNS`].
macro_rules! columns {
    (
        set { $($set:literal: $set_field:ident),+ $(,)? }
        $(watched { $($watched:literal: $watched_field:ident),+ })?
        $(unwatched { $($unwatched:literal: $unwatched_field:ident),+ })?
    ) => {
        const COLUMNS: &'static [&'static str] = &[$($set,)+ $($($watched,)+)?];

        fn patch(&mut self, column: &str, difference: ovsdb::Datum) {
            use $crate::ovn::record::Column;
            match column {
                $($set => self.$set_field.patch(difference),)+
                $($($watched => self.$watched_field.patch(difference),)+)?
                $($($unwatched => self.$unwatched_field.patch(difference),)+)?
                _ => {}
            }
        }

        fn labels(&self) -> &$crate::ovn::labels::Labels {
            &self.labels
        }

        fn columns(&self) -> ovsdb::Row {
            use $crate::ovn::record::Column;
            ovsdb::Row::from([
                $(($set.into(), self.$set_field.datum()),)+
                $($(($unwatched.into(), self.$unwatched_field.datum()),)+)?
            ])
        }
    };
}
pub(super) use columns;

/// A field that holds a column.
pub(super) trait Column {
    /// Takes in a difference, in the form that [`ovsdb::Change::Modify`] describes.
    fn patch(&mut self, difference: Datum);
    fn datum(&self) -> Datum;
}

pub(super) fn toggle<T: Ord>(set: &mut BTreeSet<T>, difference: impl Iterator<Item = T>) {
    // A tree that is built at once has full nodes, and so half the size.
    if set.is_empty() {
        *set = difference.collect();
        return;
    }
    for member in difference {
        if !set.remove(&member) {
            set.insert(member);
        }
    }
}

impl Column for String {
    fn patch(&mut self, difference: Datum) {
        *self = difference.string().unwrap_or_default();
    }

    fn datum(&self) -> Datum {
        Datum::one(self)
    }
}

impl Column for Option<String> {
    fn patch(&mut self, difference: Datum) {
        *self = difference.string();
    }

    fn datum(&self) -> Datum {
        Datum::set(self)
    }
}

impl Column for u16 {
    fn patch(&mut self, difference: Datum) {
        *self = difference.integer().and_then(|number| number.try_into().ok()).unwrap_or_default();
    }

    fn datum(&self) -> Datum {
        Datum::one(i64::from(*self))
    }
}

impl Column for i64 {
    fn patch(&mut self, difference: Datum) {
        *self = difference.integer().unwrap_or_default();
    }

    fn datum(&self) -> Datum {
        Datum::one(*self)
    }
}

impl Column for BTreeMap<String, i64> {
    fn patch(&mut self, difference: Datum) {
        let Datum::Map(pairs) = difference else { return };
        for pair in pairs {
            if let (Atom::String(key), Atom::Number(number)) = pair
                && let Some(value) = number.as_i64()
                && self.remove(&key) != Some(value)
            {
                self.insert(key, value);
            }
        }
    }

    fn datum(&self) -> Datum {
        Datum::map(self.iter().map(|(key, value)| (key, *value)))
    }
}

impl Column for Option<i64> {
    fn patch(&mut self, difference: Datum) {
        *self = difference.integer();
    }

    fn datum(&self) -> Datum {
        Datum::set(*self)
    }
}

impl Column for BTreeSet<String> {
    fn patch(&mut self, difference: Datum) {
        toggle(self, difference.strings());
    }

    fn datum(&self) -> Datum {
        Datum::set(self)
    }
}

impl Column for BTreeSet<Uuid> {
    fn patch(&mut self, difference: Datum) {
        toggle(self, difference.uuids());
    }

    fn datum(&self) -> Datum {
        Datum::set(self.iter().copied())
    }
}

impl Column for BTreeMap<String, String> {
    fn patch(&mut self, difference: Datum) {
        for (key, value) in difference.string_pairs() {
            if self.remove(&key).as_ref() != Some(&value) {
                self.insert(key, value);
            }
        }
    }

    fn datum(&self) -> Datum {
        Datum::map(self)
    }
}

impl Column for Labels {
    fn patch(&mut self, difference: Datum) {
        let mut map = self.to_map();
        map.patch(difference);
        *self = map.into_iter().collect();
    }

    fn datum(&self) -> Datum {
        Datum::map(self.iter())
    }
}
