# shellcheck shell=sh
# Putting results in the job's folder. Each is copied into a hidden folder beside its place, and then renamed.

# Shared with the rest of the job's script:
: "${qdeck_beginning?}" "${qdeck_failed?}" "${qdeck_is_beside?}" "${qdeck_label?}" "${qdeck_noted?}"
: "${qdeck_rescue?}"

qdeck_put_files() { qdeck_cp "$@" "$qdeck_part/"; }
qdeck_put_links() { cp -fPR "$@" "$qdeck_part/"; }
qdeck_put_absolute_links() {
  for qdeck_each; do ln -s "$(realpath "$qdeck_each")" "$qdeck_part/${qdeck_each##*/}" || return; done
}

# Runs $1 with those of the names whose copies have not been renamed yet, if there are any.
qdeck_with_waiting() {
  qdeck_callee=$1
  shift
  for qdeck_each; do
    shift
    ! qdeck_exists "$qdeck_part/${qdeck_each##*/}" || set -- "$@" "$qdeck_each"
  done
  [ $# -eq 0 ] || $qdeck_callee "$@"
}

# $1 is mv's option, and $2 the folder that stands for the job's.
qdeck_rename() {
  qdeck_option=$1 qdeck_to=$2/${3%/*}/
  shift 2
  for qdeck_each; do
    shift
    set -- "$@" "$qdeck_part/${qdeck_each##*/}"
  done
  mv "$qdeck_option" "$@" "$qdeck_to"
}

qdeck_add_names() { qdeck_lines "$1"; shift; printf 'f %s\n' "$@" | qdeck_parse; }

qdeck_note_failures() {
  [ "$qdeck_put" = qdeck_put_files ] && qdeck_failed=. qdeck_undelivered=$(qdeck_add_names "$qdeck_undelivered" "$@") ||
    qdeck_unlinked=$(qdeck_add_names "$qdeck_unlinked" "$@")
}

# Of these files in the job's folder, lists those that changed since the job began, and hold something that this run
# has neither started from, nor written before, nor is about to write. Another task's result counts even as an input,
# unless this run only added to it.
qdeck_written_by_others() {
  qdeck_recent=$(cd "$qdeck_into" && find "$@" -prune -type f -cnewer "$qdeck_beginning" -exec cksum {} + 2>/dev/null | qdeck_parse)
  [ -n "$qdeck_recent" ] || return 0
  qdeck_recent=$({
    cat "${qdeck_task_results:-/dev/null}" "${qdeck_saves:-$qdeck_made}/written" 2>/dev/null
    qdeck_checksums "$qdeck_recent"
  } | qdeck_not_among "$qdeck_recent")
  qdeck_not_among "$qdeck_recent" <"$qdeck_noted"
  qdeck_recent=$(qdeck_among "$qdeck_recent" <"$qdeck_noted")
  [ -n "$qdeck_recent" ] && [ -n "$qdeck_task_results" ] || return 0
  qdeck_recent=$(find "${qdeck_task_results%/*}" -type f -exec cat {} + 2>/dev/null | qdeck_among "$qdeck_recent")
  qdeck_in_batches qdeck_print_not_appended "$qdeck_recent" | qdeck_parse
}

qdeck_print_not_appended() {
  for qdeck_each; do
    qdeck_size=$(wc -c <"$qdeck_into/$qdeck_each")
    head -c $((qdeck_size)) "$qdeck_each" | cmp -s - "$qdeck_into/$qdeck_each" || printf 'f %s\n' "$qdeck_each"
  done
}

# Of these files in the job's folder, lists those in $qdeck_earlier that this run is about to replace with other data.
qdeck_earlier_parts() {
  [ -n "$qdeck_earlier" ] || return 0
  qdeck_present=$(cd "$qdeck_into" && qdeck_sum_batch "$@" | qdeck_parse | qdeck_among "$qdeck_earlier")
  qdeck_checksums "$qdeck_present" | qdeck_not_among "$qdeck_present"
}

# They are not moved, so that a job which is killed here leaves no name without a file.
qdeck_keep_displaced() {
  qdeck_aside=$qdeck_rescue/replaced/${1%/*}/
  mkdir -p "$qdeck_aside" || qdeck_is_stuck=1
  for qdeck_each; do
    ln -fP "$qdeck_into/$qdeck_each" "$qdeck_aside" 2>/dev/null || qdeck_cp "$qdeck_into/$qdeck_each" "$qdeck_aside" ||
      qdeck_is_stuck=1
  done
}

# Tasks take turns, so that none replaces a file that another puts there meanwhile.
qdeck_replace() {
  [ -z "$qdeck_has_siblings" ] || qdeck_lock "$qdeck_beginning.lock"
  qdeck_theirs=$(qdeck_written_by_others "$@") qdeck_ours=$(qdeck_earlier_parts "$@") qdeck_is_stuck=
  qdeck_in_batches qdeck_keep_displaced "$(qdeck_lines "$qdeck_theirs" "$qdeck_ours")"
  if [ -z "$qdeck_is_stuck" ]; then
    [ -z "$qdeck_theirs" ] || qdeck_displaced=$(qdeck_lines "$qdeck_displaced" "$qdeck_theirs")
    [ -z "$qdeck_ours" ] || qdeck_superseded=$(qdeck_lines "$qdeck_superseded" "$qdeck_ours")
    qdeck_rename -f "$qdeck_into" "$@"
  fi
  [ -z "$qdeck_has_siblings" ] || rmdir "$qdeck_beginning.lock" 2>/dev/null
}

# What the user didn't ask for replaces nothing.
qdeck_put_beside() {
  qdeck_differing=
  for qdeck_file; do
    if cmp -s "$qdeck_file" "$qdeck_into/$qdeck_file"; then rm -f "$qdeck_part/${qdeck_file##*/}"; else qdeck_differing=1; fi
  done
  [ -n "$qdeck_differing" ] && mkdir -p "$qdeck_rescue/${1%/*}" || return
  qdeck_is_beside=1
  qdeck_with_waiting qdeck_rename_beside "$@"
}

qdeck_rename_beside() { qdeck_rename -f "$qdeck_rescue" "$@"; }

qdeck_empty_part() { rm -rf "$qdeck_part" && mkdir "$qdeck_part"; } 2>/dev/null

qdeck_deliver_batch() {
  qdeck_part=$qdeck_into/${1%/*}/$qdeck_part_name
  if "$qdeck_put" "$@"; then
    qdeck_rename -n "$qdeck_into" "$@" 2>/dev/null
    qdeck_with_waiting "$qdeck_on_clash" "$@"
    qdeck_with_waiting qdeck_note_failures "$@"
  elif qdeck_empty_part; [ $# -gt 1 ]; then
    for qdeck_single; do qdeck_deliver_batch "$qdeck_single"; done
  elif qdeck_exists "$1"; then
    qdeck_note_failures "$1"
  fi
}

# shellcheck disable=SC2174 # Only the innermost folders are private.
qdeck_private_batch() { (cd "$qdeck_into" && mkdir -p -m 700 "$@") 2>/dev/null; }
qdeck_remove_batch() { (cd "$qdeck_into" && rm -rf "$@") 2>/dev/null; }

# Copies the list $1 from the current folder to $2. $3 is called with the names that are taken there.
# Links with the word l are made absolute. A failure sets qdeck_failed.
qdeck_deliver() {
  [ -n "$1" ] || return 0
  qdeck_into=$2 qdeck_on_clash=$3 qdeck_part_name=.qdeck-part-$qdeck_label
  qdeck_parts=$(qdeck_parents "$(qdeck_only fnla "$1")" "/$qdeck_part_name")
  qdeck_in_batches qdeck_private_batch "$(qdeck_only p "$1")"
  qdeck_in_batches qdeck_mkdir_batch "$(qdeck_only dp "$1"; qdeck_lines "$qdeck_parts")"
  for qdeck_kind in fn:files a:links l:absolute_links; do
    qdeck_put=qdeck_put_${qdeck_kind#*:}
    qdeck_entries=$(qdeck_only "${qdeck_kind%:*}" "$1") || qdeck_failed=.
    qdeck_in_batches qdeck_deliver_batch "$qdeck_entries" by-folder
  done
  qdeck_in_batches qdeck_remove_batch "$qdeck_parts"
}
