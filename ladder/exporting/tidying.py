"""Make the specialised program short: drop what is dead, merge twins, and inline what is small.

No change here may alter the order in which the DSL meets its operations, or the PTX would differ.
"""

from __future__ import annotations

import ast
import builtins
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ladder.exporting.program import (
    Item,
    Kind,
    Notes,
    Program,
    Section,
    assignment,
    changed,
    in_order,
    local_names,
    notes,
    rebuilt,
    stored_names,
    width,
    with_notes_of,
)

_SMALL_GROWTH = 18
"""A function of one expression is written out at every call, if that is no wider by more."""
_SHORT_BODY = 8
"""One with no more statements than this is written out if it has one call."""
_LINE = 118
_BRANCHES = (ast.If, ast.For, ast.While, ast.IfExp, ast.BoolOp, ast.Lambda, ast.GeneratorExp)
"""What means one thing under `@cute.jit`, and another without."""


def tidy(program: Program, roots: list[Item], inlines: bool) -> list[Item]:
    """The definitions that are left, in the order in which they are first needed."""
    for item in program.reachable(roots):
        if item.kind is Kind.OBJECT and not isinstance(item.node, ast.Name):
            item.kind, item.names = Kind.CONSTANT, [item.names[0].strip("_").upper()]
    objects = (item for item in program.reachable(roots) if item.kind is Kind.OBJECT)
    _redirect(program, roots, {item.token: item.node.id for item in objects})
    while _merge_twins(program, roots):
        pass
    before = None
    while (now := [ast.dump(f.node) for f in _functions(program, roots)]) != before:
        before = now
        _drop_unused(program, roots)
        if inlines:
            _Inliner(program, roots).run()
        _merge_twins(program, roots)
    return program.reachable(roots)


def drop_dead_code(function: ast.FunctionDef, program: Program) -> None:
    while (now := ast.dump(function)) != vars(function).get("when_tidied"):
        vars(function)["when_tidied"], nodes = now, list(ast.walk(function))
        live = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
        live |= {getattr(n.target, "id", "") for n in nodes if isinstance(n, ast.AugAssign)}
        function.body = _live(rebuilt(function.body, _simplified), live, program, is_last=True)


def _live(block: list[Any], live: set[str], program: Program, is_last: bool) -> list[ast.stmt]:
    kept, orphans = list[Any](), Notes()
    for statement in block:
        ends = is_last and statement is block[-1]
        for name in ("body", "orelse") if isinstance(statement, ast.If | ast.For) else ():
            is_tail = ends and isinstance(statement, ast.If)
            inner = _live(getattr(statement, name), live, program, is_tail)
            setattr(statement, name, inner or [ast.Pass()] * (name == "body"))
        if isinstance(statement, ast.While):
            statement.body = _live(statement.body, live, program, False) or [ast.Pass()]
        new = _pruned(statement, live, program, ends)
        own = notes(statement)
        is_spaced = orphans.after_blank_line or own.after_blank_line
        orphans = Notes([*orphans.above, *own.above], own.beside, is_spaced, own.may_go_beside)
        if new is None:
            orphans.above = orphans.above if isinstance(statement, ast.Assign) else []
            continue
        new, orphans = changed(new, notes=orphans), Notes()
        last, target = (kept[-1], _only_target(kept[-1])) if kept else (None, None)
        is_read = target in _names_in(getattr(new, "value", None) or new)
        is_overwritten = target and target == _only_target(new) and not is_read
        if last and isinstance(new, ast.Return) and getattr(new.value, "id", "") == target:
            (new,) = with_notes_of(kept.pop(), [changed(new, value=last.value)])
        elif last and is_overwritten and _is_pure(last.value, program):
            (new,) = with_notes_of(kept.pop(), [new])
        kept.append(new)
    return kept


