#!/bin/sh
# Task N squares the number on line N.
set -eu
number=$(sed -n "${QDECK_TASK_ID}p" data/numbers.txt)
echo $((number * number)) | tee "result-$QDECK_TASK_ID.txt"
