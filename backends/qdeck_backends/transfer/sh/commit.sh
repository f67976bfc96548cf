# shellcheck shell=sh
# Moves the upload in $1 into the current folder, and keeps the files that it replaces in $2.
# A file keeps its name until one rename gives that to the new file, so a cut can't leave a name with no file.
incoming=$1 replaced=$2

# This and `merge` are given the same two folders as `check`.
keep() (
  for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    name=$2/${path##*/}
    if [ -d "$path" ] && [ -d "$name" ]; then
      keep "$path" "$name" || exit
    elif [ -f "$path" ] && { [ -e "$name" ] || [ -L "$name" ]; }; then
      [ -d "$replaced" ] || { mkdir -p "${replaced%/*}" && mkdir -m 700 "$replaced"; } || exit
      [ -d "$replaced/$2" ] || mkdir -p "$replaced/$2" || exit
      # Not every file system has hard links.
      ln -fP "$name" "$replaced/$name" 2>/dev/null || cp -fPR "$name" "$replaced/$name" || exit
    fi
  done
)

merge() (
  for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    name=$2/${path##*/}
    [ -d "$path" ] || continue
    [ -d "$name" ] || continue
    if [ -w "$name" ]; then
      # The folder may be on another file system, where mv removes the old file and then copies the new one.
      part=$name/.qdeck-part-${incoming##*/}
      mv "$path" "$part" && merge "$part" "$name" && rmdir "$part" && continue
      rm -rf "$part"
      exit 1
    fi
    merge "$path" "$name" && rmdir "$path" || exit
  done
  find "$1" -mindepth 1 -maxdepth 1 -exec sh -c 'mv -f "$@" "$0/"' "$2" {} +
)

check "$incoming" . || exit
keep "$incoming" . || { rm -rf "$replaced"; exit 1; }
merge "$incoming" . && rmdir "$incoming"
