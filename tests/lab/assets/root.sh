#!/bin/sh
# Gives a machine its file system, then becomes its init process.
# Usage: root.sh STATE NAME leave|init
set -eu
state=$1 name=$2
home=$state/machines/$name

if [ "$3" = leave ]; then
    while read -r cgroup; do echo $$ >"$cgroup/daemons/cgroup.procs"; done <"$home/cgroups"
    exec unshare --fork --pid --mount --net --uts --ipc sh "$0" "$state" "$name" init
fi

# /proc is still the host's, so this is the id and start time by which the host knows this process.
read -r stat </proc/self/stat
identity=$(echo "$stat" | awk '{print $1, $22}')

cd "$home"
mkdir -p scratch
mount -t tmpfs scratch scratch
cd scratch
mkdir lower upper work root
mount --bind "$state/cache/trixie/" lower
mount -t overlay root -o lowerdir=lower,upperdir=upper,workdir=work root
cd root

bind() {
    mkdir -p "$1" "$2"
    mount --bind "$1" "$2"
}
bind "$state" lab
bind "$state/cache/kube/" opt/kube
bind "$home/disk" var/lib
mount --rbind /dev dev
mount -t tmpfs run run
mount -t proc proc proc
mount -t sysfs sys sys
mkdir -p run/openvswitch run/ovn run/lab run/sysctl

grep -q '^/sys/fs/cgroup ' "$home/hierarchies" || mount -t tmpfs cgroups sys/fs/cgroup
while read -r mount type options; do
    mkdir -p ".$mount"
    mount -t "$type" -o "$(echo "$options" | sed 's/,release_agent=[^,]*//')" cgroup ".$mount"
    case $mount in *,*) for alias in $(echo "${mount##*/}" | tr , ' '); do ln -s "${mount##*/}" "sys/fs/cgroup/$alias"; done ;; esac
done <"$home/hierarchies"
if [ -e sys/fs/cgroup/cgroup.controllers ]; then
    sed 's/[^ ]\{1,\}/+&/g' sys/fs/cgroup/cgroup.controllers >sys/fs/cgroup/cgroup.subtree_control
fi

# The kubelet would set these for the whole host. Show it the values that it wants.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    path=${setting%=*}
    echo "${setting#*=}" >"run/sysctl/${path##*/}"
    if [ -e "proc/sys/$path" ]; then mount --bind "run/sysctl/${path##*/}" "proc/sys/$path"; fi
done

rm -f etc/resolv.conf etc/machine-id
: >etc/resolv.conf
echo "$name" | md5sum | cut -c-32 >etc/machine-id
echo "127.0.0.1 localhost $name" >etc/hosts
echo "$name" >proc/sys/kernel/hostname

mkdir old
PATH=/usr/sbin:/usr/bin:/sbin:/bin
pivot_root . old
cd /
hash -r
umount -l old
mount --make-rshared /

echo "$identity $(cat /proc/sys/kernel/random/boot_id)" >"/lab/machines/$name/init"
# With SIGCHLD ignored, the kernel reaps the orphans.
exec env --ignore-signal=CHLD sleep infinity
