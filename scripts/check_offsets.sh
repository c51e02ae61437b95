#!/usr/bin/env bash
# Checks a run's count against the end offsets that kcat reports. Usage: check_offsets.sh BINARY
set -euo pipefail
binary=$1
folder=$(mktemp -d)
"$binary" cluster --base-port 0 --data-dir "$folder/cluster" &
cluster=$!
trap 'kill "$cluster"; wait "$cluster"; rm -r "$folder"' EXIT

field() { python3 -c 'import json, sys; print(json.load(open(sys.argv[1]))[sys.argv[2]])' "$@"; }

for _ in $(seq 600); do
    [[ -e $folder/cluster/cluster.json ]] && break
    sleep 0.1
done
servers=$(field "$folder/cluster/cluster.json" bootstrap_servers)
"$binary" -b "$servers" -t counted -c 128 -s 256 -d 3 -w 0 --json-output "$folder/result.json"
reported=$(field "$folder/result.json" total_messages)

# With acks=1, the high watermark follows the last acknowledgement by a moment.
for _ in $(seq 100); do
    stored=$(kcat -b "$servers" -Q -t counted:0:-1 -t counted:1:-1 -t counted:2:-1 | awk '{ sum += $NF } END { print sum }')
    [[ $stored == "$reported" ]] && break
    sleep 0.1
done
echo "The run reported $reported messages, and the end offsets add up to $stored."
[[ $stored == "$reported" ]]
