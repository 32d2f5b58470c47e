#!/bin/sh
# Upgrades each node that examples/firmware.yaml has drained. The label then gives its place to the next.
set -eu
while left=$(kubectl get nodes -l 'rack=r12,firmware!=2.4' -o name); [ -n "$left" ]; do
  for node in $(taintkeeper nodes -l rack=r12 --state drained -o name); do
    echo "upgrading $node" # Flash the machine and reboot it here.
    kubectl label --overwrite "$node" firmware=2.4 >/dev/null
  done
  sleep 1
done
