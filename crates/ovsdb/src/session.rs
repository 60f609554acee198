//! One connection to one server: check it, bring the replica up to date, then serve commands.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer, de::IgnoredAny, ser::SerializeSeq};
use serde_json::{Value, from_str, json, value::RawValue};
use tokio::time::{Duration, Instant, sleep_until};

use super::{
    Config, Endpoint, Error, Limits, Operation, Replica, Schema, Uuid,
    connection::{Connection, Event},
    error::Fault,
    member::{Member, Progress},
    operation::outcome,
    replica::each_change,
    shared::{Answer, Commands, Request, Shared},
};

const MOST_IN_FLIGHT: usize = 64;

/// What one session leaves to the next.
#[derive(Default)]
pub(crate) struct Resumption {
    pub progress: Progress,
    schema: Option<Schema>,
    /// The last transaction in the replica. All zeros asks for the whole database.
    last_transaction: Uuid,
}

enum Awaited {
    /// The echo that goes ahead of a transaction in a cluster. A member that lost the lead still honours its own locks
    /// and forwards writes; it reports the loss before it answers the echo, which ends the session in time.
    Leadership(Vec<Operation>),
    Transaction(Vec<Operation>),
    Lock(&'static str),
}

struct Pending {
    awaited: Awaited,
    answer: Answer,
    deadline: Instant,
}

pub(crate) struct Session<'a, R> {
    connection: Connection,
    shared: &'a Shared<R>,
    resumption: &'a mut Resumption,
    member: Member,
    pending: BTreeMap<u64, Pending>,
    reply_timeout: Duration,
    /// Whether there is another endpoint to try.
    has_alternative: bool,
}

impl<'a, R: Replica> Session<'a, R> {
    pub async fn open(
        endpoint: &Endpoint,
        config: &Config,
        limits: Limits,
        shared: &'a Shared<R>,
        resumption: &'a mut Resumption,
    ) -> Result<Self, Fault> {
        let connection = Connection::open(endpoint, config, limits).await?;
        let (member, pending, reply_timeout) = (Member::default(), BTreeMap::new(), limits.reply);
        let has_alternative = config.endpoints.as_slice().len() > 1;
        let mut session = Self { connection, shared, resumption, member, pending, reply_timeout, has_alternative };
        let row = session.connection.call("monitor_cond", ("_Server", "server", Member::monitor(R::DATABASE))).await?;
        session.update_member(&row)?;
        session.load().await?;
        Ok(session)
    }

    /// Fetches what changed since the last session if the server remembers that point, and everything otherwise.
    async fn load(&mut self) -> Result<(), Fault> {
        let schema: Schema = from_str(self.connection.call("get_schema", [R::DATABASE]).await?.get())?;
        let (mut fresh, selection) = R::prepare(&schema).map_err(Fault::Unusable)?;
        let same_schema = self.resumption.schema.as_ref() == Some(&schema);
        let since = if same_schema { self.resumption.last_transaction } else { Uuid::MIN };
        let tables: BTreeMap<_, _> =
            selection.iter().map(|(table, columns)| (table, json!([{"columns": columns}]))).collect();
        let reply = self.connection.call("monitor_cond_since", (R::DATABASE, "replica", tables, since)).await?;
        let (found, transaction, updates): (bool, Uuid, &RawValue) = from_str(reply.get())?;
        if found {
            return self.update_replica(transaction, updates);
        }
        each_change(updates, |table, uuid, change| fresh.apply(table, uuid, change))?;
        *self.shared.replica.write() = fresh;
        (self.resumption.schema, self.resumption.last_transaction) = (Some(schema), transaction);
        Ok(())
    }