def _pruned(statement: Any, live: set[str], program: Program, ends: bool) -> ast.stmt | None:
    if isinstance(statement, ast.Pass):
        return None
    if isinstance(statement, ast.Return) and ends and ast.unparse(statement)[7:] in ("", "None"):
        return None
    if isinstance(statement, ast.Expr) and _is_pure(statement.value, program):
        return None
    if isinstance(statement, ast.If | ast.For) and isinstance(statement.body[0], ast.Pass):
        head = statement.test if isinstance(statement, ast.If) else statement.iter
        return None if not statement.orelse and _is_pure(head, program) else statement
    if not isinstance(statement, ast.Assign) or len(statement.targets) > 1:
        return statement  # type: ignore[no-any-return]

    def is_dead(target: ast.expr, value: ast.expr) -> bool:
        is_unread = not any(
            isinstance(n, ast.Attribute | ast.Subscript) or getattr(n, "id", "") in live
            for n in ast.walk(target)
        )
        return is_unread or ast.unparse(target) == ast.unparse(value)

    target, value = statement.targets[0], statement.value
    if len(targets := getattr(target, "elts", [])) == len(getattr(value, "elts", [])) > 0:
        pairs = zip(targets, getattr(value, "elts", []), strict=True)
        kept = [(t, v) for t, v in pairs if not (is_dead(t, v) and _is_pure(v, program))]
        if not kept:
            return None
        target, value = (
            side[0] if len(side) == 1 else changed(whole, elts=list(side))
            for side, whole in zip(zip(*kept, strict=True), (target, value), strict=True)
        )
    if is_dead(target, value):
        return None if _is_pure(value, program) else ast.Expr(value)

    def blanked(node: Any) -> Any:
        is_unread = isinstance(node, ast.Name) and not _is_load(node) and node.id not in live
        return changed(node, id="_") if is_unread else node

    return ast.Assign([rebuilt(target, blanked)], value, lineno=0)


def _is_load(node: ast.AST) -> Any:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)


def _only_target(statement: ast.stmt) -> str | None:
    targets = statement.targets if isinstance(statement, ast.Assign) else []
    return getattr(targets[0], "id", None) if len(targets) == 1 else None


def _is_pure(node: ast.AST, program: Program) -> bool:
    """Whether nothing is lost if its value is never worked out."""
    for each in ast.walk(node):
        if isinstance(each, ast.NamedExpr | ast.Yield | ast.YieldFrom):
            return False
        if isinstance(each, ast.Call):
            callee = re.sub(r"·\d+", "", ast.unparse(each.func))
            is_builtin = hasattr(builtins, callee) and not program.item_of(each.func)
            is_known = re.fullmatch(r"math\.\w+|U?Int\d+|cute\.arch\.\w*(idx|dim)\w*", callee)
            if not is_known and (not is_builtin or callee in ("next", "print", "setattr")):
                return False
    return True


def _simplified(node: Any) -> Any:
    """Undo what putting a constant in place of a name leaves behind."""
    if isinstance(node, ast.Dict):
        pairs: list[Any] = []
        for key, value in zip(node.keys, node.values, strict=True):
            is_spread = key is None and isinstance(value, ast.Dict)
            pairs += zip(value.keys, value.values, strict=True) if is_spread else [(key, value)]  # type: ignore[attr-defined]
        return ast.Dict([key for key, _ in pairs], [value for _, value in pairs])
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "{}.get" and len(node.args) == 2:
        return node.args[1]
    if isinstance(node, ast.Call):
        node.keywords = [k for k in node.keywords if k.arg or ast.unparse(k.value) != "{}"]
    if isinstance(node, ast.JoinedStr):
        for index, part in enumerate(node.values):
            inner = part.value if isinstance(part, ast.FormattedValue) else None
            if isinstance(inner, ast.Constant) and not _has_format(part):
                node.values[index] = ast.Constant(str(inner.value))
        if all(isinstance(part, ast.Constant) for part in node.values):
            return ast.Constant("".join(part.value for part in node.values))  # type: ignore[attr-defined]
    if isinstance(node, ast.FormattedValue) and isinstance(node.format_spec, ast.Constant):
        node.format_spec = ast.JoinedStr([node.format_spec])
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return node.left if re.fullmatch(r"0( (>>|\*) [\w·]+)?", ast.unparse(node.right)) else node
    return node


def _has_format(part: Any) -> bool:
    return bool(part.format_spec or part.conversion >= 0)


def _functions(program: Program, roots: list[Item]) -> list[Item]:
    return [item for item in program.reachable(roots) if item.kind is Kind.FUNCTION]


