//! The process in a gateway pod.

pub mod settings;
