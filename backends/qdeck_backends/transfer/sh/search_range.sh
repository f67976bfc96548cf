# shellcheck shell=sh
# Prints the file's size, and then the matching lines of two parts of a range, each after its offset and a colon.
# `edge` goes before and after each part. It always matches, so the output shows whether grep got to the end.
file=$1 start=$2 read_size=$3 first_reads=$4 second_reads=$5 edge=$6 patterns=$7 most=$8
[ -e "$file" ] || exit 3
[ -f "$file" ] && [ -r "$file" ] || exit 4
wc -c <"$file" || exit
search() {
    {
        printf %s "$edge"
        # The first dd only seeks.
        { dd bs=1 skip="$1" count=0 && dd bs="$read_size" count="$2"; } <"$file" 2>/dev/null &&
            printf '%s\n' "$edge"
    } | LC_ALL=C GREP_OPTIONS='' grep -abE -e "$patterns"
}
# The parts are searched side by side, and the second one's lines wait in the pipe.
{ [ "$second_reads" -eq 0 ] || search $((start + first_reads * read_size)) "$second_reads"; } |
    { search "$start" "$first_reads"; printf '\n-\n'; cat; } | head -c "$most"
