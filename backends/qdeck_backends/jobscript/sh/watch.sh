# shellcheck shell=sh
# Runs on the login host, and looks at files when it is told to. Arguments: the code of read_records.sh, another name
# for /dev/null, and the most seconds to live. Each line of input is a path, or one of these:
#   watch       the paths since the last such line are the ones to look at
#   look        print their sizes, or `same` if those are as at the last look
#   read BYTES  print the end of each of the paths since the last such line
# A line with $2 ends each answer.
reader=$1 separator=$2 lifetime=$3 leader=$PPID
export LC_ALL=C
set -f
IFS='
'

sizes() {
  opened=
  for file do
    shift
    # NFS remembers that a name was missing until its folder is opened again.
    if [ ! -f "$file" ] && [ "${file%/*}" != "$opened" ]; then
      opened=${file%/*}
      for folder in "${opened%/*/*}" "${opened%/*}" "$opened"; do [ -d "$folder" ] && true <"$folder"; done
    fi
    [ ! -f "$file" ] || set -- "$@" "$file"
  done
  # wc opens each file, which has NFS ask for its size anew.
  [ $# -eq 0 ] || exec wc -c "$@"
}

# shellcheck disable=SC2086 # They are lists of paths, a line each.
serve() {
  named='' watched='' last=''
  while read -r line; do
    case $line in
      /*) named=$named$line$IFS; continue ;;
      watch) watched=$named named=''; continue ;;
      look)
        found=$(sizes $watched)
        if [ "$found" = "$last" ]; then echo same; else printf '%s\n' "$found"; fi
        last=$found
        ;;
      read*) sh -c "$reader" sh "${line#read }" "$separator" $named; named= ;;
    esac
    printf '\n%s\n' "$separator"
  done
}

# A look may hang on a mount, so other processes end them all: when the input closes, or else when the time is up,
# since a link that is cut may never close it.
end_all() { kill -s KILL -- "-$leader" || kill -s KILL $$; }
exec 2>/dev/null
{ sleep "$lifetime"; end_all; } >/dev/null &
{ cat; end_all; } | { serve; end_all; }
