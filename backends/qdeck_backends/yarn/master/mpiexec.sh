# Runs beside the ApplicationMaster. Ranks get their own containers' variables and folders, not these.
. qdeck/node.sh
echo $$ >mpiexec.pid
exec mpiexec.hydra -launcher manual -localhost "$NM_HOST" -f hosts -genvnone -wdir / -n "$1" \
  bash -c 'exec bash "$QDECK_CONTAINER/qdeck/rank.sh"'
