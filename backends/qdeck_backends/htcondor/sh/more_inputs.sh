# shellcheck shell=sh
# HTCondor puts further inputs, such as those from URLs, at the top of the sandbox. The command runs in job/.
qdeck_move_inputs() {
  for qdeck_each; do
    case $qdeck_each in
      job | job.sh | condor_exec.exe | results.sh | record.sh | checkpoints.sh | secrets.sh | _condor_* | tmp | var) ;;
      *) [ ! -e "$qdeck_each" ] || [ -e "job/$qdeck_each" ] || mv -- "$qdeck_each" job/ || exit ;;
    esac
  done
}
