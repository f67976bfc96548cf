#!/bin/sh
# Runs on the machine, beside job/, which HTCondor sends back whole. This keeps it to what the job made or changed, and
# sends through chirp what HTCondor would lose. $2 is the job's id, and $3 the name that an array shares with its
# restarts. Each line that is printed is a warning.
cd "${0%/*}" || exit 0
unset TMOUT
PATH=$PATH:${_CONDOR_BIN:-/usr/bin}/../libexec/condor:${_CONDOR_BIN:-/usr/bin}/../libexec
sandbox=$(pwd -P) id=$2 array=$3

note_inputs() {
  find job -type f -print0 >.qdeck-inputs
  : >.qdeck-began
  until touch .qdeck-now || exit; [ -n "$(find .qdeck-now -newer .qdeck-began)" ]; do sleep 0.01 || sleep 1; done
}

# HTCondor holds a job whose output has a link to a folder, a file that can't be read, or anything else that is no file.
# Links into the sandbox get their data first, as that may be an input, or lie outside job/.
drop_all_but_results() {
  mkdir -p job
  find job -type d ! -perm -700 -exec chmod u+rwx {} \; -o -type f ! -perm -400 -exec chmod u+r {} +
  find job -type l -exec sh -c '
    sandbox=$1
    shift
    for link; do
      target=$(realpath -e "$link") || continue
      case $sandbox/$link in "$target"/*) continue ;; esac
      case $target in "$sandbox"/*) ;; *) continue ;; esac
      rm -rf .qdeck-copy
      cp -pRL "$link" .qdeck-copy
      [ ! -e .qdeck-copy ] || { rm "$link" && mv .qdeck-copy "$link"; }
    done' sh "$sandbox" {} +
  [ ! -s .qdeck-inputs ] ||
    xargs -0 sh -c 'find "$@" -prune -type f ! -cnewer .qdeck-began -exec rm -f {} +' sh <.qdeck-inputs
  dropped=$(find job -type l ! -exec test -f {} \; -print | head -n 3 | cut -b 5-120 | paste -s -d , -)
  [ -z "$dropped" ] || echo "HTCondor can't send back links to folders, or broken ones, so it left out links such as $dropped."
  find job ! -type d ! -type f ! -exec test -f {} \; -exec rm -f {} \;
} 2>/dev/null

drop_our_own() {
  rm -rf job/qdeck-checkpoints
  [ ! -e .qdeck-unsent ] || mv job/.qdeck/records .qdeck-records
  rm -rf job/.qdeck
  [ ! -d .qdeck-records ] || { mkdir job/.qdeck && mv .qdeck-records job/.qdeck/records; }
} 2>/dev/null

chirp() { condor_chirp "$@" </dev/null >/dev/null 2>&1; }
put() { chirp put -perm "$([ -x "$1" ] && echo 755 || echo 644)" "$1" "$2"; }
ad() { sed -n "s/^$1 = //p" "$_CONDOR_JOB_AD"; }
find_results() { find . -path ./.qdeck -prune -o -path ./qdeck-checkpoints -prune -o ! -type d "$@"; }
results() { find_results -print; }

# The name under which the version $2 (`before` or `from`) of the file $1 is kept. A name has at most 255 bytes.
aside() {
  name=${1##*/}
  [ "$(printf %s "$name" | wc -c)" -le 200 ] ||
    name=$(printf %s "$name" | LC_ALL=C tr -cd ' -~' | cut -b 1-150)-$(printf %s "$name" | cksum | cut -d ' ' -f 1)
  printf '%s\n' "${1%/*}/$name.$2-$stamp"
}

# Gives our result $1 another name, and prints that.
step_aside() { new=$(aside "$1" from) && mv "$1" "$new" && printf '%s\n' "${new#./}"; }

