"""The stand-in commands' process. It copies a reply that was rendered before, and imports next to nothing."""

import os
import sys
import zlib

# qdeck ends records with a marker that is new for each request, so replies are kept with this in its place.
_MARKER = "MARK_"
_BLOCK = 1 << 20
# sbatch takes one array, which then waits.
ARRAY_ID = 9_000_000


def reply_path(folder, turn, request):
    return f"{folder}/replies/{turn}-{zlib.crc32(request.encode())}"


def render(folder, queue, request):
    from benchmarks.slurm.render import COMMANDS, array_rows, submitted_tasks

    time_format, command, *words = request.split("\t")
    with open(f"{folder}/killed") as file:
        killed = set(map(int, file.read().split()))
    path = reply_path(folder, queue.turn, request)
    with open(draft := f"{path}.{os.getpid()}", "w") as file:
        file.writelines(COMMANDS[command](queue, words, killed, time_format == "%s"))
        if command == "squeue":
            with open(f"{folder}/submitted") as submitted:
                file.writelines(submitted_tasks(queue, words, submitted.read().splitlines(), time_format == "%s"))
            with open(f"{folder}/arrays") as arrays:
                file.writelines(array_rows(queue, words, arrays, time_format == "%s"))
    os.replace(draft, path)


def main():
    folder, command, *words = sys.argv[1:]
    marker = words[-1].rpartition(":^")[2] if words and ":^" in words[-1] else _MARKER
    request = "\t".join([os.environ.get("SLURM_TIME_FORMAT", ""), command, *words]).replace(marker, _MARKER)
    with open(f"{folder}/requests", "a") as file:
        file.write(request + "\n")
    if command == "sbatch":
        sys.stdin.buffer.read()
        print(ARRAY_ID)
    if command in ("scancel", "sbatch"):
        with open(f"{folder}/{'killed' if command == 'scancel' else 'submitted'}", "a") as file:
            file.write("\n".join(words) + "\n")
        for name in os.listdir(f"{folder}/replies"):
            os.unlink(f"{folder}/replies/{name}")
        return
    with open(f"{folder}/queue") as file:
        size, nodes, user, now, turn = file.read().split()
    if not os.path.exists(path := reply_path(folder, turn, request)):
        from benchmarks.slurm.model import Queue

        render(folder, Queue(int(size), int(nodes), user, int(now), int(turn)), request)
    with open(path, "rb") as file:
        while block := file.read(_BLOCK) + file.readline():
            sys.stdout.buffer.write(block if marker == _MARKER else block.replace(_MARKER.encode(), marker.encode()))
