# One MPI rank. Hydra gives it a session of its own, which YARN's signals miss, and blends the ranks' exit codes.
echo $$ >>"$QDECK_CONTAINER/ranks"
# MPICH's ch3 device would otherwise advertise the name that the container was given for Hydra.
export MPIR_CVAR_CH3_INTERFACE_HOSTNAME=$NM_HOST
cd "$QDECK_FOLDER" && sh "$QDECK_CONTAINER/qdeck/job.sh"
status=$?
[ $status = 0 ] || echo $status >>"$QDECK_CONTAINER/failures"
exit $status
