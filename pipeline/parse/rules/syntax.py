"""A rule's text to a tree, in which every operator and form of SQL is a call. Operators bind as in DuckDB.

The grammar is closed: what it does not know is refused, never passed over. A ValueError has the rest of a sentence
about the rule.
"""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import TypeAlias

MAX_NESTING = 12
MAX_OPERATORS = 200


@dataclass(frozen=True)
class Literal:
    value: bool | int | float | str | None


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Call:
    """`function` is in lower case."""

    function: str
    arguments: tuple["Node", ...]


Node: TypeAlias = Literal | Name | Call

_TOKEN = re.compile(
    r"""'(?:[^']|'')*'|"(?:[^"]|"")*"|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\w*|\w+"""
    r"|<=>|!?~~?\*?|--|/\*|::|\|\||//|\*\*|\^@|[<>!=]=|<>|>>|\S"
)
_NOT, _IS, _COMPARISON, _MATCH, _OTHER, _SUM, _PRODUCT, _POWER, _ZONE, _SIGN, _SUFFIX = range(4, 15)
_BINDING = {
    "or": 1,
    "xor": 2,
    "and": 3,
    "is": _IS,
    "at": _ZONE,
    "::": _SUFFIX,
    "[": _SUFFIX,
    **dict.fromkeys(["=", "==", "<>", "!=", "<", "<=", ">", ">=", "<=>"], _COMPARISON),
    **dict.fromkeys(["not", "between", "in", "like", "ilike", "regexp", "rlike"], _MATCH),
    **dict.fromkeys(["||", "&", "|", ">>", "^@", "~", "~*", "!~", "!~*", "~~", "~~*", "!~~", "!~~*"], _OTHER),
    **dict.fromkeys(["+", "-"], _SUM),
    **dict.fromkeys(["*", "/", "//", "%"], _PRODUCT),
    **dict.fromkeys(["^", "**"], _POWER),
}
_SPELLINGS = {"==": "=", "!=": "<>", "^": "**", "~~": "like", "~~*": "ilike", "regexp": "~", "rlike": "~"}
_CONSTANTS = {"true": True, "false": False, "null": None}
_TYPED_LITERALS = ("date", "time", "timestamp", "timestamptz", "datetime")
_TYPE_WORDS = ("precision", "varying", "with", "without", "time", "zone")
_UNITS = r"(year|quarter|month|week|day|hour|minute|second|millisecond|microsecond)s?"
_CLOCK = r"now|today|current_(date|time|timestamp)|local(time|timestamp)"
_OTHER_ROWS = (
    r"over|unnest|columns|random|uuid|count|sum|min|max|avg|median|mode|first|last|lag|lead|(dense_)?rank|row_number|"
    r"(stddev|stdev|var|covar|quantile|first|last)_\w+|stddev|stdev|variance|corr|(array|string)_agg|any|all|some"
)


def parse(sql: str, columns: Collection[str]) -> Node:
    """A bare word is a column's name if there is such a column, even if SQL has another use for it."""
    tokens = _TOKEN.findall(sql)
    _check_size(tokens)
    parser = _Parser(tokens, columns)
    node = parser.expression()
    parser.expect("")
    return node


def _check_size(tokens: list[str]) -> None:
    depths = list(itertools.accumulate((token in "([") - (token in ")]") for token in tokens))
    if min(depths) < 0 or depths[-1]:
        raise ValueError("does not parse: its brackets do not match")
    cases = itertools.accumulate((token.lower() == "case") - (token.lower() == "end") for token in tokens)
    if max(depths) + max(cases) > MAX_NESTING:
        raise ValueError(f"is nested more deeply than the limit of {MAX_NESTING}")
    operators = (token.lower() in (*_BINDING, "when") and before != "," for before, token in itertools.pairwise(tokens))
    if sum(operators) > MAX_OPERATORS:
        raise ValueError(f"has more operators than the limit of {MAX_OPERATORS}. IN takes a list of any length")


