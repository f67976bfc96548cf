# Starts one MATLAB worker: a task of an array, or a rank of a communicating job.
export PARALLEL_SERVER_STORAGE_LOCATION="${QDECK_MATLAB_STORAGE:-$PWD/}"

worker=$PARALLEL_SERVER_MATLAB_EXE
# Without a ClusterMatlabRoot the name is bare. qdeck's pool files for Azure Batch install MATLAB here.
if [ -z "$PARALLEL_SERVER_CMR" ] && [ -n "$AZ_BATCH_NODE_SHARED_DIR" ]; then
    PATH=$AZ_BATCH_NODE_SHARED_DIR/matlab/bin:$PATH
fi

if [ -z "$PARALLEL_SERVER_TOTAL_TASKS" ]; then
    export PARALLEL_SERVER_TASK_LOCATION="$PARALLEL_SERVER_JOB_LOCATION/Task$QDECK_TASK_ID"
    exec "$worker" "$@"
fi

"$worker" "$@"
status=$?
# 42 means an error in the user's code. The launcher may report the signal that ends the other ranks instead.
if [ "$status" = 42 ]; then : >"$(dirname "$0")/qdeck-user-error"; fi
exit "$status"
