"""The keys grid, each and pack, and the rows that they make."""

import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qdeck.calling import as_written
from qdeck_store.errors import UsageError
from qdeck_store.jobfile.building import build_spec, read_job_file
from qdeck_store.jobfile.defaults import parse_defaults
from qdeck_store.jobfile.grids import grid_values, read_grid
from qdeck_store.jobfile.sheets import parse_sheet
from qdeck_store.jobfile.writing import as_job_file
from qdeck_store.spec import Sweep

TEXT = st.text(st.characters(exclude_characters="\0\r", exclude_categories=["Cs"]) | st.sampled_from(',;"\t\n .0[('))


@pytest.fixture
def build(tmp_path):
    def build(sheet=None, **keys):
        if sheet is not None:
            (tmp_path / "rows.csv").write_bytes(sheet if isinstance(sheet, bytes) else sheet.encode())
            keys["each"] = "rows.csv"
        return build_spec({"command": ["true"], **keys}, tmp_path)

    return build


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1e-3, 007,0.10", ["1e-3", "007", "0.10"]),
        ("0..2,9", ["0", "1", "2", "9"]),
        ("-1..1", ["-1", "0", "1"]),
        ("08..10", ["08", "09", "10"]),
        ("2..0", ["2", "1", "0"]),
        ("0..10..5,1..3:2", ["0", "5", "10", "1", "3"]),
        ('"a,b","0..3",""," ""x"" "', ["a,b", "0..3", "", ' "x" ']),
        ("[64,64],(1,2)", ["[64,64]", "(1,2)"]),
        ("../data,a..b,it's,x=1", ["../data", "a..b", "it's", "x=1"]),
    ],
)
def test_a_grids_values_stay_text(text, values):
    assert grid_values("x", text) == values


@given(st.lists(TEXT, min_size=1))
def test_the_entries_of_a_list_are_taken_as_they_are(values):
    assert grid_values("x", read_grid({"x": values})["x"]) == values


def test_a_file_and_a_grid_make_their_product(build):
    spec = build("sample\na\nb\n", grid=["lr=0.1,0.01", "seed=0..1"], pack=3)
    assert spec.sweep.names == ("sample", "lr", "seed")
    assert spec.sweep.rows[:3] == (("a", "0.1", "0"), ("a", "0.1", "1"), ("a", "0.01", "0"))
    assert spec.rows_by_task() == {1: (1, 2, 3), 2: (4, 5, 6), 3: (7, 8)}


def test_a_packed_array_keeps_its_own_numbers(build):
    spec = build(array="0-8:2", pack=2)
    assert (spec.sweep, spec.array) == (Sweep((), ((),) * 5, (0, 2, 4, 6, 8)), "1-3")
    assert build(array="4-5", pack=1) == build(array="4-5")


def test_a_job_files_numbers_stay_as_written_and_flags_replace_one_name(tmp_path):
    (path := tmp_path / "job.toml").write_text(
        'command = "true"\n[grid]\nlr = [1e-3, 0.10]\nseed = "0..9"\n[clusters.hpc.grid]\nid = ["007", true, 2.50]\n'
    )
    sweep = read_job_file(path).spec_for("hpc", {"grid": ("seed=5",)}).sweep
    assert sweep.names == ("lr", "seed", "id")
    assert sweep.rows[1:4] == (("1e-3", "5", "true"), ("1e-3", "5", "2.50"), ("0.10", "5", "007"))


def test_python_gives_any_iterable(build):
    sweep = build(**as_written({"grid": {"seed": range(2), "size": ("1,2",), "lr": 0.5}})).sweep
    assert sweep.rows == (("0", "1,2", "0.5"), ("1", "1,2", "0.5"))


@pytest.mark.parametrize("keys", [{"sheet": "a\n1\n2\n", "grid": {"b": ["x,y", 3]}}, {"array": "3-9:3", "pack": 2}])
def test_a_sweep_can_be_submitted_afresh_from_its_spec(build, keys):
    spec = build(**keys)
    assert as_job_file(spec, "hpc").spec_for("hpc", {}) == spec


