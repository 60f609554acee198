//! The operations of a transaction, and the reading of their results (RFC 7047, section 5.2).

use serde::Serialize;
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use super::{Datum, Error, Row, Uuid, message::explain};

/// A test of one column.
#[derive(Clone, Debug, Serialize)]
pub struct Condition(&'static str, &'static str, Datum);

impl Condition {
    pub fn row(uuid: Uuid) -> Self {
        Self::equals("_uuid", Datum::one(uuid))
    }

    pub fn equals(column: &'static str, value: Datum) -> Self {
        Self(column, "==", value)
    }

    pub fn includes(column: &'static str, members: Datum) -> Self {
        Self(column, "includes", members)
    }

    pub fn excludes(column: &'static str, members: Datum) -> Self {
        Self(column, "excludes", members)
    }
}

/// A change to a number, or to the members of a set or a map.
#[derive(Clone, Debug, Serialize)]
pub struct Mutation(&'static str, &'static str, Datum);

impl Mutation {
    pub fn insert(column: &'static str, members: Datum) -> Self {
        Self(column, "insert", members)
    }

    pub fn delete(column: &'static str, members: Datum) -> Self {
        Self(column, "delete", members)
    }

    pub fn increment(column: &'static str) -> Self {
        Self(column, "+=", Datum::one(1))
    }
}

/// One step of a transaction. It is kept as text, which takes a fraction of the memory of its parts.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Operation {
    /// Encoding cannot fail. If it did, the server would refuse the `null` in its place.
    json: Option<Box<RawValue>>,
    #[serde(skip)]
    role: Role,
}

/// What is needed to explain a failure.
#[derive(Clone, Copy, Debug)]
enum Role {
    Write { table: &'static str },
    Guard { table: &'static str },
    Other,
}

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "lowercase", rename_all_fields = "kebab-case")]
enum Step {
    Insert {
        table: &'static str,
        uuid_name: String,
        row: Row,
    },
    Update {
        table: &'static str,
        r#where: [Condition; 1],
        row: Row,
    },
    Mutate {
        table: &'static str,
        r#where: [Condition; 1],
        mutations: Vec<Mutation>,
    },
    Delete {
        table: &'static str,
        r#where: [Condition; 1],
    },
    Wait {
        table: &'static str,
        r#where: Vec<Condition>,
        columns: Vec<String>,
        until: &'static str,
        rows: Vec<Row>,
        timeout: u8,
    },
    Assert {
        lock: &'static str,
    },
    Comment {
        comment: String,
    },
}

impl Operation {
    fn new(step: &Step) -> Self {
        let role = match *step {
            Step::Insert { table, .. }
            | Step::Update { table, .. }
            | Step::Mutate { table, .. }
            | Step::Delete { table, .. } => Role::Write { table },
            Step::Wait { table, .. } => Role::Guard { table },
            Step::Assert { .. } | Step::Comment { .. } => Role::Other,
        };
        Self { json: to_raw_value(step).ok(), role }
    }

    /// Inserts a row, which the rest of the transaction can refer to as `Atom::Named(name)`.
    pub fn insert(table: &'static str, name: String, row: Row) -> Self {
        Self::new(&Step::Insert { table, uuid_name: name, row })
    }

    pub fn update(table: &'static str, uuid: Uuid, row: Row) -> Self {
        Self::new(&Step::Update { table, r#where: [Condition::row(uuid)], row })
    }

    pub fn mutate(table: &'static str, uuid: Uuid, mutations: Vec<Mutation>) -> Self {
        Self::new(&Step::Mutate { table, r#where: [Condition::row(uuid)], mutations })
    }

    pub fn delete(table: &'static str, uuid: Uuid) -> Self {
        Self::new(&Step::Delete { table, r#where: [Condition::row(uuid)] })
    }

    /// Fails the transaction with [`Error::Conflict`] unless exactly `rows` meet the conditions.
    /// Each row gives the same columns, perhaps none, and only those are compared.
    pub fn expect(
        table: &'static str,
        conditions: Vec<Condition>,
        rows: impl IntoIterator<Item = (Uuid, Row)>,
    ) -> Self {
        let identified = |(uuid, mut row): (Uuid, Row)| {
            row.insert("_uuid".into(), Datum::one(uuid));
            row
        };
        let rows: Vec<_> = rows.into_iter().map(identified).collect();
        let columns =
            rows.first().map_or_else(|| vec!["_uuid".to_owned()], |row| row.keys().map(ToString::to_string).collect());
        Self::new(&Step::Wait { table, r#where: conditions, columns, until: "==", rows, timeout: 0 })
    }

    /// Fails the transaction with [`Error::NotLockOwner`] unless this connection holds the lock.
    pub fn assert_lock(lock: &'static str) -> Self {
        Self::new(&Step::Assert { lock })
    }

    /// A note for the database's log.
    pub fn comment(comment: impl Into<String>) -> Self {
        Self::new(&Step::Comment { comment: comment.into() })
    }
}

/// Ties the first error among `results` to its operation. An extra result is an error of the commit itself.
pub(crate) fn outcome(operations: &[Operation], results: &[Value]) -> Result<(), Error> {
    let Some((index, failure)) = results.iter().enumerate().find(|(_, result)| !result["error"].is_null()) else {
        let complete = results.iter().filter(|result| result.is_object()).count() >= operations.len();
        return if complete { Ok(()) } else { Err(Error::Interrupted) };
    };
    let what = match operations.get(index).map_or(Role::Other, |operation| operation.role) {
        Role::Guard { table } if failure["error"] == "timed out" => return Err(Error::Conflict { table }),
        Role::Other if failure["error"] == "not owner" => return Err(Error::NotLockOwner),
        Role::Write { .. } if failure["error"] == "not allowed" => return Err(Error::ReadOnly(explain(failure))),
        // Unique indexes are checked at the commit, after the last operation.
        Role::Other if failure["error"] == "constraint violation" => return Err(Error::Constraint(explain(failure))),
        Role::Write { table } => format!("a write to {table}"),
        Role::Guard { table } => format!("a guard on {table}"),
        Role::Other => "the transaction".to_owned(),
    };
    Err(Error::Refused { what, reason: explain(failure) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failure_is_tied_to_its_operation() {
        let operations =
            [Operation::assert_lock("l"), Operation::expect("A", vec![], []), Operation::delete("B", Uuid::MIN)];
        let read = |results: Value| outcome(&operations, results.as_array().unwrap());
        assert_eq!(read(json!([{}, {}, {"count": 1}])), Ok(()));
        assert_eq!(read(json!([{"error": "not owner"}, null, null])), Err(Error::NotLockOwner));
        assert_eq!(read(json!([{}, {"error": "timed out"}, null])), Err(Error::Conflict { table: "A" }));
        assert_eq!(read(json!([{}, 7, null])), Err(Error::Interrupted));
        assert_eq!(
            read(json!([{}, {}, {"error": "syntax error"}])).unwrap_err().to_string(),
            "the database refused a write to B: syntax error"
        );
        assert_eq!(read(json!([{}, {}, {"error": "not allowed"}])), Err(Error::ReadOnly("not allowed".into())));
        assert_eq!(
            read(json!([{}, {}, {}, {"error": "constraint violation", "details": "twice"}])).unwrap_err().to_string(),
            "the database refused the transaction: constraint violation (twice)"
        );
    }
}
