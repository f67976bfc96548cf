# shellcheck shell=sh
# Moves the upload in $1 into the current folder, and the files that it replaces into $2.
incoming=$1 replaced=$2

# It is given the same two folders as `check`.
merge() (
  for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    name=$2/${path##*/}
    if [ -d "$path" ] && [ -d "$name" ]; then
      # A link may lead to another file system, to which a move is a slow copy.
      if [ -L "$name" ]; then
        mv "$path" "$name/.qdeck-part-$$" || exit
        path=$name/.qdeck-part-$$
      fi
      merge "$path" "$name" && rmdir "$path" || exit
    elif [ -f "$path" ] && { [ -e "$name" ] || [ -L "$name" ]; }; then
      [ -d "$replaced" ] || { mkdir -p "${replaced%/*}" && mkdir -m 700 "$replaced"; } || exit
      [ -d "$replaced/$2" ] || mkdir -p "$replaced/$2" || exit
      # With a hard link, a lost connection can't leave the name with no file. Not every file system has them.
      ln -fP "$name" "$replaced/$name" 2>/dev/null || mv -f "$name" "$replaced/$name" || exit
    fi
  done
  find "$1" -mindepth 1 -maxdepth 1 -exec sh -c 'mv -f "$@" "$0/"' "$2" {} +
)

check "$incoming" . && merge "$incoming" . && rmdir "$incoming"
