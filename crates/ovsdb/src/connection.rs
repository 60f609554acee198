//! One socket: requests out, messages in, and echoes both ways.

use std::collections::VecDeque;

use serde::Serialize;
use serde_json::{json, value::RawValue};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf},
    net::TcpStream,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Config, Endpoint, Limits,
    error::Fault,
    frame::Framer,
    message::{Message, Request},
};

/// How many messages may wait, in either direction, before the server counts as stuck.
const BACKLOG: usize = 1024;

trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

pub(crate) enum Event {
    Notification { method: String, params: Box<RawValue> },
    Reply { id: u64, result: Result<Box<RawValue>, String> },
}

pub(crate) struct Connection {
    reader: ReadHalf<Box<dyn Stream>>,
    framer: Framer,
    outbox: Outbox,
    /// What arrived while `call` waited for its reply.
    deferred: VecDeque<Event>,
    limits: Limits,
    last_id: u64,
    /// When silence next calls for action, and whether a probe is already out.
    deadline: Instant,
    probed: bool,
}

impl Connection {
    pub async fn open(endpoint: &Endpoint, config: &Config, limits: Limits) -> Result<Self, Fault> {
        let stream = timeout(limits.probe, dial(endpoint, config)).await.map_err(|_| Fault::Silent)??;
        let (reader, writer) = tokio::io::split(stream);
        Ok(Self {
            reader,
            framer: Framer::new(limits.message_bytes),
            outbox: Outbox { writer, queue: VecDeque::new(), written: 0 },
            deferred: VecDeque::new(),
            limits,
            last_id: 0,
            deadline: Instant::now() + limits.probe,
            probed: false,
        })
    }

    /// Queues a request and returns its id. It goes out while `next` or `call` runs.
    pub fn send(&mut self, method: &str, params: impl Serialize) -> Result<u64, Fault> {
        self.last_id += 1;
        self.outbox.push(&Request { id: self.last_id, method, params })?;
        Ok(self.last_id)
    }

    /// Sends a request and waits for its result.
    pub async fn call(&mut self, method: &str, params: impl Serialize) -> Result<Box<RawValue>, Fault> {
        let sent = self.send(method, params)?;
        let reply_timeout = self.limits.reply;
        let reply = async {
            while self.deferred.len() < BACKLOG {
                match self.receive().await? {
                    Event::Reply { id, result } if id == sent => {
                        return result.map_err(|error| Fault::Unusable(format!("{method} was refused: {error}")));
                    }
                    other => self.deferred.push_back(other),
                }
            }
            Err(Fault::Silent)
        };
        timeout(reply_timeout, reply).await.map_err(|_| Fault::Silent)?
    }

    /// The next event. Safe to cancel.
    pub async fn next(&mut self) -> Result<Event, Fault> {
        match self.deferred.pop_front() {
            Some(event) => Ok(event),
            None => self.receive().await,
        }
    }

    async fn receive(&mut self) -> Result<Event, Fault> {
        loop {
            let message = self.framer.message()?.map(Message::parse).transpose()?;
            self.framer.release();
            match message {
                Some(Message::Notification { method, params }) => return Ok(Event::Notification { method, params }),
                Some(Message::Reply { id, result }) => return Ok(Event::Reply { id, result }),
                Some(Message::Request { id, method, params }) if method == "echo" => {
                    let params: serde_json::Value = serde_json::from_str(params.get())?;
                    self.outbox.push(&json!({"id": id, "result": params, "error": null}))?;
                }
                Some(Message::Request { id, .. }) => {
                    self.outbox.push(&json!({"id": id, "result": null, "error": "unknown method"}))?;
                }
                None => self.transfer().await?,
            }
        }
    }

    /// Reads and writes at once, because the server stops reading from a client that does not.
    async fn transfer(&mut self) -> Result<(), Fault> {
        tokio::select! {
            biased;
            written = self.outbox.write(), if !self.outbox.queue.is_empty() => written?,
            read = self.reader.read_buf(self.framer.space()) => {
                if read? == 0 {
                    return Err(Fault::Closed);
                }
                (self.deadline, self.probed) = (Instant::now() + self.limits.probe, false);
            }
            () = sleep_until(self.deadline) => {
                if self.probed {
                    return Err(Fault::Silent);
                }
                self.send("echo", json!([]))?;
                (self.deadline, self.probed) = (Instant::now() + self.limits.probe, true);
            }
        }
        Ok(())
    }
}

struct Outbox {
    writer: WriteHalf<Box<dyn Stream>>,
    queue: VecDeque<Vec<u8>>,
    /// How much of the first message is out.
    written: usize,
}

impl Outbox {
    fn push(&mut self, message: &impl Serialize) -> Result<(), Fault> {
        if self.queue.len() >= BACKLOG {
            return Err(Fault::Silent);
        }
        self.queue.push_back(serde_json::to_vec(message)?);
        Ok(())
    }

    /// Writes the first message. Safe to cancel.
    async fn write(&mut self) -> Result<(), Fault> {
        while let Some(rest) = self.queue.front().map(|first| &first[self.written..]).filter(|rest| !rest.is_empty()) {
            match self.writer.write(rest).await? {
                0 => return Err(Fault::Closed),
                count => self.written += count,
            }
        }
        self.writer.flush().await?;
        self.queue.pop_front();
        self.written = 0;
        Ok(())
    }
}

async fn dial(endpoint: &Endpoint, config: &Config) -> Result<Box<dyn Stream>, Fault> {
    Ok(match (endpoint, &config.tls) {
        #[cfg(unix)]
        (Endpoint::Unix(path), _) => Box::new(tokio::net::UnixStream::connect(path).await?),
        #[cfg(not(unix))]
        (Endpoint::Unix(_), _) => return Err(Fault::Unusable("this system has no Unix sockets; use tcp:".to_owned())),
        (Endpoint::Tcp { host, port }, _) => Box::new(tcp(host, *port).await?),
        (Endpoint::Ssl { host, port }, Some(tls)) => Box::new(tls.secure(host, tcp(host, *port).await?).await?),
        (Endpoint::Ssl { .. }, None) => {
            return Err(Fault::Unusable("ssl: needs a CA, a client certificate and its key; set all three".to_owned()));
        }
    })
}

async fn tcp(host: &str, port: u16) -> Result<TcpStream, Fault> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}
