# shellcheck shell=sh
# Tells whether the scheduler will take the script's exit code for the job's outcome.
# shellcheck disable=SC2154 # The qdeck_ variables are shared with the rest of the job's script.

# A scheduler may fail a job that lost any process for lack of memory, however its script ends.
qdeck_count_memory_kills() {
  awk -F : '{
    file = $2 == "" ? "/sys/fs/cgroup" $3 "/memory.events" : "/sys/fs/cgroup/" $2 $3 "/memory.oom_control"
    while ((getline line <file) > 0) if (line ~ /^oom_kill /) print line
  }' /proc/self/cgroup 2>/dev/null
}
qdeck_memory_kills=$(qdeck_count_memory_kills)

# A command may well exit with 0 when it is cancelled or preempted.
qdeck_is_undisturbed() {
  [ -z "$qdeck_ending$qdeck_stop$qdeck_signalled$qdeck_got_signal" ] &&
    [ "$qdeck_memory_kills" = "$(qdeck_shielded qdeck_count_memory_kills)" ]
}
