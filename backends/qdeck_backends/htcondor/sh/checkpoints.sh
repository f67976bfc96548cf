#!/bin/sh
# Carries a job's checkpoint store ($2, under job/) between the machine and the job's folder, through chirp.
# Chirp can't rename, so sets go by turns to two archives. Each ends with its serial number, which one cut short lacks.
cd "${0%/*}" || exit
store=$2
PATH=$PATH:${_CONDOR_BIN:-/usr/bin}/../libexec/condor:${_CONDOR_BIN:-/usr/bin}/../libexec

# In 23.9, a put that fails costs the job its connection, so ask first.
allows() { condor_chirp access "$1" "$2" >/dev/null 2>&1; }

load() {
  allows "${store%/*}" w || { echo "qdeck: condor_chirp can't reach ${store%/*} in the job's folder" >&2; return 1; }
  newest=0
  for turn in 0 1; do
    allows "$store.$turn.tar" f || continue
    condor_chirp fetch "$store.$turn.tar" .qdeck-set.tar && mkdir .qdeck-set || return
    if tar -xf .qdeck-set.tar -C .qdeck-set 2>/dev/null && serial=$(cat .qdeck-set/serial 2>/dev/null) &&
      [ "${serial:-0}" -gt "$newest" ]; then
      newest=$serial
      rm -rf "job/$store" && mkdir -p "job/${store%/*}" && mv .qdeck-set "job/$store" || return
    fi
    rm -rf .qdeck-set .qdeck-set.tar
  done
  echo "$newest" >.qdeck-serial
}

keep() {
  [ -d "job/$store" ] || return 0
  read -r serial <.qdeck-serial && allows "${store%/*}" w || return
  echo $((serial += 1)) >"job/$store/serial" || return
  # What a run that succeeded saved is never resumed from.
  [ -f "job/$store/finished" ] && set -- finished || set -- $(cd "job/$store" && ls -d current resubmits 2>/dev/null)
  tar -cf .qdeck-set.tar -C "job/$store" "$@" serial &&
    condor_chirp put -perm 600 .qdeck-set.tar "$store.$((serial % 2)).tar" >&2 &&
    echo "$serial" >.qdeck-serial && rm -f .qdeck-set.tar
}

"$1"