def _redirect(program: Program, roots: list[Item], tokens: dict[str, str]) -> None:
    def renamed(node: Any) -> Any:
        field = "attr" if isinstance(node, ast.Attribute) else "id"
        while getattr(node, field, None) in tokens:
            node = changed(node, **{field: tokens[getattr(node, field)]})
        return node

    for item in program.reachable(roots) if tokens else ():
        item.node = rebuilt(item.node, renamed)


def _merge_twins(program: Program, roots: list[Item]) -> bool:
    """Variants of one function that have come out alike."""
    first: dict[Any, Item] = {}
    tokens = {}
    for item in sorted(_functions(program, roots), key=lambda f: (not f.is_pinned, f.mark)):
        text = ast.dump(item.node).replace(item.token, "")
        twin = first.setdefault((item.value or item, item.owner, text), item)
        if twin is not item and not item.owner:
            tokens[item.token] = twin.token
            twin.section = item.section if twin.section is Section.HOST else twin.section
        elif twin is not item and not twin.is_pinned:
            tokens[item.token] = twin.token
    _redirect(program, roots, tokens)
    return bool(tokens)


def _calls(program: Program, functions: list[Item]) -> Iterator[tuple[Item, ast.Call]]:
    for function in functions:
        for node in ast.walk(function.node):
            if isinstance(node, ast.Call) and (callee := program.item_of(node.func)):
                yield callee, node


def _bound(function: Item, call: ast.Call) -> dict[str, ast.expr]:
    """The expression that a call gives each parameter, in the order of their evaluation."""
    args = function.node.args
    names = [each.arg for each in args.args]
    receiver = [call.func.value] if isinstance(call.func, ast.Attribute) else []
    given = dict(zip(names, [*receiver, *call.args], strict=False))
    given |= {str(each.arg): each.value for each in call.keywords}
    defaults = [
        *zip(reversed(names), reversed(args.defaults), strict=False),
        *((each.arg, node) for each, node in zip(args.kwonlyargs, args.kw_defaults, strict=True)),
    ]
    return given | {name: node for name, node in defaults if name not in given}


def _drop_unused(program: Program, roots: list[Item]) -> None:
    """Parameters and fields that nothing reads."""
    items = [item for item in program.reachable(roots) if isinstance(item.node, ast.AST)]
    functions = [item for item in items if item.kind is Kind.FUNCTION]
    nodes = [node for item in items for node in ast.walk(item.node)]
    read = {n.attr for n in nodes if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Load)}
    read |= {str(n.value) for n in nodes if isinstance(n, ast.Constant)}
    calls = list(_calls(program, items))
    for function in functions:
        args, body = function.node.args, function.node.body
        used = {n.id for part in body for n in ast.walk(part) if isinstance(n, ast.Name)}
        if args.kwarg and args.kwarg.arg not in used and not function.owner:
            is_passed = any(callee is function and call.keywords for callee, call in calls)
            args.kwarg = args.kwarg if is_passed else None
        sites = [call for callee, call in calls if callee is function]
        for index, arg in reversed(list(enumerate(args.args))[bool(function.owner) :]):
            if (
                function.is_pinned
                or arg.arg in used
                or index >= len(args.args) - len(args.defaults)
            ):
                continue
            if all(_is_pure(_bound(function, call)[arg.arg], program) for call in sites):
                for call in sites:
                    call.keywords = [each for each in call.keywords if each.arg != arg.arg]
                    del call.args[index - bool(function.owner) : index - bool(function.owner) + 1]
                del args.args[index]

    passed = {each.arg for node in nodes if isinstance(node, ast.Call) for each in node.keywords}
    for kind in (item for item in items if item.kind is Kind.CLASS):
        most = max((len(call.args) for callee, call in calls if callee is kind), default=0)
        kind.node.body[most:] = [
            field
            for field in kind.node.body[most:]
            if not (isinstance(field, ast.AnnAssign) and field.value)
            or ast.unparse(field.target) in read | passed
        ]

    def unread(node: Any) -> Any:
        is_field = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self"
        return ast.Name("_", ast.Store()) if is_field and node.attr not in read else node

    for function in functions:
        function.node = rebuilt(function.node, unread)
        drop_dead_code(function.node, program)


