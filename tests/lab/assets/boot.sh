#!/bin/sh
# Starts one machine: cgroups and namespaces of its own, held by an init process that does nothing.
# Usage: boot.sh STATE NAME LAB-ID
set -eu
state=$1 name=$2 id=$3
home=$state/machines/$name

# Hierarchies of cgroup v1 let the lab stay below its caller. In v2 a cgroup that holds processes cannot hand
# controllers down, so there the lab sits at the root.
: >"$home/cgroups"
awk '($3 == "cgroup" || $3 == "cgroup2") && $2 ~ "^/sys/fs/cgroup" {print $2, $3, $4}' /proc/mounts >"$home/hierarchies"
while read -r mount type options; do
    own=$(awk -F: -v type="$type" -v options=",$options," \
        '(type == "cgroup2" ? $2 == "" : $2 != "" && index(options, "," $2 ",")) {print $3}' /proc/self/cgroup)
    if [ "$mount" = /sys/fs/cgroup ] || [ ! -d "$mount$own" ]; then own=; fi
    lab=$mount${own%/}/$id
    echo "$lab/$name" >>"$home/cgroups"
    mkdir -p "$lab"
    if [ "$mount" = /sys/fs/cgroup ]; then
        for parent in "$mount" "$lab"; do
            sed 's/[^ ]\{1,\}/+&/g' "$parent/cgroup.controllers" >"$parent/cgroup.subtree_control"
        done
    elif [ -e "$lab/cpuset.cpus" ]; then
        for file in cpuset.cpus cpuset.mems; do cat "$lab/../$file" >"$lab/$file"; done
        echo 1 >"$lab/cgroup.clone_children"
    fi
    # A compiler beside the lab must not starve BFD and the node leases.
    if [ -e "$lab/cpu.shares" ]; then echo 8192 >"$lab/cpu.shares"; fi
    if [ -e "$lab/cpu.weight" ]; then echo 800 >"$lab/cpu.weight"; fi
    mkdir -p "$lab/$name/daemons"
    echo $$ >"$lab/$name/cgroup.procs"
done <"$home/hierarchies"

# Only the cgroup namespace starts here: both processes that remain then move on, so that its root holds none.
exec unshare --cgroup sh "$state/scripts/root.sh" "$state" "$name" leave
