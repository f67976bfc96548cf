"""`qdeck results`, and a sweep's tasks in `qdeck jobs`."""

import csv
import io
import json
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qdeck.result_rows import ResultFields, as_table, parse_values
from qdeck_store.errors import UsageError
from qdeck_store.states import State

WRITE = r"""case $1 in
  007) printf '\357\273\277{"loss": 0.25, "how": "mine", "val": {"acc": NaN}, "=key": "=1+1", "list": [1]}' \
    >result.json ;;
  -1.5) mkdir out; echo 3 >out/metrics.json ;;
  two) echo 1 >a.json; echo 2 >b.json ;;
  cut) echo '{"loss": ' >result.json ;;
  fails) echo '{"loss": 0}' >result.json; exit 3 ;;
  retried) [ -e "$2" ] || { echo '{"loss": 0}' >result.json; exit 3; } ;;
esac
"""


def result(values, **params):
    facts = {"ref": "hpc:1", "task_id": "1", "state": State.SUCCEEDED, "elapsed": 1.0, "peak_memory": None}
    return ResultFields(params=params, values=values, **facts)


def test_a_sweep_has_a_row_for_each_task_whatever_it_wrote(qdeck):
    qdeck.configure(local={"scheduler": "local", "slots": 8})
    (qdeck.cwd / "write.sh").write_text(WRITE)
    (qdeck.cwd / "config.json").write_text('{"an": "input"}')
    gate, grid = qdeck.root / "gate", "how=007,-1.5,two,cut,fails,retried,none"
    ref = qdeck.submit("local", "--grid", grid, "--upload", ".", "--", "sh", "write.sh", "{how}", gate)
    qdeck.run("wait", ref, status=1)
    gate.touch()
    qdeck.run("wait", qdeck.run("restart", "--failed", ref).stdout.strip(), status=1)

    rows = list(csv.DictReader(io.StringIO(qdeck.run("results", ref, "--csv").stdout)))
    assert ",".join(rows[0]) == "task,how,state,elapsed,peak_memory,loss,result.how,val.acc,'=key,list,value,note"
    assert list(rows[0].values())[5:] == ["0.25", "mine", "nan", "'=1+1", "[1]", "", ""]
    assert [(row["task"], row["how"], row["state"], row["value"], row["loss"], row["note"]) for row in rows[1:]] == [
        ("2", "-1.5", "succeeded", "3", "", ""),
        ("3", "two", "succeeded", "", "", "It wrote a.json, b.json; choose one with --file."),
        ("4", "cut", "succeeded", "", "", "result.json is not JSON (Expecting value, line 2)."),
        ("5", "fails", "failed", "", "", "Exit code 3."),
        ("6", "retried", "succeeded", "", "", "result.json is from before this run."),
        ("7", "none", "succeeded", "", "", "It wrote no JSON file."),
    ]
    first = qdeck.json("results", ref)[0]
    assert (first["params"], first["file"], first["values"]["val"]) == (
        {"how": "007"},
        "tasks/1/result.json",
        {"acc": None},
    )
    named = qdeck.run("results", ref, "--file", "b.json").stdout
    assert re.search(r"^3 +two +succeeded .* 2 +-$", named, re.MULTILINE) and "It wrote no b.json." in named
    assert "inside the job's folder" in qdeck.run("results", ref, "--file", "/etc/x", status=2).stderr
    shutil.rmtree(qdeck.job(ref)["workdir"])
    assert qdeck.json("results", ref)[0]["note"] == "Its folder can't be read."
    assert re.search(r"NAME +how +USER.*\n\S+ +sh +007 ", qdeck.run("jobs", "--all", "--tasks").stdout)


@pytest.mark.parametrize(
    "staging", [(), pytest.param(("--copy-in", ".", "--copy-out", "*.json"), marks=pytest.mark.long)]
)
def test_a_value_counts_though_an_input_has_the_same(qdeck, staging):
    for name in ("result.json", "other.json"):
        (qdeck.cwd / name).write_text("1\n")
    options = ("--grid", "name=result.json,other.json,none", "--upload", ".", *staging)
    ref = qdeck.submit("local", *options, "--", "sh", "-c", "echo 1 >{name}")
    qdeck.run("wait", ref)
    assert [row["values"] for row in qdeck.json("results", ref)] == [{"value": 1}, {"value": 1}, None]


def test_the_tasks_of_a_plain_array_are_told_apart_by_their_files_names(qdeck):
    line = "mkdir -p out; echo $QDECK_TASK_ID >out/0$QDECK_TASK_ID.json; echo 0 >result.json"
    ref = qdeck.submit("local", "--array", "1,11", "--", "sh", "-c", line)
    qdeck.run("wait", ref)
    for options in ([], ["--file", "out/0{task}.json"]):
        assert [row["values"] for row in qdeck.json("results", ref, *options)] == [{"value": 1}, {"value": 11}]
    for asked in (ref, qdeck.json("results", ref)[0]["ref"]):
        assert "share one folder" in qdeck.run("results", asked, "--file", "result.json", status=2).stderr


def test_a_file_that_a_job_beside_it_may_have_written_is_not_taken_for_a_result(qdeck):
    qdeck.configure(local={"scheduler": "local", "slots": 2})
    line = "touch $0; until [ -e a -a -e b ]; do sleep 0.1; done; sleep 1; echo '\"'$0'\"' >result.json; sleep 1"
    first, second = (qdeck.submit("local", "--workdir", "~/w", "--", "sh", "-c", line, word) for word in "ab")
    qdeck.run("wait", first, second)
    (row,) = qdeck.json("results", first)
    assert not row["values"] and f"{second} ran in the same folder" in row["note"]
    (row,) = qdeck.json("results", first, "--file", "result.json")
    assert row["values"] and second in row["note"]
    later = qdeck.submit("local", "--workdir", "~/w", "--", "sh", "-c", "echo 3 >result.json")
    qdeck.run("wait", later)
    assert [(row["values"], row["note"]) for row in qdeck.json("results", later)] == [({"value": 3}, None)]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b" \n", "is empty"),
        (b"\xff\x00\xff", "not JSON"),
        (b"[" * 99 + b"]" * 99, "nested"),
        (b"[" * 10**5, "not JSON"),
    ],
    ids=["empty", "binary", "deep", "bottomless"],
)
def test_what_is_not_json_is_named(data, complaint):
    with pytest.raises(ValueError, match=complaint):
        parse_values(data)


NAMES = st.sampled_from(["a", "b", "a.b", "state", "note", "task", "result", "result.a", "param.state"])


@given(
    st.dictionaries(NAMES, st.just("text")),
    st.dictionaries(NAMES, st.just(1) | st.dictionaries(NAMES, st.just(1), min_size=1)),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_no_name_hides_another(params, values, encoding):
    row = result(parse_values(json.dumps(values).encode(encoding)), **params).row()
    leaves = sum(len(each) if isinstance(each, dict) else 1 for each in values.values())
    assert len(row) == 5 + len(params) + leaves
    assert (row["task"], row["state"], row["note"]) == ("1", "succeeded", None)


def test_too_many_columns_are_refused():
    with pytest.raises(UsageError, match="use --json"):
        as_table([result({f"key{number}": 1}) for number in range(1001)])
