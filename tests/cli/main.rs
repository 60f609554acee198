//! The commands that need no cluster, run as a user runs them.
#![cfg(test)]

#[expect(dead_code, reason = "the end-to-end suite uses the rest")]
#[path = "../e2e/admission/cases.rs"]
mod cases;
mod check;
mod converting;
mod input;
#[cfg(unix)]
mod manual;
mod plan;

use std::{
    io::Write,
    process::{Command, Stdio},
};

use postern::api::gateway::convert;
use serde_json::Value;

const NETWORK: &str = include_str!("../../examples/network.yaml");

#[derive(Debug)]
struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Ran {
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// Runs `postern` with space-separated arguments in the checkout.
fn postern(arguments: &str, input: impl AsRef<[u8]>) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_postern"));
    command.args(arguments.split(' ')).current_dir(env!("CARGO_MANIFEST_DIR")).env_clear();
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that refuses its input stops reading it.
    child.stdin.take().unwrap().write_all(input.as_ref()).ok();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

/// A gateway whose spec, in YAML's flow style, is on the fourth line.
fn gateway(name: &str, spec: &str) -> String {
    format!(
        "apiVersion: postern.dev/v2\nkind: VpcEgressGateway\nmetadata: {{name: {name}, namespace: shop}}\nspec: {{{spec}}}\n"
    )
}

#[test]
fn every_command_for_people_has_examples_and_completes() {
    let script = postern("completions bash", "").out;
    for command in ["check", "convert", "plan", "explain", "status", "preflight"] {
        let help = postern(&format!("{command} --help"), "").out;
        assert!(help.split_once("Example").is_some_and(|(_, rest)| rest.contains(&format!("postern {command}"))));
        assert!(script.contains(&format!("postern,{command})")), "{command}");
    }
}