def _call(function: str, *arguments: Node) -> Call:
    return Call(function, arguments)


class _Parser:
    def __init__(self, tokens: list[str], columns: Collection[str]) -> None:
        self._left = ["", "", *reversed(tokens)]
        self._columns = columns

    @property
    def _next(self) -> str:
        return self._left[-1].lower()

    def _take(self) -> str:
        return self._left.pop() if self._next else ""

    def _skip(self, *words: str) -> bool:
        """Take these words, if they come next."""
        if found := [token.lower() for token in self._left[: -len(words) - 1 : -1]] == list(words):
            del self._left[-len(words) :]
        return found

    def expect(self, *words: str) -> None:
        if not self._skip(*words):
            raise self._unexpected(" ".join(words).upper() or "the end")

    def _unexpected(self, wanted: str) -> ValueError:
        if self._next in ("select", "from"):
            return ValueError("has a subquery, which reaches outside its row")
        if self._next == "over":
            return _outside_its_row(self._take())
        if self._next in ("--", "/*", ";"):
            return ValueError("does not parse: it must be one expression, with no comment")
        return ValueError(f"does not parse: it has {self._left[-1][:20] or 'its end'} where {wanted} must come")

    def expression(self, binding: int = 0) -> Node:
        """With the operators that bind more tightly than `binding`."""
        node = self._operand()
        while _BINDING.get(self._next, 0) > binding:
            node = self._operator(node, self._take().lower())
        return node

    def _expressions(self, end: str) -> list[Node]:
        nodes = [] if self._next == end else [self.expression()]
        while self._skip(","):
            nodes.append(self.expression())
        self.expect(end)
        return nodes

    def _operator(self, left: Node, word: str) -> Node:
        if word == "not" and _BINDING.get(self._next) == _MATCH:
            return _call("not", self._operator(left, self._take().lower()))
        if word.startswith("!~"):
            return _call("not", self._operator(left, word[1:]))
        if word == "is":
            return _call("not", self._test(left)) if self._skip("not") else self._test(left)
        if word == "between":
            low = self.expression(_MATCH)
            self.expect("and")
            return _call("and", _call(">=", left, low), _call("<=", left, self.expression(_MATCH)))
        if word == "in":
            self.expect("(")
            return _call("in", left, *self._expressions(")"))
        if word == "::":
            return _call("cast", left, Literal(self._type()))
        if word == "[":
            return _call("array_get", left, *self._expressions("]"))
        if word == "at":
            self.expect("time", "zone")
            return _call("timezone", self.expression(_ZONE), left)
        function = _SPELLINGS.get(word, word)
        if (function, self._next) in (("=", "any"), ("<>", "all")) and self._left[-2] == "(":
            del self._left[-2:]
            is_among = _call("= any", left, *self._expressions(")"))
            return is_among if function == "=" else _call("not", is_among)
        right = self.expression(_BINDING[word])
        return _call(function, left, right, *([self._operand()] if self._skip("escape") else []))

    def _test(self, left: Node) -> Node:
        if self._skip("distinct", "from"):
            return _call("not", _call("<=>", left, self.expression(_IS)))
        if self._next not in _CONSTANTS:
            raise self._unexpected("NULL, TRUE, FALSE or DISTINCT FROM")
        value = _CONSTANTS[self._take().lower()]
        return (
            _call("is null", left)
            if value is None
            else _call("<=>", _call("cast", left, Literal("bool")), Literal(value))
        )

    def _operand(self) -> Node:
        word = self._next
        following = self._left[-2]
        if word in ("not", "-", "+", "~"):
            self._take()
            operand = self.expression({"not": _NOT, "~": _OTHER}.get(word, _SIGN))
            if word == "-" and isinstance(operand, Literal) and type(operand.value) in (int, float):
                return Literal(-operand.value)  # type: ignore[operator]
            return _call(word, operand)
        if self._skip("("):
            node = self.expression()
            self.expect(")")
            return node
        if self._skip("[") or self._skip("array", "["):
            return _call("array", *self._expressions("]"))
        if self._skip("case"):
            return self._case()
        if len(word) > 1 and word[0] in "'\"":
            text = self._take()[1:-1].replace(word[0] * 2, word[0])
            return Literal(text) if word[0] == "'" else Name(text)
        if re.fullmatch(r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", word, re.ASCII):
            return Literal(int(self._take()) if word.isdigit() else float(self._take()))
        if not word.isidentifier() or (word in ("select", "from") and self._left[-1] not in self._columns):
            raise self._unexpected("a value")
        if word == "interval" and re.match(r"['\d]", following):
            return self._interval()
        if word in _TYPED_LITERALS and following.lower().startswith(("'", "with")):
            kind = self._type()
            return _call("cast", self._operand(), Literal(kind))
        return self._named(self._take())

    def _named(self, name: str) -> Node:
        word = name.lower()
        is_call = self._skip("(")
        if not is_call and word in _CONSTANTS:
            return Literal(_CONSTANTS[word])
        if re.fullmatch(_CLOCK, word) and (is_call or name not in self._columns):
            raise ValueError(f"reads the clock with {name}, so it could not be repeated")
        if is_call and re.fullmatch(_OTHER_ROWS, word):
            raise _outside_its_row(name)
        return self._function(word) if is_call else Name(name)

    def _function(self, name: str) -> Node:
        """After its opening bracket."""
        if name == "extract":
            part = self._take().strip("'")
            self.expect("from")
            return _call("date_part", Literal(part), *self._expressions(")"))
        if name == "trim" and self._next in ("leading", "trailing", "both"):
            name = {"leading": "ltrim", "trailing": "rtrim"}.get(self._take().lower(), name)
            if self._skip("from"):
                return _call(name, *self._expressions(")"))
        if self._skip(")"):
            return _call(name)
        first = self.expression(_MATCH if name == "position" else 0)
        if name in ("cast", "try_cast"):
            self.expect("as")
            kind = self._type()
            self.expect(")")
            return _call(name, first, Literal(kind))
        if (name == "position" and self._skip("in")) or (name.endswith("trim") and self._skip("from")):
            return _call("strpos" if name == "position" else name, *self._expressions(")"), first)
        arguments = [first]
        while self._skip(",") or (name == "substring" and (self._skip("from") or self._skip("for"))):
            arguments.append(Literal(self._take().strip("'")) if name == "normalize" else self.expression())
        self.expect(")")
        return _call(name, *arguments)

    def _case(self) -> Node:
        """As conditions and results in turn, and last the result for no condition."""
        subject = None if self._next == "when" else self.expression()
        parts: list[Node] = []
        while not parts or self._next == "when":
            self.expect("when")
            parts.append(self.expression() if subject is None else _call("=", subject, self.expression()))
            self.expect("then")
            parts.append(self.expression())
        parts.append(self.expression() if self._skip("else") else Literal(None))
        self.expect("end")
        return _call("case", *parts)

    def _interval(self) -> Node:
        self._take()
        amount = self._take().strip("'")
        unit = self._take() if re.fullmatch(_UNITS, self._next) else ""
        return _call("interval", Literal(f"{amount} {unit}".lower()))

    def _type(self) -> str:
        words = [self._take().lower()]
        while self._next in _TYPE_WORDS:
            words.append(self._take().lower())
        sizes = self._expressions(")") if self._skip("(") else []
        spelt = ",".join(str(size.value) for size in sizes if isinstance(size, Literal))
        return " ".join(words) + (f"({spelt})" if sizes else "")


def _outside_its_row(word: str) -> ValueError:
    return ValueError(f"reaches outside its row with {word}: it can have no aggregate, window or chance")