@pytest.mark.parametrize(
    "saved",
    [
        b"sample,ref\n007,a b\n",
        b"\xef\xbb\xbfsample;ref\r\n007;a b\r\n;\r\n\r\n",
        "sample\tref\r\n007\ta b".encode("utf-16"),
        b'\n,\n"sample","ref"\n\n"007","a b"\n',
        b' sample , ref \n007  , "a b"\n',
        b"sep=;\nsample;ref;;\n007;a b;;\n",
        b",sample,ref\r,007,a b,\r",
    ],
)
def test_a_sheet_reads_the_same_however_it_was_saved(build, saved):
    assert build(saved).sweep == Sweep(("sample", "ref"), (("007", "a b"),), (1,))


def test_a_separator_is_told_from_the_same_character_in_the_cells(build):
    assert build("dose, mg;id\n0,5;a\n2;b\n").sweep.params()[1] == {"dose, mg": "0,5", "id": "a"}
    assert build("line\na;b\nc\n").sweep.rows == (("a;b",), ("c",))


@given(st.lists(st.tuples(TEXT, TEXT).filter(lambda row: "".join(row).strip()), min_size=1), st.sampled_from(",;\t"))
def test_cells_arrive_as_a_csv_writer_wrote_them(rows, separator):
    csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n").writerows([("aa", "bb"), *rows])
    assert parse_sheet(text.getvalue()).rows == rows


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sheet": 'a,b\n"1\n",2\n\n3\n'}, "line 5 has 1 cell, but the header on line 1 has 2"),
        ({"sheet": "a,b\n1,2,3\n"}, "line 2 has 3 cells"),
        ({"sheet": "My samples\na;b\n1;2\n"}, "line 2 has 2 cells"),
        ({"sheet": "a,,b\n1,2,3\n"}, "line 2 has 2 in column 2, which has no name"),
        ({"sheet": "\na,a\n1,2\n"}, "line 2: a is there twice"),
        ({"sheet": "read 1,Read-1\n1,2\n"}, "would both be QDECK_PARAM_READ_1"),
        ({"sheet": 'a,b\n1,2\n"3,4\n'}, "line 3: a cell's quotes"),
        ({"sheet": "a,b;c\n1,2;3\n"}, "line 1: it is unclear whether commas or semicolons"),
        ({"sheet": b"a\n1\nM\xfcller\n"}, "line 3 holds bytes that aren't UTF-8"),
        ({"sheet": "1,2\n3,4\n"}, "line 1 has numbers"),
        ({"sheet": "a\n1\na\n"}, "line 3 repeats the header"),
        ({"sheet": "a,b\n"}, "no row below the header"),
        ({"sheet": "\n"}, "is empty"),
        ({"sheet": "a\n1\n", "grid": "a=2"}, "a is there twice"),
        ({"grid": ["a=1", "a=2"]}, "a is given twice"),
        ({"grid": "a=0.1..0.5"}, "not a range of whole numbers"),
        ({"grid": "a=1,"}, "no value beside it"),
        ({"grid": "a=[1,2"}, "isn't closed"),
        ({"grid": {"a": []}}, "has no value"),
        ({"grid": {"a": [[1, 2]]}}, "not a list"),
        ({"grid": "a"}, "entries like lr=0.1,0.01"),
        ({"grid": "a=0..99999999999"}, "limit of 200,000"),
        ({"grid": [f"{name}=1..100000" for name in "abcdefgh"]}, "the limit is 200,000"),
        ({"grid": ["a=1..1000", "b=" + "x" * 20000]}, "more than the limit"),
        ({"grid": "a=1", "array": "1-3"}, "array: a sweep makes its own"),
        ({"grid": "a=1", "workdir": "run-{a}"}, "workdir: this is the same for all"),
        ({"pack": 2}, "pack: only the tasks"),
        ({"array": "1-9", "pack": 501}, "from 1 to 500"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(build, keys, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        build(**keys)


def test_a_cluster_has_no_default_sweep():
    with pytest.raises(UsageError, match="belongs to one sweep"):
        parse_defaults({"pack": 5})