    /// Runs until the connection fails, or until the last client is gone.
    pub async fn serve(&mut self, commands: &mut Commands) -> Result<(), Fault> {
        loop {
            let deadline = self.pending.values().next().map(|pending| pending.deadline);
            tokio::select! {
                event = self.connection.next() => match event? {
                    Event::Notification { method, params } => self.notified(&method, &params)?,
                    Event::Reply { id, result } => self.answered(id, result)?,
                },
                command = commands.recv(), if self.pending.len() < MOST_IN_FLIGHT => match command {
                    Some((request, answer)) => self.begin(request, answer)?,
                    None => return Ok(()),
                },
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    return Err(Fault::Silent);
                }
            }
        }
    }

    fn begin(&mut self, request: Request, answer: Answer) -> Result<(), Fault> {
        let awaited = match request {
            Request::Transact(operations) if self.member.is_clustered() => Awaited::Leadership(operations),
            Request::Transact(operations) => Awaited::Transaction(operations),
            Request::Steal(lock) => Awaited::Lock(lock),
        };
        self.send(awaited, answer)
    }

    fn send(&mut self, awaited: Awaited, answer: Answer) -> Result<(), Fault> {
        let id = match &awaited {
            Awaited::Leadership(_) => self.connection.send("echo", json!([]))?,
            Awaited::Transaction(operations) => self.connection.send("transact", Transact(R::DATABASE, operations))?,
            Awaited::Lock(lock) => {
                // The server refuses a second claim, even after the first was stolen, until it is withdrawn.
                self.connection.send("unlock", [lock])?;
                self.connection.send("steal", [lock])?
            }
        };
        self.pending.insert(id, Pending { awaited, answer, deadline: Instant::now() + self.reply_timeout });
        Ok(())
    }

    fn answered(&mut self, id: u64, result: Result<Box<RawValue>, String>) -> Result<(), Fault> {
        let Some(Pending { awaited, answer, .. }) = self.pending.remove(&id) else { return Ok(()) };
        let outcome = match (awaited, result) {
            (_, Err(reason)) => Err(Error::Refused { what: "the request".to_owned(), reason }),
            (Awaited::Leadership(operations), Ok(_)) => return self.send(Awaited::Transaction(operations), answer),
            // The server sends a transaction's updates ahead of its reply, so the replica has them by now.
            (Awaited::Transaction(operations), Ok(results)) => {
                outcome(&operations, &from_str::<Vec<Value>>(results.get())?)
            }
            (Awaited::Lock(lock), Ok(_)) => {
                self.set_lock(lock, Some(lock));
                Ok(())
            }
        };
        let refusal =
            outcome.as_ref().err().filter(|error| matches!(error, Error::ReadOnly(_)) && self.has_alternative);
        let fault = refusal.map(|error| Fault::Unusable(error.to_string()));
        answer.send(outcome).ok();
        fault.map_or(Ok(()), Err)
    }

    fn notified(&mut self, method: &str, params: &RawValue) -> Result<(), Fault> {
        match method {
            "update2" => self.update_member(from_str::<(IgnoredAny, &RawValue)>(params.get())?.1),
            "update3" => {
                let (_, transaction, updates): (IgnoredAny, Uuid, &RawValue) = from_str(params.get())?;
                self.update_replica(transaction, updates)
            }
            "stolen" => {
                let [lock]: [String; 1] = from_str(params.get())?;
                self.set_lock(&lock, None);
                Ok(())
            }
            "monitor_canceled" => Err(Fault::Unusable("the database was removed or converted".to_owned())),
            _ => Ok(()),
        }
    }

    fn set_lock(&self, name: &str, held: Option<&'static str>) {
        let locks = &mut self.shared.status.lock().locks;
        locks.retain(|lock| *lock != name);
        locks.extend(held);
        self.shared.changed.notify_one();
    }

    fn update_member(&mut self, updates: &RawValue) -> Result<(), Fault> {
        each_change(updates, |_, _, change| self.member.apply(change))?;
        self.member.admit(R::DATABASE, &mut self.resumption.progress)
    }

    fn update_replica(&mut self, transaction: Uuid, updates: &RawValue) -> Result<(), Fault> {
        // If this update fails halfway, the next session must not build on it.
        self.resumption.last_transaction = Uuid::MIN;
        let mut replica = self.shared.replica.write();
        each_change(updates, |table, uuid, change| replica.apply(table, uuid, change))?;
        if replica.needs_reload() {
            return Err(Fault::Unusable("reading the database afresh".to_owned()));
        }
        self.resumption.last_transaction = transaction;
        self.shared.changed.notify_one();
        Ok(())
    }
}

/// The parameters of `transact`: the database's name, followed by the operations.
struct Transact<'a>(&'a str, &'a [Operation]);

impl Serialize for Transact<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut params = serializer.serialize_seq(None)?;
        params.serialize_element(self.0)?;
        self.1.iter().try_for_each(|operation| params.serialize_element(operation))?;
        params.end()
    }
}
