#!/usr/bin/env bash
# Runs a command as the control plane's host: sandbox.sh WORK COMMAND...
#
# It must be started in new network, mount and PID namespaces. Only WORK stays
# writable, and the bridge has no link to the machine and no default route.
set -euo pipefail
[ $$ = 1 ] || { echo "sandbox.sh must be the first process of a PID namespace" >&2; exit 1; }
work=$1
shift

mount --make-rprivate /
mount --bind "$work" "$work"
mount -t tmpfs run /run
: >/run/resolv.conf
[ ! -e /etc/resolv.conf ] || mount --bind /run/resolv.conf /etc/resolv.conf
for point in / $(findmnt --list --noheadings --output TARGET --submounts /sys); do
  mount -o remount,bind,ro "$point"
done
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys

ip link set lo up
# A bridge otherwise takes its address from a port, and changes it when that host is powered off.
ip link add cluster address 02:00:00:00:00:01 type bridge
ip address add 10.99.0.1/24 dev cluster
ip link set cluster up
ip route add 10.96.0.0/24 dev cluster
# This host's kube-proxy must leave alone what the nodes send each other.
[ ! -e /proc/sys/net/bridge ] || echo 0 >/proc/sys/net/bridge/bridge-nf-call-iptables

exec "$@"
