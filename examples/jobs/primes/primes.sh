#!/bin/sh
# Counts the primes up to LAST, at a leisurely one number a second.
set -eu
number=1 count=0
[ ! -f state.ckpt ] || read -r number count <state.ckpt
echo "starting after $number"

while [ "$number" -lt "$LAST" ]; do
  number=$((number + 1)) divisor=2
  while [ $((number % divisor)) -ne 0 ]; do divisor=$((divisor + 1)); done
  [ "$divisor" -lt "$number" ] || count=$((count + 1))
  # Renaming makes the new state appear whole.
  echo "$number $count" >state.part
  mv state.part state.ckpt
  sleep 1
done
echo "$count primes up to $LAST" | tee answer.txt
