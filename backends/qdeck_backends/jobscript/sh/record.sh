# shellcheck shell=sh
# What every job has: its record (record.py gives the format), its messages, and the way that its script ends.

# Shared with the rest of the job's script:
: "${qdeck_ending?}" "${qdeck_record?}" "${qdeck_sh?}"

set +eu
# A job starts in plain bash, which takes in every exported function. From here on it is to behave as any other sh.
# shellcheck disable=SC3040 # Only bash runs it.
[ -z "$BASH_VERSION" ] || set -o posix
unset CDPATH
# For every shell between this one and the command: dash would drop the exported functions.
# shellcheck disable=SC3028 # It is unset in any other shell.
# Started as a login shell, as on Grid Engine, bash puts the account's own shell in $BASH, and that may be tcsh.
case ${BASH-} in
  '') qdeck_sh=/bin/sh ;;
  */bash | */sh) qdeck_sh=$BASH ;;
  *) qdeck_sh=$(command -v bash || echo /bin/sh) ;;
esac
qdeck_signals='HUP INT TERM USR1 USR2'
qdeck_status=0 qdeck_signalled='' qdeck_ending='' qdeck_packed='' qdeck_longest_warning=1000

qdeck_nap() { sleep 0.2 2>/dev/null || sleep 1; }

# shellcheck disable=SC2086 # It is a list.
qdeck_ignore_signals() { trap '' $qdeck_signals; }

# Schedulers signal every process of a job, and a copy must not be cut short by that.
qdeck_shielded() (qdeck_ignore_signals; "$@")

# Makes the folder $1, which works as a lock on NFS too. A holder that takes over five seconds is presumed dead.
qdeck_lock() {
  qdeck_tries=25
  until [ ! -w "${1%/*}" ] || mkdir "$1" 2>/dev/null || [ $((qdeck_tries -= 1)) -eq 0 ]; do qdeck_nap; done
}

# Adds lines to the record, if it can. Appends from several nodes overwrite each other on NFS, so those take turns.
qdeck_note() (
  qdeck_ignore_signals
  mkdir -p "${qdeck_record%/*}" || exit 0
  [ -z "$qdeck_shares_record" ] || qdeck_lock "$qdeck_record.lock"
  printf '%s\n' "$@" >>"$qdeck_record"
  [ -z "$qdeck_shares_record" ] || rmdir "$qdeck_record.lock"
  printf '%s\n' "$@" | qdeck_carry_record
  exit 0
) </dev/null >/dev/null 2>&1

qdeck_say() { printf 'qdeck: %s%s\n' "${QDECK_SHARD:+shard $QDECK_SHARD: }" "$*" >&2; }

# Says a sentence, and puts it in the record. A run notes at most 50.
qdeck_warn() (
  qdeck_ignore_signals
  export LC_ALL=C
  qdeck_sentence=$(printf %s "$*" | tr '\000-\037\177' '[?*]' | cut -b "1-$qdeck_longest_warning")
  qdeck_say "$qdeck_sentence"
  case $(awk '/^start / { count = 0 } /^warning / { count++ } END { print count }' "$qdeck_record" 2>/dev/null) in
    '' | ? | [1-3]? | 4[0-8]) qdeck_note "warning ${qdeck_packed:+Task $qdeck_packed: }${QDECK_SHARD:+Shard $QDECK_SHARD: }$qdeck_sentence" ;;
    49) qdeck_note "warning There are more warnings in the job's standard error." ;;
  esac
)

qdeck_note_start() { [ "${qdeck_rank:-0}" != 0 ] || qdeck_note "start $(qdeck_shielded date +%s)"; }

# Where the scheduler starts the script several times, one that succeeds can't speak for the job.
qdeck_note_end() {
  if [ -z "$qdeck_rank" ] || [ "$1" != 'exit 0' ]; then
    qdeck_note "$@" "end $(qdeck_shielded date +%s)"
  elif [ "$qdeck_rank" = 0 ]; then
    qdeck_note "end $(qdeck_shielded date +%s)"
  fi
}

qdeck_has_signal() { [ -n "$qdeck_signalled" ] && [ "$qdeck_status" -gt 128 ] && kill -l "$qdeck_status" >/dev/null 2>&1; }

# Ends the script with $qdeck_status, or by that signal. A shard leaves the job's end to the script that launched it.
qdeck_exit() {
  [ -z "$qdeck_is_launched" ] || exit "$qdeck_status"
  qdeck_outcome="exit $qdeck_status" qdeck_signal=
  if qdeck_has_signal; then
    qdeck_signal=$((qdeck_status - 128)) qdeck_outcome="signal $((qdeck_status - 128))"
  fi
  qdeck_before_exit
  if qdeck_is_final; then qdeck_note_end "$qdeck_outcome" "final $QDECK_JOB_ID"; else qdeck_note_end "$qdeck_outcome"; fi
  [ -n "$qdeck_signal" ] || exit "$qdeck_status"
  # shellcheck disable=SC3045 # Every sh has it, although POSIX asks only for -f.
  ulimit -c 0
  trap - "$qdeck_signal" 2>/dev/null
  exec /bin/sh -c 'kill -"$1" $$; exit "$2"' sh "$qdeck_signal" "$qdeck_status"
}

qdeck_fail() {
  qdeck_warn "$2"
  qdeck_status=$1
  qdeck_exit
}
