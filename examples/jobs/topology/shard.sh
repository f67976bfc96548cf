#!/bin/sh
# Stands where a stream processor's executor would, which takes its shard number and ports as arguments.
echo "shard $QDECK_SHARD of $QDECK_SHARDS on $(uname -n): hosts $QDECK_HOSTS, ports $QDECK_PORTS"
while sleep 60; do :; done
