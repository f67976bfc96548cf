"""The help, and the parts of the manual that are generated from the code."""

import re
import shlex

import click
import pytest

from qdeck_tui.dashboard.catalogue import binding_ids
from scripts import reference

COMMANDS = dict(reference.command_tree())
# One call of qdeck in a line of sh, up to whatever ends its words.
CALL = re.compile(r"""(?:^|\$ |\(|&& |\| )(qdeck (?:'[^']*'|"[^"]*"|[^'"|&)#>;\n])+)""", re.MULTILINE)


def test_the_generated_pages_are_up_to_date():
    texts = {page.name: page.read_text() for page in reference.pages()}
    assert "commands.md" in texts
    assert not [name for name, text in texts.items() if reference.regenerated(text) != text], "run `make docs`"


def test_every_key_that_the_config_can_change_is_listed():
    """The page names each screen itself, so a new one could be missed."""
    page = (reference.DOCS / "reference/keys.md").read_text()
    assert [name for name in binding_ids() if f"| `{name}` |" not in page] == []


def parse(line):
    """The command that a line runs, once click has accepted its words."""
    words = shlex.split(line)
    length = max(length for length in (2, 3) if " ".join(words[:length]) in COMMANDS)
    path = " ".join(words[:length])
    with COMMANDS[path].make_context(path, words[length:]):
        return path


@pytest.mark.parametrize("path", COMMANDS)
def test_the_help_has_an_example_that_parses_and_fits(path):
    command = COMMANDS[path]
    _, examples = reference.help_of(command)
    parsed = [parse(line) for line in CALL.findall("\n".join(examples))]
    assert any(f"{each} ".startswith(f"{path} ") for each in parsed)
    shown = command.get_help(click.Context(command, info_name=path, terminal_width=78))
    assert all(example in shown for example in examples)
    assert [line for line in shown.splitlines() if len(line) > 80] == []


def test_each_command_has_one_whole_line_in_the_list(qdeck):
    qdeck.env["COLUMNS"] = "80"
    listed = qdeck.run("--help").stdout
    for path, command in COMMANDS.items():
        if len(words := path.split()) == 2:
            assert re.search(rf"^  {words[1]} +{re.escape(command.help.splitlines()[0])}$", listed, re.MULTILINE)


def test_the_commands_in_the_manual_parse():
    text = "".join(page.read_text() for page in (reference.DOCS.parent / "README.md", *reference.DOCS.rglob("*.md")))
    blocks = re.findall(r"```(?:sh|console)\n(.*?)```", text.replace("\\\n", " "), re.DOTALL)
    assert {parse(line) for line in CALL.findall("".join(blocks))} >= {"qdeck run", "qdeck clusters add"}
