# shellcheck shell=sh
# Prints the file's size, and then the lines of a range that match, each after its offset and a colon.
# `edge` goes before and after the range. It always matches, so the output shows whether grep got to the end.
file=$1 start=$2 read_size=$3 reads=$4 edge=$5 patterns=$6 most=$7
[ -e "$file" ] || exit 3
[ -f "$file" ] && [ -r "$file" ] || exit 4
wc -c <"$file" || exit
{
    printf %s "$edge"
    # The first dd only seeks.
    { dd bs=1 skip="$start" count=0 && dd bs="$read_size" count="$reads"; } <"$file" 2>/dev/null &&
        printf '%s\n' "$edge"
} | LC_ALL=C GREP_OPTIONS='' grep -abE -e "$patterns" | head -c "$most"
