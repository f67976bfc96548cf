# One container of a job: unpacks its files, runs a task or Hydra's proxy, watches it, and saves what it wrote.
. qdeck/node.sh
export QDECK_CONTAINER=$PWD QDECK_CONTAINER_PID=$$ QDECK_FOLDER=${workdir:-$PWD/job} TMPDIR=$PWD/tmp
# A container is named container_[eEPOCH_]CLUSTER_APPLICATION_ATTEMPT_NUMBER.
[[ $CONTAINER_ID =~ ([0-9]+_[0-9]+)_[0-9]+_[0-9]+$ ]] && export QDECK_YARN_APPLICATION=application_${BASH_REMATCH[1]}
# Containers.java and Hydra.java read these statuses.
TIMED_OUT=124 PROXY_FAILED=250 NOT_SAVED=74
GRACE=30

# Prints the CPU ticks and resident pages of this script and all below it, then the pids below it but for the watcher.
family() {
  cat /proc/[0-9]*/stat 2>/dev/null | awk -v root=$$ -v watcher="$watcher" '
    { pid = $1; sub(/^.*\) /, ""); parent[pid] = $2; ticks[pid] = $12 + $13 + $14 + $15; pages[pid] = $22 }
    END {
      for (pid in parent) {
        for (up = pid; up != root && up != watcher && up in parent; up = parent[up]) {}
        if (up == root) { all_ticks += ticks[pid]; all_pages += pages[pid]; if (pid != root) pids = pids " " pid }
      }
      printf "%.0f %.0f%s\n", all_ticks, all_pages, pids
    }'
}

# Keeps "CPU milliseconds, peak bytes" in a log, as YARN records only what was allocated.
# Neither figure ever falls: a process whose parent dies first takes its ticks out of the family.
measure() {
  local ticks pages pids cpu=0 peak=0
  read -r ticks pages pids < <(family)
  [ ! -s usage ] || read -r cpu peak <usage
  ((ticks * 1000 / hertz > cpu)) && cpu=$((ticks * 1000 / hertz))
  ((pages * page > peak)) && peak=$((pages * page))
  echo $cpu $peak >usage.new && mv usage.new usage && cat usage >"$QDECK_LOGS/usage"
}

signal_family() {
  local pids
  read -r _ _ pids < <(family)
  kill -s "$1" $pids 2>/dev/null
}

watch() {
  local watcher=$BASHPID round=0 stopping=
  # Killing one task sends SIGTERM to the whole container, and nothing after it.
  trap stopping=1 TERM
  while :; do
    sleep 1
    ((round++ % 5)) || measure
    if [ "$time_limit" ] && ((SECONDS > time_limit)); then
      : >timed-out
    elif [ -s failures ]; then
      sleep 2 # for the rank's last words
    elif [ -z "$stopping" ]; then
      continue
    fi
    measure
    [ "$stopping" ] || signal_family TERM
    sleep $GRACE
    signal_family KILL
  done
}

save_results() {
  (cd job && find . -path ./.qdeck -prune -o ! -type d -cnewer ../unpacked -print0) >written
  [ -s written ] || return 0
  find_hadoop || return
  set -o pipefail
  tar -C job --null -T "$PWD/written" -cf - | "$java" "${jvm_options[@]}" -Xmx48m -cp "$classpath" \
    org.apache.hadoop.fs.FsShell -put -f - "$results/results-${QDECK_YARN_TASK:-$CONTAINER_ID}.tar" \
    2>"$QDECK_LOGS/results"
}

run() {
  cd "$QDECK_FOLDER" || exit
  . "$QDECK_CONTAINER/qdeck/secrets.sh"
  [ "$QDECK_YARN_PROXY" ] || exec sh "$QDECK_CONTAINER/qdeck/job.sh"
  export LD_LIBRARY_PATH=$PWD${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  read -ra proxy < <(base64 -d <<<"$QDECK_YARN_PROXY")
  exec "${proxy[@]}"
}

mkdir -p "$QDECK_FOLDER" "$TMPDIR" || exit
[ ! -e upload.tar ] || tar -C job -xf upload.tar || exit
: >unpacked
sleep 0.02 # so that what the job writes is newer, by the file system's coarse clock
hertz=$(getconf CLK_TCK) page=$(getconf PAGESIZE) SECONDS=0

watch >/dev/null 2>&1 &
watcher=$!
disown
trap : TERM
# The job keeps stderr, but this shell's notice that it was killed is dropped.
{ (run) 2>&3 3>&-; } 3>&2 2>/dev/null
status=$?
kill -s KILL $watcher 2>/dev/null
measure

if [ -e timed-out ]; then
  echo "qdeck: the job reached its time limit." >&2
  status=$TIMED_OUT
elif [ -s failures ]; then
  read -r status <failures
elif [ "$QDECK_YARN_PROXY" ] && [ $status != 0 ]; then
  status=$PROXY_FAILED
fi
if [ "$results" ] && ! save_results; then
  echo "qdeck: the job's files could not be saved to $results: $(tail -n 1 "$QDECK_LOGS/results")" >&2
  [ $status != 0 ] || status=$NOT_SAVED
fi
exit $status
