//! The lab's container images, put together from the cache's Debian tree with no engine and no registry.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::addresses::{BUSYBOX, CONTROL};
use crate::cache::{LOADER, libraries};
use crate::machine::Machine;
use crate::state::{State, sha256};
use crate::{oci, postern_image};

pub const POSTERN: &str = "lab.local/postern";
const PATH: &str = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin";

/// The image of test pods, and of every pod's sandbox.
pub fn build_basic(state: &State) -> Result<()> {
    let layer = layer(
        state,
        "mkdir -p bin tmp etc; chmod 1777 tmp; cp /usr/bin/busybox bin/
        for name in $(busybox --list); do [ -e bin/$name ] || ln -s busybox bin/$name; done",
    )?;
    let sleep = json!({"Env": [PATH], "Cmd": ["sh", "-c", "trap 'exit 0' TERM INT; sleep inf & wait"]});
    archive(state, BUSYBOX, &[&layer], &sleep)?;
    archive(state, "lab.local/pause:1", &[&layer], &json!({"Entrypoint": ["/bin/sleep", "inf"]}))
}

/// The image of kube-ovn's own gateways: its script, and the programs that this calls.
pub fn build_kube_ovn(state: &State) -> Result<()> {
    let libraries = libraries();
    let script = format!(
        "mkdir -p usr/bin usr/local/sbin {libraries} lib64 kube-ovn; ln -s usr/lib lib; ln -s usr/bin bin
        cp /lab/kube-ovn/bin/init-vpc-egress-gateway.sh kube-ovn/
        for name in bash ip iptables ip6tables sysctl grep awk tr chmod sleep; do cp -L $(command -v $name) usr/bin/; done
        cp -r /{libraries}/xtables {libraries}/
        cp -L $(ldd usr/bin/* {libraries}/xtables/* | awk '/=>/ {{print $3}}' | sort -u) /{libraries}/{LOADER} {libraries}/
        ln -s /{libraries}/{LOADER} lib64/; ln -s /{libraries}/{LOADER} usr/lib/"
    );
    archive(state, "lab.local/kube-ovn:1", &[&layer(state, &script)?], &json!({"Env": [PATH]}))
}

pub fn build_coredns(state: &State, program: &Path) -> Result<()> {
    const NAME: &str = "lab.local/coredns:1";
    if state.path(file(NAME)).exists() {
        return Ok(());
    }
    state.write_program("images/coredns", fs::read(program)?)?;
    archive(state, NAME, &[&layer(state, "mv /lab/images/coredns .")?], &json!({"Entrypoint": ["/coredns"]}))
}

/// Returns the tag, which follows from the binary's content.
pub fn build_postern(state: &State, binary: &Path) -> Result<String> {
    let tag = format!("{:.12}", sha256(&fs::read(binary).unwrap_or_default()));
    let name = format!("{POSTERN}:{tag}");
    if !state.path(file(&name)).exists() {
        state.write(&file(&name), postern_image::build(&name, binary, &state.path("cache/trixie"))?.archive)?;
    }
    Ok(tag)
}

/// Gives a node every image that it lacks.
pub fn load(node: Machine) -> Result<()> {
    node.shell(
        r#"mkdir -p /var/lib/loaded
        for archive in /lab/images/*.tar; do
            mark=/var/lib/loaded/${archive##*/}
            [ -e "$mark" ] || ctr --namespace k8s.io images import "$archive"
            touch "$mark"
        done"#,
    )?;
    Ok(())
}

fn file(image: &str) -> String {
    format!("images/{}.tar", image.replace(['/', ':'], "_"))
}

/// What `script` leaves in an empty folder, as a tar file.
fn layer(state: &State, script: &str) -> Result<Vec<u8>> {
    let output = tempfile::NamedTempFile::new_in(state.folder())?;
    let name = output.path().file_name().unwrap_or_default().display();
    state.machine(CONTROL.name).shell(&format!(
        "umask 022; folder=$(mktemp -d); chmod 755 $folder; cd $folder
        {script}
        tar --create --sort=name --mtime=@0 --file=/lab/{name} .; rm -r $folder"
    ))?;
    Ok(fs::read(output.path())?)
}

fn archive(state: &State, name: &str, layers: &[&[u8]], config: &Value) -> Result<()> {
    state.write(&file(name), oci::image(name, layers.iter().map(|layer| layer.to_vec()).collect(), config)?.archive)
}
