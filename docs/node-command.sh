#!/bin/sh
# A --node-command for nodes that are processes on this machine. It is run as: node-command.sh ACTION NODE_ID HOST
#
# The folder $NODES has two files for each node:
#   ID.start   a program that becomes the node, such as: exec kafka-server-start.sh /etc/kafka/1.properties
#   ID.pid     the node's process id, which `start` writes
set -eu
action=$1
node=${NODES:?must name the folder of the nodes}/$2

# A process that has ended, and that nobody has reaped, is not running.
is_running() {
    [ -f "$node.pid" ] && grep -qs '^State:[[:space:]]*[^Z[:space:]]' "/proc/$(cat "$node.pid")"/task/*/status
}

signal() {
    is_running || { echo "$node.pid names no running process"; exit 1; }
    kill -s "$1" "$(cat "$node.pid")"
}

# The benchmark gives up after 5 minutes.
await_end() {
    while is_running; do sleep 0.02; done
    rm "$node.pid"
}

case $action in
    kill) signal KILL; await_end ;;
    stop) signal CONT; signal TERM; await_end ;;
    start) is_running || { nohup "$node.start" >>"$node.log" 2>&1 & echo $! >"$node.pid"; } ;;
    pause) signal STOP ;;
    resume) signal CONT ;;
    # `cut` and `heal` would need a firewall.
    *) exit 64 ;;
esac