# The results under the folder $1 whose names the job's folder has already. A folder is named if that has a file there.
replacements() (
  export LC_ALL=C
  taken=$(mktemp "$sandbox/.qdeck-taken.XXXXXX") || exit
  # In 23.9 this exits with 1 even when it works.
  condor_chirp getdir "$1" </dev/null >"$taken" 2>/dev/null
  for each in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    case $each in ./.qdeck | ./qdeck-checkpoints | *[[:cntrl:]]*) continue ;; esac
    if [ -d "$each" ]; then printf 'd %s\n' "$each"; elif [ -f "$each" ]; then printf 'f %s\n' "$each"; fi
  done | awk '
    BEGIN { while ((getline line <ARGV[1]) > 0) taken[line]; ARGC = 1 }
    { name = $0; sub(/.*\//, "", name) }
    name in taken' "$taken" | while IFS= read -r line; do
    each=${line#? }
    if [ -d "$each" ] && is_folder_there "$each"; then replacements "$each"; else printf '%s\n' "$each"; fi
  done
)

is_folder_there() { chirp access "$1/." f; }

is_written_by_another() {
  changed=$(condor_chirp stat "$1" </dev/null 2>/dev/null | sed -n 's/^ctime: *//p')
  changed=$(date -d "$changed" +%s 2>/dev/null) && [ "$changed" -ge "${began:-0}" ] || return
  # An upload can be from the very second of the submit.
  [ "$changed" != "$began" ] || ! tr '\000' '\n' <../.qdeck-inputs | grep -Fqx "job/${1#./}" || return
  holds_other_data "$1" && ! grep -Fqsx "$(cksum 2>/dev/null <../.qdeck-theirs) $1" ../.qdeck-written
}

holds_other_data() {
  rm -f ../.qdeck-theirs
  ! { chirp fetch "$1" ../.qdeck-theirs && cmp -s "$1" ../.qdeck-theirs; }
}

# A result of the run that this one resumed from, which the command had no means to add to.
is_earlier_part() {
  cut -d ' ' -f 2- ../.qdeck-earlier | sed 's/%p/%/g' | grep -Fqx "$1" && holds_other_data "$1"
}

# A file that was in a shared folder before the job, which never got it and so had no means to add to it.
is_unseen() {
  [ -n "$(ad QdeckSharesFolder)" ] && ! tr '\000' '\n' <../.qdeck-inputs | grep -Fqx "job/${1#./}" &&
    holds_other_data "$1" && ! grep -Fqsx "$(cksum 2>/dev/null <../.qdeck-theirs) $1" ../.qdeck-written
}

# An array began with its first submit, even after a restart, so each task notes the results that are its own to replace.
note_task_results() {
  notes=.qdeck/records/$array
  chirp access .qdeck/records w || return
  if ! chirp access "$notes.began" f; then
    echo "$began" >../.qdeck-first && put ../.qdeck-first "$notes.began"
  elif chirp fetch "$notes.began" ../.qdeck-first && first=$(cat ../.qdeck-first) && [ "$first" -lt "$began" ]; then
    began=$first
  fi
  ! chirp access "$notes.$is_task" f || chirp fetch "$notes.$is_task" ../.qdeck-written
  cat ../.qdeck-sums ../.qdeck-written |
    awk '{ name = $0; sub(/^[0-9]+ [0-9]+ /, "", name) } !seen[name]++' >../.qdeck-writing &&
    put ../.qdeck-writing "$notes.$is_task"
} 2>/dev/null

# HTCondor brings the files that are new to the folder, and would write one run's over another's that ends with it. So
# each run first adds a claim for each result to one list: TIME SUBMIT TASK CHECKSUM SIZE NAME. This prints the names that
# another run has claimed before for other data, each after a word:
#   wanted  Only the first claimant may leave the name to HTCondor. Once its file is there, `take_name` can keep it aside.
#   coming  Several began by claiming it for the same data, so none of them gave way. Even if one's file is there,
#           another's may still be written over it, so this run must not take the name at all. The same goes for a name
#           that one run has for a file and another for a folder.
# The claims of this task's earlier runs don't count, nor those that other submits made before it began.
claim_names() (
  export LC_ALL=C
  claims=.qdeck/records/claims own="$(date +%s) $(ad QdeckTag | tr -d '"') ${is_task:--}"
  chirp access .qdeck/records w || exit
  # Chirp appends in blocks, between which another run's can land. Empty lines keep each claim inside one block.
  awk -v own="$own" '{
    line = own " " $0 "\n"
    if (used + length(line) > 4096) { while (used++ < 4096) print ""; used = 0 }
    printf "%s", line
    used += length(line)
  }' ../.qdeck-sums >../.qdeck-claims
  # Runs whose files are still on their way made the latest claims, so only the end of the list is read.
  from=$(($(size_in_folder $claims) - 16 * $(wc -c <../.qdeck-claims) - 1048576))
  [ "$from" -gt 0 ] || from=0
  chirp put -mode wca -perm 644 ../.qdeck-claims $claims || exit
  condor_chirp read -offset "$from" $claims $(($(size_in_folder $claims) - from)) </dev/null |
    awk -v own="$own" -v began="${began:-0}" '
      BEGIN { split(own, ours, " ") }
      NF < 6 { next }
      { data = $4 " " $5; name = $0; sub(/^[^ ]+ [^ ]+ [^ ]+ [^ ]+ [^ ]+ /, "", name) }
      $2 == ours[2] && $3 == ours[3] {
        if ($1 != ours[1]) next
        for (above = name; sub(/\/[^\/]*$/, "", above); ) if (above in first) print "coming " above
        if (name in folders || (name in repeated && (first[name] != data || name in differs))) print "coming " name
        else if (name in first && (first[name] != data || name in differs)) print "wanted " name
        next
      }
      $2 != ours[2] && $1 < began { next }
      { for (above = name; sub(/\/[^\/]*$/, "", above); ) folders[above] }
      !(name in first) { first[name] = data; next }
      first[name] != data { differs[name]; next }
      !(name in differs) { repeated[name] }'
) 2>/dev/null

size_in_folder() {
  condor_chirp stat "$1" </dev/null | awk '$1 == "size:" { size = $2 } END { print size == "" ? 0 : size }'
}

# Gives new names to the results that are still here and that `claim_names` called $1, and prints the first of them.
give_way() {
  sed -n "s/^$1 //p" ../.qdeck-contested | while IFS= read -r file; do
    [ ! -e "$file" ] || step_aside "$file"
  done | sed -n 1p
}

# Gives the file that the job's folder has as $1 a second name, which is left in $kept.
keep_theirs() { kept=$(aside "$1" before) && chirp link "$1" "$kept" && kept=${kept#./}; }

# Chirp can't rename, but it can link, which replaces nothing. Tasks take turns at the rest.
take_name() {
  tries=25
  until [ -z "$is_task" ] || chirp link "$part" "$lock" || [ $((tries -= 1)) -eq 0 ]; do sleep 0.2; done
  if is_earlier_part "$1"; then
    keep_theirs "$1" && superseded=${superseded:-$kept}
  elif is_written_by_another "$1"; then
    keep_theirs "$1" && displaced=${displaced:-$kept}
  elif is_unseen "$1"; then
    keep_theirs "$1" && unseen=${unseen:-$kept}
  else
    # The old file may go only where links work.
    [ "$links_in" = "${1%/*}" ] || { chirp link "$part" "$part.test" && chirp remove "$part.test" && links_in=${1%/*}; }
  fi && chirp remove "$1" && chirp link "$part" "$1"
  status=$?
  [ -z "$is_task" ] || chirp remove "$lock"
  return $status
}

# Sends the results named on standard input. Those that it can't are left for HTCondor, unless that would lose a file.
replace_each() {
  while IFS= read -r file; do
    part=${file%/*}/.qdeck-part-$stamp
    [ "$writable" = "${file%/*}" ] || { chirp access "${file%/*}" w && writable=${file%/*}; } || continue
    if [ -d "$file" ]; then
      # HTCondor would delete the file that is in this folder's way.
      keep_theirs "$file" && chirp remove "$file" && displaced=${displaced:-$kept} && continue
    elif put "$file" "$part"; then
      if take_name "$file"; then rm -f "$file"; fi
      chirp remove "$part"
      if [ ! -e "$file" ] || ! is_folder_there "$file"; then continue; fi
    else
      chirp remove "$part"
    fi
    moved=$(step_aside "$file") && unsent=${unsent:-$moved}
  done
  [ -z "$displaced" ] ||
    echo "This run replaced files that another task or run had written since the job began; their versions are kept under names such as $displaced."
  [ -z "$superseded" ] ||
    echo "This run resumed from a checkpoint, but wrote some results anew; add them to checkpoint if they should grow. The earlier versions are kept under names such as $superseded."
  [ -z "$unseen" ] ||
    echo "This run wrote anew some files of its folder that it was not sent; name them in copy_in if it should add to them. The earlier versions are kept under names such as $unseen."
  [ -z "$unsent" ] ||
    echo "Some results could not replace their earlier versions, so they go by names such as $unsent."
}

# HTCondor writes over a file in place, so a full disk would cut the previous version short, and tasks would replace
# each other's results. Each file costs several calls, so that only the first $most are sent this way.
send_replacements() {
  most=500 is_task=$(ad QdeckTask) stamp=$id-$(date +%s) lock=.qdeck/records/$(ad QdeckTag | tr -d '"').turn
  [ -n "$is_task" ] && began=$(ad QDate) || began=$(ad JobCurrentStartDate)
  [ -n "$(results | head -n 1)" ] || return 0
  # Tasks often write the same data under one name. A lone job's results are not read through for that.
  if [ -n "$is_task" ]; then find_results -exec cksum {} +; else results | sed "s/^/$id - /"; fi >../.qdeck-sums 2>/dev/null
  claim_names >../.qdeck-contested
  [ -z "$is_task" ] || note_task_results
  give_way coming >../.qdeck-yielded
  # If only some could take their names, those would hold a mix of two runs' results.
  [ "$(grep -c '^wanted ' ../.qdeck-contested)" -le "$most" ] || give_way wanted >>../.qdeck-yielded
  replacements . | head -n "$most" | replace_each
  give_way wanted >>../.qdeck-yielded
  [ ! -s ../.qdeck-yielded ] ||
    echo "Another task or job wrote files of the same names first, so this one's go by names such as $(head -n 1 ../.qdeck-yielded)."
}

# HTCondor sends nothing back from a job that it removes. Chirp can, but it makes no folders, and in 23.9 a file for a
# missing one costs the job its connection.
rescue_results() {
  for file in ./* ./.[!.]*; do
    case $file in *[![:print:]]*) continue ;; esac
    [ ! -f "$file" ] || { put "$file" "$file" && rm -f "$file"; }
  done
  [ -n "$(results)" ] || return
  archive=results-$id.tar
  ! chirp access "$archive" f || archive=results-$stamp.tar
  if tar -chf "../$archive" --exclude ./.qdeck --exclude ./qdeck-checkpoints . && put "../$archive" "$archive"; then
    echo "HTCondor stopped the job, so some of its results are in $archive."
  else
    echo "HTCondor would not take the results of a job that it was stopping, so they are lost."
  fi
}

case $1 in
  begin) note_inputs ;;
  end | stopped)
    drop_all_but_results
    cd job || exit 0
    # Chirp would write into the spool, from which only what HTCondor itself put there is fetched.
    [ -z "$(ad QdeckSpooled)" ] || exit 0
    send_replacements
    [ "$1" = end ] || rescue_results
    ;;
  *)
    drop_all_but_results >/dev/null
    drop_our_own
    ;;
esac
exit 0
