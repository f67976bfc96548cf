# shellcheck shell=sh
# shellcheck disable=SC2016 # The $ signs in single quotes are awk's.
# Runs on the login host, with the wanted job numbers on stdin; with none, it gives what the owner ended since then.
# Records are appended as jobs end. So read just enough of the file's end to reach back to `since` (2 GiB at most), and
# hand qacct only the wanted lines. The first line printed has the end of the oldest record that was looked at.
since=$1 begin=$2 owner=$3 masters=$4
file=$SGE_ROOT/${SGE_CELL:-default}/common/accounting
# Open Cluster Scheduler 9 writes lines of JSON, and a site that has upgraded has both files.
# shellcheck disable=SC3013 # Every sh in use has -nt.
[ ! -e "$file.jsonl" ] || [ "$file" -nt "$file.jsonl" ] || file=$file.jsonl
[ -r "$file" ] || exec qacct ${masters:+"$masters"} -j ${owner:+-o "$owner"} -b "$begin"

fields='
function member(name,  text) {
    if (!match($0, "\"" name "\": *\"?[^\",}]*")) return ""
    text = substr($0, RSTART, RLENGTH)
    sub(/^[^:]*: *"?/, "", text)
    return text
}
{
    if (substr($0, 1, 1) == "{") {
        is_whole = /}$/; user = member("owner"); number = member("job_number"); end = member("end_time") + 0
    } else {
        is_whole = NF > 40; user = $4; number = $6; end = $11 + 0
    }
    while (end > 1e11) end /= 1000
}'
ending() { if [ "$bytes" ]; then tail -c "$bytes" "$file" | tail -n +2; else cat "$file"; fi; }

numbers=$(cat)
words=${numbers:-$owner}
# awk is many times slower than qacct, and grep many times faster, so awk sees only the lines that may be wanted.
candidates() {
    if [ -z "$words" ] || [ ${#words} -gt 100000 ]; then
        ending
    elif [ "$bytes" ]; then
        ending | LC_ALL=C grep -aFw -e "$words"
    else
        LC_ALL=C grep -aFw -e "$words" "$file"
    fi
}

size=$(wc -c <"$file") || exit
for bytes in 4194304 8388608 16777216 33554432 67108864 134217728 268435456 536870912 1073741824 2147483647; do
    [ $((size)) -gt $bytes ] || { bytes=; break; }
    # A node that was cut off reports late, so one old record proves nothing.
    reach=$(ending 2>/dev/null | sed 200q | awk -F: "$fields"' end > last { last = end } END { printf "%d", last }')
    [ "$reach" -eq 0 ] || [ "$reach" -ge "$since" ] || break
done
if [ "$bytes" ]; then
    echo "reach $reach"
else
    awk -F: "$fields"' is_whole && end { first = end; exit } END { printf "reach %d whole\n", first }' "$file"
fi
{ [ -z "$numbers" ] || echo "$numbers"; echo records; candidates; } | awk -F: -v since="$since" -v owner="$owner" '
    !records { if ($0 == "records") records = 1; else { wanted[$0]; some = 1 }; next }'"$fields"'
    is_whole && (some ? number in wanted : (owner == "" || user == owner) && end >= since)' |
    qacct -f /dev/stdin ${masters:+"$masters"} -j
