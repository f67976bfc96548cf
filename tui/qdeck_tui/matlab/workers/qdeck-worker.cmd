@echo off
rem Starts one MATLAB worker on a Windows node of Azure Batch. This file lies in the storage folder's JobN.
cd /d "%~dp0.." || exit /b 1
set "PARALLEL_SERVER_STORAGE_LOCATION=%CD%"
if not defined PARALLEL_SERVER_CMR set "PATH=%AZ_BATCH_NODE_SHARED_DIR%\matlab\bin;%PATH%"
if not defined PARALLEL_SERVER_TOTAL_TASKS set "PARALLEL_SERVER_TASK_LOCATION=%PARALLEL_SERVER_JOB_LOCATION%/Task%QDECK_TASK_ID%"
call "%PARALLEL_SERVER_MATLAB_EXE%" %*
exit /b %ERRORLEVEL%
