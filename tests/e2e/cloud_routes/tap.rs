//! Stands between Postern and the real Neutron, to record requests and to choose the moment of a mishap.

use std::{
    net::{SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use anyhow::Result;
use lab::{Json, openstack::Message};
use parking_lot::Mutex;

/// Sees each request first. It may change it, or answer in Neutron's place.
type Hook = Box<dyn FnMut(&mut Message) -> Option<Message> + Send>;

#[derive(Clone)]
pub struct Tap {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    hook: Option<Hook>,
    hidden: &'static [&'static str],
    seen: Vec<(Message, u16)>,
}

impl Tap {
    pub fn start(neutron: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let this = Self { address: listener.local_addr()?, state: Arc::default() };
        let tap = this.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Err(error) = tap.relay(&client, neutron) {
                    eprintln!("the tap dropped a request: {error:#}");
                }
            }
        });
        Ok(this)
    }

    fn relay(&self, client: &TcpStream, neutron: SocketAddr) -> Result<()> {
        let mut request = Message::read(client)?;
        let mut state = self.state.lock();
        let answer = state.hook.as_mut().and_then(|hook| hook(&mut request));
        drop(state);
        let mut reply = answer.map_or_else(|| request.send(neutron), Ok)?;
        let mut state = self.state.lock();
        if let Some(extensions) = reply.body.get_mut("extensions").and_then(|list| list.as_array_mut()) {
            extensions.retain(|extension| !state.hidden.contains(&extension["alias"].text()));
        }
        state.seen.push((request, reply.status()));
        reply.write(client)
    }

    pub fn hook(&self, hook: impl FnMut(&mut Message) -> Option<Message> + Send + 'static) {
        self.state.lock().hook = Some(Box::new(hook));
    }

    /// Makes the cloud seem to lack these extensions.
    pub fn hide(&self, extensions: &'static [&'static str]) {
        self.state.lock().hidden = extensions;
    }

    /// The requests whose first line holds `text`, with the status that each got.
    pub fn seen(&self, text: &str) -> Vec<(Message, u16)> {
        self.state.lock().seen.iter().filter(|(request, _)| request.start.contains(text)).cloned().collect()
    }

    pub fn statuses(&self, text: &str) -> Vec<u16> {
        self.seen(text).into_iter().map(|(_, status)| status).collect()
    }
}
