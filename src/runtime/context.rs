//! The parts that modules share.

use kube::Client;

use super::{Recorder, Releases, Store, Watches, lease::Leadership, metrics::Controllers};

#[derive(Clone)]
pub struct Runtime {
    pub client: Client,
    pub store: Store,
    pub watches: Watches,
    pub leadership: Leadership,
    pub releases: Releases,
    pub recorder: Recorder,
    pub metrics: Controllers,
}
