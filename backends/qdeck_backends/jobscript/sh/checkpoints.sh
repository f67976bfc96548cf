# Checkpoints: whole sets of files in $qdeck_saves/current and previous. A set is copied aside, checked, then renamed.
# qdeck_checkpoints calls its argument with the job's patterns.

qdeck_save_at=$((qdeck_began + qdeck_every)) qdeck_paused=

# A line for each file: device and inode, second of the last change, size, exact time, name.
qdeck_signature() {
  for qdeck_each; do
    [ -e "$qdeck_each" ] || continue
    find -L "./$qdeck_each" -type f -exec stat -L -c '%d:%i %Y %s %y %n' {} + ||
      find -L "./$qdeck_each" -type f -exec stat -L -f '%d:%i %m %z %Fm %N' {} +
  done 2>/dev/null | sort
}

qdeck_checksums() {
  for qdeck_each; do [ ! -e "$qdeck_each" ] || find -L "./$qdeck_each" -type f -exec cksum {} +; done 2>/dev/null | sort
}

qdeck_copy_aside() {
  for qdeck_each; do [ ! -e "$qdeck_each" ] || qdeck_copy "$qdeck_saves/new" -L "$qdeck_each" || return; done
}

qdeck_is_being_written() {
  [ -d /proc/self/fd ] || return
  {
    for qdeck_pid in $(qdeck_family); do
      find "/proc/$qdeck_pid/fd" -type l -perm -200 -exec stat -L -c 'open %d:%i' {} +
    done 2>/dev/null
    printf '%s\n' "$qdeck_before"
  } | awk '$1 == "open" { open[$2] = 1 } $1 in open { found = 1 } END { exit !found }'
}

# Waits for the writer to close the files. One that keeps them open must leave them unchanged for some seconds.
qdeck_settle() {
  qdeck_before=$(qdeck_checkpoints qdeck_signature) qdeck_first=$qdeck_before qdeck_polls=15
  while qdeck_is_being_written; do
    [ -z "$qdeck_paused" ] || return 1
    [ $((qdeck_polls -= 1)) -gt 0 ] || { [ "$qdeck_before" = "$qdeck_first" ]; return; }
    qdeck_nap
    qdeck_before=$(qdeck_checkpoints qdeck_signature)
  done
}

qdeck_is_unchanged() { [ "$qdeck_before" = "$(qdeck_checkpoints qdeck_signature)" ]; }

# Status 2 if the files changed while they were read, and 1 if they can't be written.
qdeck_try_save() {
  qdeck_settle || return 2
  [ -n "$qdeck_before" ] && [ "$qdeck_before" != "$(cat "$qdeck_made/saved" 2>/dev/null)" ] || return 0
  rm -rf "$qdeck_saves/new" && mkdir -p "$qdeck_saves/new" || return 1
  if ! qdeck_checkpoints qdeck_copy_aside; then
    rm -rf "$qdeck_saves/new"
    qdeck_is_unchanged && return 1 || return 2
  fi
  # Writes through mmap leave a file's times alone.
  qdeck_sums=$(qdeck_checkpoints qdeck_checksums)
  if ! qdeck_is_unchanged || [ "$qdeck_sums" != "$(cd "$qdeck_saves/new" && qdeck_checkpoints qdeck_checksums)" ]; then
    rm -rf "$qdeck_saves/new"
    return 2
  fi
  # A writer that died meanwhile has closed its files, finished or not.
  [ -z "$qdeck_running" ] || [ -n "$(qdeck_family)" ] || { rm -rf "$qdeck_saves/new"; return 0; }
  if [ -d "$qdeck_saves/current" ]; then
    rm -rf "$qdeck_saves/previous" && mv "$qdeck_saves/current" "$qdeck_saves/previous" || return 1
  fi
  mv "$qdeck_saves/new" "$qdeck_saves/current" && qdeck_after_save || return 1
  printf '%s\n' "$qdeck_before" 2>/dev/null >"$qdeck_made/saved"
  return 0
}

# For files that are replaced faster than they can be copied.
qdeck_try_save_paused() {
  qdeck_paused=$(qdeck_family)
  kill -s STOP $qdeck_paused 2>/dev/null
  qdeck_try_save
  qdeck_result=$?
  kill -s CONT $qdeck_paused 2>/dev/null
  [ "$qdeck_result" -ne 2 ] || qdeck_nap
  return $qdeck_result
}

qdeck_save() {
  for qdeck_how in '' _paused _paused _paused; do
    qdeck_shielded "qdeck_try_save$qdeck_how"
    case $? in
      0) return 0 ;;
      1) qdeck_say "the checkpoint could not be saved in $qdeck_saves"; return 1 ;;
    esac
    [ -z "$qdeck_stop" ] || [ -z "$qdeck_how" ] || break
  done
  qdeck_say "the checkpoint kept changing while it was read, so the one before stands"
  return 2
}

qdeck_meanwhile() {
  [ "${qdeck_now:-0}" -ge "$qdeck_save_at" ] || return
  qdeck_pause=$qdeck_every
  qdeck_save || [ "$qdeck_pause" -le 60 ] || qdeck_pause=60
  qdeck_now=$(qdeck_shielded date +%s)
  qdeck_save_at=$((qdeck_now + qdeck_pause))
}

qdeck_before_stop() { qdeck_save; }

# A command that was killed may have been in the middle of writing, unless the files had been still for a while.
qdeck_after_command() {
  if [ -n "$qdeck_signalled" ] || { [ -z "$qdeck_ending" ] && [ "$qdeck_status" -gt 128 ]; }; then
    qdeck_before=$(qdeck_shielded qdeck_checkpoints qdeck_signature)
    if printf '%s\n' "$qdeck_before" | awk -v end="${qdeck_ended_at:-0}" '$2 + 1 >= end { late = 1 } END { exit !late }'; then
      [ "$qdeck_before" = "$(cat "$qdeck_made/saved" 2>/dev/null)" ] ||
        qdeck_say "the command was killed just as it wrote its checkpoint, so the one before stands"
      return 0
    fi
  fi
  qdeck_save
  [ $? -ne 1 ]
}

qdeck_restore() {
  for qdeck_set in "$qdeck_saves/current" "$qdeck_saves/previous"; do
    [ -d "$qdeck_set" ] || continue
    (cd "$qdeck_set" && qdeck_copy "$QDECK_SCRATCH" -L .) || return
    qdeck_say "resuming from the checkpoint in $qdeck_set"
    break
  done
  (cd "$QDECK_SCRATCH" && qdeck_checkpoints qdeck_signature >"$qdeck_made/saved")
}
