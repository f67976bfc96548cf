"""The filter language: `solver state:failed,error -queue:debug memory>8G`, turned into SQL with bound values."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from qdeck_store.errors import UsageError
from qdeck_store.text.safe import printable, storable

MAX_LENGTH = 500

_WORD = re.compile(r'(?:[^\s"]|"[^"]*"?)+')
_VALUE = re.compile(r'(?:[^,"]|"[^"]*"?)+')
_FIELD = re.compile(r"([A-Za-z_]+)(?:\.([^:=<>]+))?(>=|<=|[:=<>])(.*)", re.DOTALL)


class Condition(NamedTuple):
    sql: str
    parameters: tuple[Any, ...] = ()


# From an operator and one value to a condition. A field such as `param.` has keys, and its values are KEY=VALUE.
# A matcher's docstring is its description in the manual.
Matcher = Callable[[str, str], Condition]


class Term(NamedTuple):
    """One word of a filter. It holds if any of its values matches; `field` is None for free text."""

    field: str | None
    operator: str
    values: list[str]
    negated: bool


def parse_filter(text: str, fields: Collection[str]) -> list[Term]:
    """A word that names no field, such as the REF `hpc:77`, is free text."""
    if len(text) > MAX_LENGTH:
        raise UsageError(f"A filter may have at most {MAX_LENGTH} characters.")
    terms = []
    for word in _WORD.findall(storable(text).replace("\0", "")):
        negated = word[0] in "-!"
        if negated:
            word = word[1:]
        named = _FIELD.fullmatch(word)
        if named and named[2] and f"{named[1].lower()}." in fields:
            key, written = named[2].replace('"', ""), [each.replace('"', "") for each in _VALUE.findall(named[4])]
            field, operator, values = f"{named[1].lower()}.", named[3], [f"{key}={each}" for each in written]
        elif named and not named[2] and named[1].lower() in fields:
            field, operator, values = named[1].lower(), named[3], named[4].replace('"', "").split(",")
        else:
            field, operator, values = None, ":", [word.replace('"', "")]
        # A word that is still being typed, such as `state:`, hides nothing.
        if any(values):
            terms.append(Term(field, operator, [value for value in values if value], negated))
    return terms


def refuse_unfinished(text: str, fields: Collection[str]) -> None:
    """For a filter that chooses what to act on. `name:$UNSET` in a script would otherwise choose everything."""
    if not text.strip():
        raise UsageError("The filter is empty; `state:live` matches every job.")
    for word in _WORD.findall(text):
        if not parse_filter(word, fields):
            raise UsageError(f"The filter's word {printable(word)!r} has no value, so it would match every job.")


def compile_terms(terms: Sequence[Term], fields: Mapping[str, Matcher], free_text: Matcher) -> Condition:
    """Every term must match."""
    conditions = []
    for term in terms:
        matcher = fields[term.field] if term.field else free_text
        sql, parameters = join("OR", [matcher(term.operator, value) for value in term.values])
        conditions.append(Condition(f"{sql} IS NOT 1" if term.negated else sql, parameters))
    return join("AND", conditions) if conditions else Condition("1")


def join(word: str, conditions: Sequence[Condition]) -> Condition:
    sql = f" {word} ".join(each.sql for each in conditions)
    return Condition(f"({sql})", tuple(value for each in conditions for value in each.parameters))


def like(column: str, value: str, pattern: str = "%{}%") -> Condition:
    """A match in any letter case, in which `*` stands for any text."""
    escaped = re.sub(r"[%_\\]", r"\\\g<0>", value)
    clause = " ESCAPE '\\'" if escaped != value else ""
    return Condition(f"{column} LIKE ?{clause}", (pattern.format(escaped.replace("*", "%")),))


def text_in(*columns: str) -> Matcher:
    def match(operator: str, value: str) -> Condition:
        """With `:`, any part of the text. With `=`, all of it."""
        _refuse_order(operator)
        return join("OR", [like(column, value, "{}" if operator == "=" else "%{}%") for column in columns])

    return match


def name_in(column: str) -> Matcher:
    def match(operator: str, value: str) -> Condition:
        """The whole name, so `hpc` doesn't match `hpc2`."""
        _refuse_order(operator)
        return like(column, value, "{}")

    return match


def amount(column: str, parse: Callable[[str], float] | None = None, *, of: str = "A number") -> Matcher:
    def match(operator: str, value: str) -> Condition:
        return Condition(f"{column} {operator.replace(':', '=')} ?", ((parse or _count)(value),))

    match.__doc__ = f"{of}."
    return match


def word_of(words: Mapping[str, Sequence[str]], condition: Callable[[Sequence[str]], Condition]) -> Matcher:
    """One of a fixed set of words, or its first letters. Each word stands for some values."""

    def match(operator: str, value: str) -> Condition:
        _refuse_order(operator)
        if not (meant := meant_by(value, words)):
            raise UsageError(f"{value!r} is not one of {', '.join(words)}.")
        return condition(meant)

    match.__doc__ = f"One of {', '.join(f'`{word}`' for word in words)}. You can shorten it to its first letters."
    return match


def meant_by(letters: str, words: Mapping[str, Sequence[str]]) -> list[str]:
    """The values of every word that starts with these letters."""
    return sorted({str(each) for word, values in words.items() if word.startswith(letters.lower()) for each in values})


def _count(value: str) -> int:
    if not re.fullmatch(r"[0-9]{1,15}", value):
        raise UsageError(f"{value!r} is not a whole number.")
    return int(value)


def _refuse_order(operator: str) -> None:
    if operator not in (":", "="):
        raise UsageError(f"{operator} compares only numbers, sizes and durations.")
