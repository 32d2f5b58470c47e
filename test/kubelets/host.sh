#!/usr/bin/env bash
# Boots one node: host.sh NUMBER NAME LABELS
#
# It must be started inside sandbox.sh, in namespaces of its own. It waits for a
# line on standard input, which says that eth0 is there. Ending it powers the node off.
set -euo pipefail
[ $$ = 1 ] || { echo "host.sh must be the first process of a PID namespace" >&2; exit 1; }
number=$1 name=$2 labels=$3
disk=$WORK/$name
read -r

mount --make-rprivate /
mount -t proc proc /proc
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
mkdir -p "$disk"
mount --bind "$disk" /var
mount -t tmpfs run /run
mount --bind /dev/null /dev/kmsg
# The kubelet sets any of these that differs, which would change the machine. Each boot has its own ID.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 kernel/keys/root_maxkeys=1000000 \
  kernel/keys/root_maxbytes=25000000 "kernel/random/boot_id=$(cat /proc/sys/kernel/random/uuid)"; do
  file=$(mktemp -p /run)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /
hostname "$name"

ip link set lo up
ip address add "10.99.0.1$number/24" dev eth0
ip link set eth0 up
ip route add 10.96.0.0/24 dev eth0
for other in 1 2 3; do
  [ "$other" = "$number" ] || ip route add "10.98.$other.0/24" via "10.99.0.1$other"
done
echo 1 >/proc/sys/net/ipv4/ip_forward

mkdir -p /var/{log,etc/cni}
ln -sfn /run /var/run
cat >/var/etc/cni/pods.conflist <<JSON
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.98.$number.0/24", "dataDir": "/run/addresses"}}]}
JSON
printf '#!/bin/sh\nexec runc --rootless=true "$@"\n' >/var/etc/runc
chmod +x /var/etc/runc
cat >/var/etc/containerd.toml <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs", "io.containerd.snapshotter.v1.btrfs",
  "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.native", "io.containerd.snapshotter.v1.zfs"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/pause:v1"
  disable_cgroup = true
  disable_apparmor = true
  restrict_oom_score_adj = true
  cni = {bin_dir = "$NODE_TOOLS/usr/lib/cni", conf_dir = "/var/etc/cni"}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {BinaryName = "/var/etc/runc"}
TOML
cat >/var/etc/kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
oomScoreAdj: 0
failSwapOn: false
resolvConf: ""
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
volumePluginDir: /var/lib/volume-plugins
nodeLeaseDurationSeconds: 8
nodeStatusUpdateFrequency: 2s
nodeStatusReportFrequency: 10s
YAML

containerd --config=/var/etc/containerd.toml &>>/var/log/containerd.log &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
if [ ! -e /var/etc/images-loaded ]; then
  for image in "$WORK"/images/*.tar; do ctr --namespace=k8s.io images import "$image"; done
  touch /var/etc/images-loaded
fi
kubelet --config=/var/etc/kubelet.yaml --kubeconfig="$KUBELET_CONFIG" --node-ip="10.99.0.1$number" --node-labels="$labels" &>>/var/log/kubelet.log &
# shellcheck disable=SC2086 # It is a list of flags.
kube-proxy $PROXY_FLAGS &>>/var/log/kube-proxy.log &
wait
