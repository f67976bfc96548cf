# A private folder on scratch. qdeck_inputs, qdeck_uploads and qdeck_outputs call their argument with the job's patterns.

qdeck_exists() { [ -e "$1" ] || [ -L "$1" ]; }

# Copies the paths from the current folder to the same places under $1; $2 says which links to follow.
qdeck_copy() {
  qdeck_into=$1 qdeck_links=$2 qdeck_failed=0
  shift 2
  for qdeck_path; do
    qdeck_from=./$qdeck_path qdeck_to=$qdeck_into/$qdeck_path
    [ -d "$qdeck_from" ] && qdeck_from=$qdeck_from/. || qdeck_to=${qdeck_to%/*}
    # Some shared file systems refuse to set times or modes.
    mkdir -p "$qdeck_to" && {
      cp -fpR "$qdeck_links" "$qdeck_from" "$qdeck_to/" 2>/dev/null || cp -fR "$qdeck_links" "$qdeck_from" "$qdeck_to/"
    } || qdeck_failed=1
  done
  return $qdeck_failed
}

# A * would also take the saved checkpoints, which other tasks may be renaming.
qdeck_copy_input() { [ "$1" = qdeck-checkpoints ] || qdeck_copy "$QDECK_SCRATCH" -L "$1"; }

qdeck_copy_in() {
  for qdeck_each; do
    qdeck_exists "$qdeck_each" || { qdeck_say "copy_in: nothing matches $qdeck_each in $QDECK_FOLDER"; return 1; }
  done
  for qdeck_each; do qdeck_copy_input "$qdeck_each" || return; done
}

# An upload that copy_in has picked from is left at that.
qdeck_copy_uploads() {
  for qdeck_each; do
    [ ! -e "$qdeck_each" ] || [ -e "$QDECK_SCRATCH/$qdeck_each" ] || qdeck_copy_input "$qdeck_each" || return
  done
}

# An input that the command left alone must not go back: it would replace the job's own log, or another task's result.
# So the inputs that copy_out matches are noted, with checksums, since a write through mmap changes no time.
qdeck_two_lines='*
*'

qdeck_note_inputs() (
  export LC_ALL=C
  cd "$QDECK_SCRATCH" || exit
  qdeck_sum() {
    for qdeck_each; do
      [ "$qdeck_each" = . ] || qdeck_each=./$qdeck_each
      [ ! -e "$qdeck_each" ] || find "$qdeck_each" -type f ! -path "$qdeck_two_lines" -exec cksum {} +
    done
  }
  qdeck_outputs qdeck_sum >"$qdeck_made/inputs"
)

# Of the names, or the lines from cksum, on standard input: the names of those that were noted, for xargs -0.
qdeck_among_inputs() {
  awk '{ line = $0; sub(/^[0-9]+ [0-9]+ /, "") } NR == FNR { noted[line]; noted[$0]; next } line in noted' \
    "$qdeck_made/inputs" - | tr '\n' '\000'
}

# Only what find reaches from here without crossing a link is removed.
qdeck_drop_unchanged() (
  [ -s "$qdeck_made/inputs" ] && [ ! -L "$qdeck_made" ] && [ ! -L "$QDECK_SCRATCH" ] || exit
  export LC_ALL=C
  find . -xdev -type f ! -cnewer "$qdeck_made/inputs" ! -path "$qdeck_two_lines" |
    qdeck_among_inputs | xargs -0 cksum | qdeck_among_inputs | xargs -0 rm -f
)

qdeck_copy_out() {
  qdeck_missed=0
  for qdeck_each; do
    if qdeck_exists "$qdeck_each"; then
      qdeck_copy "$QDECK_FOLDER" -H "$qdeck_each" || qdeck_missed=1
    else
      qdeck_say "copy_out: nothing that the command wrote matches $qdeck_each"
    fi
  done
  return $qdeck_missed
}

# The command gets a folder inside ours, so nothing that it does to its own can redirect the clean-up.
qdeck_make_scratch() {
  case $qdeck_root in /*) ;; *) qdeck_root=$QDECK_FOLDER/$qdeck_root ;; esac
  qdeck_label=$(printf %s "$QDECK_JOB_ID" | tr -c 'A-Za-z0-9._-' _)
  if ! { mkdir -p "$qdeck_root" && qdeck_made=$(mktemp -d "${qdeck_root%/}/$qdeck_prefix$qdeck_label-XXXXXX"); }; then
    qdeck_say "can't make a folder in $qdeck_root on $(uname -n)"
    return 1
  fi
  readonly qdeck_made
  export QDECK_SCRATCH="$qdeck_made/work"
  printf 'job=%s\ntag=%s\nfolder=%s\n' "$QDECK_JOB_ID" "$qdeck_tag" "$QDECK_FOLDER" >"$qdeck_made/$qdeck_marker" &&
    mkdir "$QDECK_SCRATCH" && return
  rm -rf "$qdeck_made"
  return 1
}

qdeck_remove_scratch() {
  cd "$QDECK_FOLDER" 2>/dev/null || cd /
  qdeck_exists "$qdeck_made" || return 0
  if [ -L "$qdeck_made" ] || ! grep -Fqx "tag=$qdeck_tag" "$qdeck_made/$qdeck_marker" 2>/dev/null; then
    qdeck_say "$qdeck_made is no longer the folder that the job made, so it is left alone"
  elif ! rm -rf "$qdeck_made/work" 2>/dev/null || ! rm -rf "$qdeck_made"; then
    find "$qdeck_made" -type d ! -perm -700 -exec chmod u+rwx {} \;
    rm -rf "$qdeck_made"
  fi
}

qdeck_stage_in() {
  qdeck_inputs qdeck_copy_in && qdeck_uploads qdeck_copy_uploads || return
  qdeck_shielded qdeck_note_inputs 2>/dev/null || :
}

qdeck_stage_out() {
  qdeck_exists "$QDECK_SCRATCH" || { qdeck_say "the command removed its scratch folder"; return 0; }
  cd "$QDECK_SCRATCH" || return
  qdeck_drop_unchanged 2>/dev/null
  qdeck_outputs qdeck_copy_out
}

qdeck_run_staged() {
  qdeck_make_scratch || { qdeck_status=73; return; }
  if qdeck_stage_in && qdeck_restore && cd "$QDECK_SCRATCH"; then
    qdeck_supervise
    qdeck_after_command || qdeck_lost=1
    # Marked first, in case the scheduler's patience ends before the copy does.
    touch "$qdeck_made/$qdeck_kept" 2>/dev/null
    qdeck_shielded qdeck_stage_out || qdeck_lost=1
  else
    qdeck_must_stop || qdeck_say "the inputs could not be copied to scratch, so the command was not run"
    qdeck_status=66
  fi
  if [ -n "$qdeck_lost" ]; then
    qdeck_say "copying back failed; the data is kept on $(uname -n) in $QDECK_SCRATCH"
  else
    qdeck_shielded qdeck_remove_scratch
  fi
  cd "$QDECK_FOLDER" 2>/dev/null
}
