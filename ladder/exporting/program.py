"""The program that is written out: its definitions, and the comments that travel with them.

Until it is printed, code refers to a definition by a token such as `drain·12`, so that no name can
clash with another while functions are being specialised and merged.
"""

from __future__ import annotations

import ast
import dataclasses
import enum
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

TOKEN = re.compile(r"\w+·\d+")
_numbers = itertools.count()


class ExportError(ValueError):
    """No file can be written that is this step."""


class Kind(enum.Enum):
    IMPORT = enum.auto()
    CONSTANT = enum.auto()
    FUNCTION = enum.auto()
    CLASS = enum.auto()
    OBJECT = enum.auto()
    """A fixed object. Most dissolve, and the rest are replaced by the code that makes them."""


class Section(enum.Enum):
    SIZES = "Sizes"
    CONSTANTS = "Constants of the hardware and the format"
    SHARED = "Shared memory, in bytes"
    KERNEL = "The kernel"
    WRAPPERS = "Barriers, rings and PTX"
    HOST = "The host"


@dataclass(eq=False)
class Item:
    """One definition of the file, or one method."""

    kind: Kind
    names: list[str]
    """What it may be called, the best first."""
    section: Section = Section.HOST
    node: Any = None
    """A `def`, a `class`, a value's expression, or an import's module and member."""
    value: Any = None
    """What it stands for."""
    comment: str = ""
    mark: str = ""
    """What tells this variant of a function from the others, if there are any."""
    owner: Item | None = None
    """A method's class."""
    is_chosen: bool = False
    """A size of the geometry, which the file starts with."""
    is_jit: bool = False
    is_property: bool = False
    is_pinned: bool = False
    """It is called from where we cannot see, so it stays a function, with all its parameters."""
    token: str = field(init=False)

    def __post_init__(self) -> None:
        self.token = f"{self.names[0]}·{next(_numbers)}"

    @property
    def name(self) -> ast.Name:
        return load(self.token)


class Program:
    def __init__(self) -> None:
        self.items: dict[str, Item] = {}
        self._imports: dict[tuple[str, str], Item] = {}

    def add(self, item: Item) -> Item:
        self.items[item.token] = item
        return item

    def imported(self, module: str, member: str = "", alias: str = "") -> ast.Name:
        if (module, member) not in self._imports:
            name = alias or member or module.rpartition(".")[2]
            item = Item(Kind.IMPORT, [name, f"{name}_"], node=(module, member))
            self._imports[module, member] = self.add(item)
        return self._imports[module, member].name

    def named_in(self, node: Any) -> Iterator[Item]:
        """In the order of the text, once for each mention."""
        if isinstance(node, ast.AST):
            for each in in_order(node):
                if found := self.item_of(each):
                    yield found

    def item_of(self, node: ast.AST) -> Item | None:
        return self.items.get(getattr(node, "id", None) or getattr(node, "attr", ""))

    def reachable(self, roots: Iterable[Item]) -> list[Item]:
        """Depth first. A pinned method counts once its class does and some code has its name."""
        found: dict[Item, None] = {}
        attributes = set[str]()

        def visit(item: Item) -> None:
            if item in found:
                return
            found[item] = None
            if isinstance(item.node, ast.AST):
                attributes.update(n.attr for n in ast.walk(item.node) if type(n) is ast.Attribute)
            for other in (*filter(None, [item.owner]), *self.named_in(item.node)):
                visit(other)

        while roots:
            for root in roots:
                visit(root)
            roots = [
                item
                for item in self.items.values()
                if item.is_pinned and item.node and item.owner in found and item not in found
                if item.names[0] in attributes or item.names[0].startswith("__")
            ]
        return list(found)

    def is_fixed(self, node: ast.AST) -> bool:
        """Whether an expression holds only constants, so that it costs the kernel nothing."""
        return all(
            isinstance(each, ast.Constant | ast.BinOp | ast.UnaryOp | ast.Tuple | ast.Compare)
            or (isinstance(each, ast.Name) and each.id in self.items)
            for each in ast.walk(node)
            if isinstance(each, ast.expr)
        )

    def is_inert(self, node: ast.AST) -> bool:
        """Whether it emits nothing, and so may be moved, repeated or dropped."""
        if isinstance(node, ast.Attribute):
            return self.is_inert(node.value)
        if isinstance(node, ast.Tuple):
            return all(map(self.is_inert, node.elts))
        return isinstance(node, ast.Name) or self.is_fixed(node)


@dataclass
class Notes:
    """What stands round a statement in the source."""

    above: list[str] = field(default_factory=list)
    beside: str = ""
    after_blank_line: bool = False
    may_go_beside: bool = False
    """`above` is about this statement alone."""


def notes(node: ast.AST) -> Notes:
    found: Notes = vars(node).setdefault("notes", Notes())
    return found


def with_notes_of(source: ast.AST, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
    """The statements that take the place of `source`. The first gets its comments."""
    if statements:
        old, new = notes(source), notes(statements[0])
        above = [*old.above, *filter(None, [new.beside and old.beside]), *new.above]
        vars(statements[0])["notes"] = dataclasses.replace(
            old, above=above, beside=new.beside or old.beside
        )
    return list(statements)


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assignment(name: str, value: ast.expr) -> ast.Assign:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=0)


def attribute(owner: ast.expr, name: str) -> ast.Attribute:
    return ast.Attribute(owner, name, ast.Load())


def call(function: ast.expr, *args: ast.expr, **keywords: ast.expr) -> ast.Call:
    return ast.Call(function, [*args], [ast.keyword(*each) for each in keywords.items()])


def in_order(node: ast.AST) -> Iterator[ast.AST]:
    """Each node after its children, which for most expressions is the order of evaluation."""
    for child in ast.iter_child_nodes(node):
        yield from in_order(child)
    yield node


def rebuilt(node: Any, change: Callable[[Any], Any] = lambda node: node) -> Any:
    """A copy of a tree, in which `change` has had each node after its children."""
    if isinstance(node, list):
        return [rebuilt(each, change) for each in node]
    if not isinstance(node, ast.AST):
        return node
    return change(changed(node, **{k: rebuilt(v, change) for k, v in ast.iter_fields(node)}))


def changed(node: Any, **fields: Any) -> Any:
    """A copy of one node, with its notes."""
    copy = ast.AST.__new__(type(node))
    vars(copy).update(vars(node), **fields)
    return copy


def stored_names(*nodes: ast.AST) -> set[str]:
    found = [each for node in nodes for each in ast.walk(node)]
    stores = (n.id for n in found if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    return {*stores, *(n.name for n in found if isinstance(n, ast.FunctionDef))}


def local_names(node: ast.AST) -> set[str]:
    return stored_names(node) | {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}


def width(node: ast.AST) -> int:
    return len(re.sub(r"·\d+", "", ast.unparse(node)))
