"""Each `{name}` of a sweep as sh that reads the parameter's variable. No value is ever put into a script."""

import posixpath
import re
from collections.abc import Sequence
from enum import Enum, auto

from qdeck_backends.jobscript.quoting import digest, quote
from qdeck_store.errors import UsageError
from qdeck_store.jobfile.sweeps import placeholder_pattern, variable_of
from qdeck_store.spec import JobSpec

_SHELLS = {"sh", "bash", "dash", "ksh", "zsh"}
_HERE_DOCUMENT = re.compile(r"""<<(-?)[ \t]*((?:'[^'\n]*'|"[^"\n]*"|\\.|[^\s;&|<>()'"\\])+)""")


class Placeholders:
    def __init__(self, spec: JobSpec) -> None:
        self._pattern = placeholder_pattern(spec.sweep.names if spec.sweep else ())

    def word(self, text: str) -> str:
        """One sh word, whatever the values hold."""
        parts = self._pattern.split(text)
        words = (f'"{_reference(part)}"' if index % 2 else quote(part) for index, part in enumerate(parts) if part)
        return "".join(words) or quote(text)

    def words(self, words: Sequence[str]) -> str:
        """The line in `sh -c LINE` is a shell line, so that a value doesn't become part of its code."""
        lines = _shell_lines(words)
        return " ".join(quote(self.line(word)) if at in lines else self.word(word) for at, word in enumerate(words))

    def as_variables(self, text: str) -> str:
        """For a path or a pattern in which variables are filled in."""
        return self._pattern.sub(lambda match: _reference(match[1]), text)

    def line(self, line: str) -> str:
        """A shell line, for the shell that runs it."""
        if not self._pattern.search(line):
            return line
        try:
            return _Line(line, self._pattern).filled(_Place.BARE)
        except RecursionError:
            raise UsageError("The shell line is nested too deeply.") from None


def _reference(name: str) -> str:
    return f"${{{variable_of(name)}}}"


def _shell_lines(words: Sequence[str]) -> set[int]:
    """The places of the words that a shell is given as its code."""
    found, is_option, has_c = set(), False, False
    for at, word in enumerate(words):
        is_options_value = is_option and re.fullmatch(r"[-+][a-zA-Z]*[oO]", words[at - 1])
        if is_option and (word.startswith(("-", "+")) or is_options_value):
            has_c = has_c or bool(re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", word))
        elif has_c:
            found.add(at)
            is_option = has_c = False
        else:
            is_option = posixpath.basename(word) in _SHELLS
    return found


class _Place(Enum):
    BARE = auto()
    SINGLE_QUOTES = auto()
    # bash's $'...'
    ESCAPING_QUOTES = auto()
    DOUBLE_QUOTES = auto()
    ARITHMETIC = auto()
    HERE_DOCUMENT = auto()


# What stands around a variable, in the places that need anything.
_AROUND = {_Place.BARE: ('"', '"'), _Place.SINGLE_QUOTES: ("'\"", "\"'"), _Place.ESCAPING_QUOTES: ("'\"", "\"$'")}
_SUBSTITUTIONS = [("$((", _Place.ARITHMETIC, ")"), ("$(", _Place.BARE, ")"), ("`", _Place.BARE, "`")]
# For each place: the text that opens another inside it, that place, and the text that closes it.
_OPENINGS = {
    _Place.BARE: [
        *_SUBSTITUTIONS,
        ("((", _Place.ARITHMETIC, ")"),
        ("(", _Place.BARE, ")"),
        ("$'", _Place.ESCAPING_QUOTES, "'"),
        ("'", _Place.SINGLE_QUOTES, "'"),
        ('"', _Place.DOUBLE_QUOTES, '"'),
    ],
    _Place.DOUBLE_QUOTES: _SUBSTITUTIONS,
    _Place.HERE_DOCUMENT: _SUBSTITUTIONS,
    _Place.ARITHMETIC: [*_SUBSTITUTIONS, ("(", _Place.ARITHMETIC, ")")],
}


class _Line:
    """Reads as much of sh's syntax as it takes to know which quotes a placeholder is in."""

    def __init__(self, text: str, pattern: re.Pattern[str]) -> None:
        self._text, self._pattern, self._at = text, pattern, 0
        self._written: list[str] = []
        # Those whose text starts on the next line: where the operator is in `_written`, and the operator.
        self._documents: list[tuple[int, re.Match[str]]] = []

    def filled(self, place: _Place) -> str:
        self._read(place, None)
        return "".join(self._written)

    def _read(self, place: _Place, closing: str | None) -> None:
        # A pattern in a `case` ends with a bracket that nothing opened.
        cases = 0
        while self._at < len(self._text):
            if place is _Place.BARE and self._starts_word():
                cases += self._sees("case ") - (cases > 0 and self._sees("esac"))
            if closing and self._sees(closing) and not (cases and closing == ")"):
                self._copy(1)
                return
            if match := self._pattern.match(self._text, self._at):
                before, after = _AROUND.get(place, ("", ""))
                self._written.append(before + _reference(match[1]) + after)
                self._at = match.end()
            elif self._sees("\\") and place is not _Place.SINGLE_QUOTES:
                self._copy(2)
            elif not self._read_inner(place) and not (place is _Place.BARE and self._read_bare()):
                self._copy(1)

    def _read_inner(self, place: _Place) -> bool:
        for opening, inner, closing in _OPENINGS.get(place, ()):
            if self._sees(opening):
                # The second bracket of arithmetic is read as one inside it, and so is closed too.
                self._copy(len(opening) - opening.endswith("(("))
                self._read(inner, closing)
                return True
        return False

    def _read_bare(self) -> bool:
        if self._sees("#") and self._starts_word():
            self._copy(len(self._text[self._at :].partition("\n")[0]))
        elif self._sees("<<<"):
            self._copy(3)
        elif operator := _HERE_DOCUMENT.match(self._text, self._at):
            self._documents.append((len(self._written), operator))
            self._copy(len(operator[0]))
        elif self._sees("\n"):
            self._copy(1)
            while self._documents:
                self._read_document(*self._documents.pop(0))
        else:
            return False
        return True

    def _read_document(self, index: int, operator: re.Match[str]) -> None:
        word = re.sub(r"""['"\\]""", "", operator[2])
        tabs = "\t*" if operator[1] else ""
        end = re.compile(rf"^{tabs}{re.escape(word)}$|\Z", re.MULTILINE).search(self._text, self._at)
        assert end
        text, last_line = self._text[self._at : end.start()], end[0]
        self._at = end.end()
        if word != operator[2]:
            if not self._pattern.search(text):
                self._written += [text, last_line]
                return
            # A quoted document fills in no variable, so it becomes an unquoted one with the same text.
            last_line = f"END_{digest(text)}"
            self._written[index] = f"<<{operator[1]}{last_line}"
            text = re.sub(r"[\\$`]", r"\\\g<0>", text)
        self._written += [_Line(text, self._pattern).filled(_Place.HERE_DOCUMENT), last_line]

    def _sees(self, text: str) -> bool:
        return self._text.startswith(text, self._at)

    def _starts_word(self) -> bool:
        return self._at == 0 or self._text[self._at - 1] in " \t\n;&|("

    def _copy(self, length: int) -> None:
        self._written.append(self._text[self._at : self._at + length])
        self._at += length
