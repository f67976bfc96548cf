# shellcheck shell=sh
# Runs a command that needs no staging as if this script had been replaced by it, but stays to see how it ends.

# Shared with the rest of the job's script:
: "${qdeck_sh?}" "${qdeck_signalled?}"

qdeck_forwarded='HUP INT QUIT ABRT USR1 USR2 ALRM URG XCPU XFSZ VTALRM PROF WINCH'
qdeck_pending=

# A command that is started with & ignores INT and QUIT. bash can undo that itself; dash needs GNU env 8.31.
qdeck_plan_signals() {
  qdeck_defaults='' qdeck_env=$(command -v env)
  for qdeck_each in INT QUIT; do
    /bin/sh -c "trap 'exit 1' $qdeck_each; kill -s $qdeck_each \$\$" || qdeck_defaults=$qdeck_defaults,$qdeck_each
  done
  "$qdeck_env" --default-signal="${qdeck_defaults#,}" true 2>/dev/null || qdeck_defaults=
}

qdeck_exec() {
  trap - INT QUIT
  [ -n "$qdeck_defaults" ] || exec "$@"
  # shellcheck disable=SC2016 # The inner shell fills it in.
  exec "$qdeck_env" --default-signal="${qdeck_defaults#,}" "$qdeck_sh" -c 'exec "$@"' sh "$@"
}

# The witness dies of a signal that was sent to the whole job. The command has that one already.
qdeck_start_witness() {
  (qdeck_exec sleep 2000000000) >/dev/null 2>&1 &
  qdeck_witness=$!
}

qdeck_forward() {
  qdeck_pending='' qdeck_witnessed=''
  qdeck_shielded qdeck_nap
  if ! kill -0 "$qdeck_witness"; then
    wait "$qdeck_witness"
    qdeck_witnessed=$(kill -l $?)
    qdeck_start_witness
  fi
  for qdeck_each; do
    [ "$qdeck_each" = "$qdeck_witnessed" ] || kill -s "$qdeck_each" "$qdeck_child"
  done
}

# It polls, because bash loses the status of a child that ends just as a signal interrupts `wait`.
qdeck_follow_child() {
  qdeck_polls=0
  while kill -0 "$qdeck_child"; do
    if [ -n "$qdeck_pending" ]; then
      # shellcheck disable=SC2086 # It is a list of signals.
      qdeck_forward $qdeck_pending
    elif [ $((qdeck_polls += 1)) -le 50 ]; then
      qdeck_shielded qdeck_nap
    elif [ $((qdeck_polls % 60)) -eq 51 ]; then
      qdeck_record_sample "$qdeck_child"
    else
      sleep 1
    fi
  done
}

# A status can't tell `exit 137` from SIGKILL, but the shell's table of jobs can, until the next process is started.
# bash lists only a command that exited; other shells list both kinds, with a status only after an exit.
# bash may have given the number of a killed command to a new witness, so the command is looked up by its name.
qdeck_died_of_signal() {
  if [ -n "$qdeck_is_bash" ]; then
    ! jobs %qdeck_command >/dev/null
  else
    set -C
    jobs -l >"$qdeck_listing"
    qdeck_is_listed=$?
    set +C
    [ "$qdeck_is_listed" -eq 0 ] || return
    qdeck_line=$(grep " $qdeck_child " "$qdeck_listing")
    rm -f "$qdeck_listing"
    case $qdeck_line in '' | *"($qdeck_status)"*) false ;; esac
  fi
}

qdeck_catch_signals() {
  # shellcheck disable=SC2064 # The signal's name is filled in now.
  for qdeck_each in $qdeck_forwarded; do trap "qdeck_pending=\"\$qdeck_pending $qdeck_each\" qdeck_got_signal=1" "$qdeck_each"; done
  trap 'qdeck_pending="$qdeck_pending TERM" qdeck_ending=signal' TERM
}

qdeck_run_plain() {
  qdeck_plan_signals
  qdeck_listing=$(mktemp -u "${TMPDIR:-/tmp}/qdeck.XXXXXX" 2>/dev/null) qdeck_is_bash=
  [ -w "${qdeck_listing%/*}" ] || qdeck_listing=$(mktemp -u /tmp/qdeck.XXXXXX)
  # shellcheck disable=SC3040,SC3044 # Only bash runs it.
  [ -z "$BASH_VERSION" ] || { disown -a && set +o posix && qdeck_is_bash=1; }
  qdeck_catch_signals
  # & also takes away standard input. The descriptor that carries it must be free: MPI ranks inherit some.
  for qdeck_fd in 9 8 7 6 5 4 3; do [ -e "/dev/fd/$qdeck_fd" ] || break; done
  eval "{ qdeck_command <&$qdeck_fd $qdeck_fd<&- & } $qdeck_fd<&0"
  qdeck_child=$!
  {
    # shellcheck disable=SC3045 # Every sh has it, although POSIX asks only for -f.
    ulimit -c 0
    qdeck_start_witness
    qdeck_follow_child
    # shellcheck disable=SC2086 # It is a list of signals.
    trap '' TERM $qdeck_forwarded
    wait "$qdeck_child"
    qdeck_status=$?
    if [ "$qdeck_status" -gt 128 ] && qdeck_died_of_signal; then qdeck_signalled=1; fi
    kill -s KILL "$qdeck_witness"
    wait "$qdeck_witness"
  } 2>/dev/null
}

# One row of a sweep. The script has work before and after it, so it must outlive a kill, and know of it.
qdeck_run_plain_row() {
  if [ -n "$qdeck_ending" ]; then
    qdeck_status=143 qdeck_signalled=1
    return
  fi
  qdeck_run_plain
  qdeck_pending=
  qdeck_catch_signals
}