class _Inliner:
    def __init__(self, program: Program, roots: list[Item]) -> None:
        self._program, self._roots = program, roots
        self._uses = Counter[Item]()

    def run(self) -> None:
        items = self._program.reachable(self._roots)
        for item in items:
            self._uses.update(self._program.named_in(item.node))
        for item in reversed(items):
            if item.kind is Kind.FUNCTION and (self._uses[item] or item.is_pinned):
                around = local_names(item.node.args)
                item.node.body = self._block(item.node.body, item, 1, True, around)
                drop_dead_code(item.node, self._program)

    def _block(
        self, block: list[Any], caller: Item, depth: int, is_last: bool, around: set[str]
    ) -> list[ast.stmt]:
        """`around` has the names of the blocks that enclose this one, but for other branches."""
        written = list[ast.stmt]()
        for index, statement in enumerate(block):
            ends = is_last and statement is block[-1]
            header = changed(statement, body=[], orelse=[])
            taken = around | _names_in(*written, header, *block[index + 1 :])
            for name in ("body", "orelse") if not isinstance(statement, ast.FunctionDef) else ():
                if inner := getattr(statement, name, None):
                    setattr(statement, name, self._block(inner, caller, depth + 1, False, taken))
            for name in ("value", "test", "iter"):
                if getattr(statement, name, None):
                    self._expand_expressions(statement, name, caller, depth)
            written += self._expanded(statement, caller, ends, taken) or [statement]
        return written

    def _callee(self, node: Any, caller: Item) -> Item | None:
        callee = self._program.item_of(node.func) if isinstance(node, ast.Call) else None
        is_free = callee and callee.kind is Kind.FUNCTION and not callee.is_pinned
        is_recursive = callee and callee in self._program.named_in(callee.node)
        return callee if is_free and callee is not caller and not is_recursive else None

    def _moved(self, callee: Item) -> None:
        """One of its calls is now a copy of its body."""
        self._uses[callee] -= 1
        if self._uses[callee]:
            self._uses.update(self._program.named_in(callee.node))

    def _expand_expressions(self, statement: Any, field: str, caller: Item, depth: int) -> None:
        whole = getattr(statement, field)
        header = changed(statement, body=[], orelse=[]) if hasattr(statement, "body") else statement
        room = _LINE - 4 * depth - width(header)

        def expand(node: Any) -> Any:
            nonlocal room
            if not (callee := self._callee(node, caller)) or len(callee.node.body) != 1:
                return node
            (only,) = callee.node.body
            if not isinstance(only, ast.Return | ast.Expr) or not only.value:
                return node
            if _has_branches(only) and callee.is_jit != caller.is_jit:
                return node
            given = _bound(callee, node)
            if (result := self._substituted(only.value, given)) is None:
                return node
            growth, is_whole = width(result) - width(node), ast.dump(node) == ast.dump(whole)
            mentions = Counter(n.id for n in ast.walk(only) if isinstance(n, ast.Name))
            is_short = growth <= _SMALL_GROWTH and all(mentions[name] <= 1 for name in given)
            is_worth_it = growth <= room or (is_whole and field == "value")
            is_worth_it |= width(result) <= _LINE - 30 and (room < 0 or field == "value")
            is_instruction = ast.unparse(only.value).startswith("ptx·")
            is_short |= is_instruction and growth <= room and (not given or self._uses[callee] == 2)
            if not (is_short or (is_worth_it and self._uses[callee] == 1)):
                return node
            if self._uses[callee] > 1 and not is_instruction:
                callee.comment = ""  # It is about the function, and would puzzle at one call.
            own, inner = notes(statement), notes(only)
            is_told = self._uses[callee] == 1 and (
                is_whole or callee.section is not Section.WRAPPERS
            )
            said = _as_comment(callee) if is_told else []
            own.may_go_beside |= not own.above
            own.above = [*own.above, *said, *inner.above, *filter(None, [inner.beside])]
            room -= growth
            self._moved(callee)
            return result

        setattr(statement, field, rebuilt(whole, expand))

    def _substituted(self, body: ast.expr, given: dict[str, ast.expr]) -> ast.expr | None:
        """None if that would repeat an operation, or change their order."""
        is_inert = self._program.is_inert
        active = [name for name, node in given.items() if not is_inert(node)]
        events = [
            node.id if isinstance(node, ast.Name) else ""
            for node in in_order(body)
            if (isinstance(node, ast.Name) and node.id in active)
            or (isinstance(node, ast.Call | ast.BinOp | ast.Compare | ast.Subscript | ast.UnaryOp)
            and not is_inert(node))
        ]  # fmt: skip
        if events[: len(active)] != active or any(events[len(active) :]):
            return None
        names = _names_in(*given.values())
        if local_names(body) and (active or local_names(body) & (names | given.keys())):
            return None
        return _with(body, given)  # type: ignore[no-any-return]

    def _expanded(
        self, statement: Any, caller: Item, ends: bool, taken: set[str]
    ) -> list[ast.stmt] | None:
        """The body of a function that has this one call, in place of the call."""
        if not isinstance(statement, ast.Expr | ast.Assign | ast.Return):
            return None
        callee = self._callee(statement.value, caller)
        if not callee or self._uses[callee] != 1 or not (body := callee.node.body):
            return None
        nodes = [node for each in body for node in ast.walk(each)]
        size = sum(isinstance(node, ast.stmt) for node in nodes)
        is_forwarded = len(caller.node.body) <= 3 and not _has_branches(caller.node)
        if size > _SHORT_BODY and not is_forwarded and not callee.names[0].startswith("base_"):
            return None
        returns = [node for node in nodes if isinstance(node, ast.Return)]
        if returns not in ([], body[-1:]) or (not returns and not isinstance(statement, ast.Expr)):
            return None
        changes_mode = _has_branches(callee.node) and callee.is_jit != caller.is_jit
        if changes_mode and (caller.is_jit or caller.is_pinned or _has_branches(caller.node)):
            return None

        given, stored = _bound(callee, statement.value), stored_names(*body)  # type: ignore[arg-type]
        copied = {
            name: node
            for name, node in given.items()
            if name in stored or not self._program.is_inert(node)
        }
        put = {name: node for name, node in given.items() if name not in copied}
        own = (local_names(ast.Module(body, [])) - put.keys()) | copied.keys()
        read = _names_in(*given.values())
        passed_on = {name for name, node in copied.items() if getattr(node, "id", "") == name}
        targets = stored_names(*getattr(statement, "targets", []))
        visible = read if ends else taken - (targets - read)
        if caller.is_pinned:  # The DSL would carry a kernel's parameter through a branch.
            visible |= local_names(caller.node.args) & stored
        if (own - {"_"}) & (visible - (passed_on if ends else passed_on & targets)):
            return None

        written = [*(assignment(name, node) for name, node in copied.items()), *_with(body, put)]
        if returns:
            last = written.pop()
            written.append(changed(statement, value=last.value, notes=notes(last)))
        first = notes(written[0])
        is_repeated = caller.comment[:16] == callee.comment[:16]
        if ends and is_forwarded and (not caller.comment or is_repeated):
            caller.comment = callee.comment
        else:
            vars(written[0])["notes"] = Notes([*_as_comment(callee), *first.above], first.beside)
        caller.is_jit |= changes_mode
        self._moved(callee)
        return with_notes_of(statement, written)


def _names_in(*nodes: ast.AST) -> set[str]:
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}


def _with(tree: Any, given: dict[str, ast.expr]) -> Any:
    def put(node: Any) -> Any:
        if "notes" in vars(node):
            node.notes = Notes(**vars(node.notes))
        return rebuilt(given[node.id]) if _is_load(node) and node.id in given else node

    return rebuilt(tree, put)


def _has_branches(node: ast.AST) -> bool:
    return any(
        isinstance(each, _BRANCHES) or getattr(each, "id", "") in ("min", "max", "any", "all")
        or isinstance(each, ast.Not)
        for each in ast.walk(node)
    )  # fmt: skip


def _as_comment(function: Item) -> list[str]:
    """Its docstring, unless that only names a register or explains a wrapper's parameters."""
    text = " ".join(function.comment.split())
    is_about_the_call = function.section is Section.WRAPPERS and "`" in text
    return [f"# {text}"] if " " in text and not is_about_the_call else []
