//! `postern serve`, with the chart's rights, against a real API server, Keystone and Neutron. It needs no lab.
//!
//! A bare number in a comment is a report at <https://github.com/kubernetes/cloud-provider-openstack/issues>.

mod commands;
mod mishaps;
mod nodes;
mod tap;
pub mod world;
