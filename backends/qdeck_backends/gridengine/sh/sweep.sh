# shellcheck shell=sh
# Once a job has left the queue its secrets go. The rest stays for a month, for a daemon that lost the reply.
# Lists are read whole, because under bash `read` gives up after the site's TMOUT.
cd "$1" 2>/dev/null || exit 0
old=$({ find . -mindepth 2 -maxdepth 2 -name secrets -mmin +10; find . -mindepth 1 -maxdepth 1 -type d -mtime +30; } |
    grep -x '[./A-Za-z0-9_-]*')
[ "$old" ] || exit 0
queued=$(qstat -xml -s a -u "$2") || exit
case $queued in *'</job_info>') ;; *) exit 1 ;; esac
queued=$(printf '%s\n' "$queued" | sed -n 's/.*<JB_job_number>\([0-9]*\)<.*/ \1 /p' | uniq)
for path in $old; do
    folder=${path%/secrets}
    # A line of a filter's banner can be a number too.
    numbers=$(sed -n 's/^\([0-9][0-9]*\)\(\..*\)\{0,1\}$/\1/p' "$folder/id" 2>/dev/null)
    for number in $numbers; do
        case $queued in *" $number "*) continue 2 ;; esac
    done
    if [ "$path" != "$folder" ]; then
        # Without an id the job may still be uploading, or queued after a lost reply.
        [ -z "$numbers" ] || rm -f "$path"
    else
        rm -f "$folder/id" "$folder/secrets" "$folder/script" "$folder/indexes" "$folder/limit"
        rm -f "$folder"/exit.* "$folder"/after.* "$folder"/parked.* "$folder/predecessors" "$folder/record"
        rmdir "$folder" 2>/dev/null
    fi
done
exit 0
