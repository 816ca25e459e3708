"""What a user's formula shows: where it may have a peak or a kink, and how it factorises."""

from collections.abc import Sequence

from muhat.core.expression import Node, Operand, reachable

_MAX_ROOTS, _MAX_TERMS = 12, 300
# In spans from a root. A panel sees a peak at its end that is a fiftieth of its own width.
_GRADING = (0.0, -2e-2, 2e-2, -4e-4, 4e-4, -1e-5, 1e-5)

# Σ coefficient × Π factors, where a coefficient depends on no observable.
Separated = list[tuple[Node, tuple[Node, ...]]]


def landmarks_in(formula: Node, variable: Node, span: float) -> tuple[list[Operand], list[Node]]:
    """Around each root of a linear expression that it squares, compares or otherwise bends.

    Also returns the roots that move with a parameter and at which the formula may jump.
    """
    graph = formula.graph
    lines: dict[Node, tuple[Node, Node]] = {variable: (graph.one, graph.zero)}  # (slope, offset)
    roots: dict[Node, bool] = {}  # whether a peak may stand there
    nodes = reachable([formula], lambda node: not node.columns & variable.columns)
    steps = {formula, *(o for node in nodes for o in node.operands[_is_continuous(node) :])}
    jumps: dict[Node, None] = {}
    for node in nodes:
        if not node.columns & variable.columns:
            lines[node] = graph.zero, node
            continue
        known = [lines[operand] for operand in node.operands if operand in lines]
        bent, operation = [line for line in known if line[0] is not graph.zero], node.operation
        if len(known) == 2 and operation in ("+", "-", "<", "<="):
            (a, b), (c, d) = known
            bent = [(a + c, b + d) if operation == "+" else (a - c, b - d)]
        elif len(known) == 2 and len(bent) == 1 and operation == "*":
            scale = known[known[0] is bent[0]][1]
            bent = [(bent[0][0] * scale, bent[0][1] * scale)]
        elif len(known) == 2 and operation == "/" and known[1][0] is graph.zero:
            bent = [(known[0][0] / known[1][1], known[0][1] / known[1][1])]
        elif operation in ("+", "-", "exp", "sin", "cos") or (operation == "*" and len(bent) < 2):
            continue
        else:
            operation = "bend"
        if operation in ("+", "-", "*", "/"):
            lines[node] = bent[0]
        else:
            is_jump = operation in ("<", "<=") and node in steps
            for root in (-offset / slope for slope, offset in bent):
                roots[root] = roots.get(root, False) or not is_jump
                jumps |= {root: None} if is_jump else {}
    moving = [root for root in roots if root.value is None][:_MAX_ROOTS]
    return [
        *(r for r in roots if r.value is not None),
        *(r + span * g for r in moving for g in (_GRADING if roots[r] else _GRADING[:1])),
    ], [root for root in jumps if root.varied]


def _is_continuous(node: Node) -> bool:
    """Whether it is abs, min or max, whose branches meet where their test changes."""
    if node.operation != "where" or (test := node.operands[0]).operation != "<":
        return False
    a, b = test.operands
    return set(node.operands[1:]) in ({a, b}, {a, -a} if b.value == 0 else None)


def separated(formula: Node) -> Separated | None:
    """As a sum of products of simpler factors, or None if that has too many terms."""
    found: dict[Node, Separated] = {}
    one = formula.graph.one
    for node in reachable([formula], lambda node: not node.columns):
        parts = [found.get(operand, []) for operand in node.operands]
        if not node.columns:
            terms: Separated = [(node, ())]
        elif node.operation in ("+", "-") and (len(node.columns) > 1 or node.varied):
            sign = 1.0 if node.operation == "+" else -1.0
            terms = parts[0] + [(sign * coefficient, factors) for coefficient, factors in parts[1]]
        elif node.operation == "*" and len(parts[0]) * len(parts[1]) <= _MAX_TERMS:
            terms = [(a * b, first + second) for a, first in parts[0] for b, second in parts[1]]
        else:
            terms = [(one, (node,))]
        if len(terms) > _MAX_TERMS:
            return None
        found[node] = _collected(terms)
    return found[formula]


def _collected(terms: Sequence[tuple[Node, tuple[Node, ...]]]) -> Separated:
    sums: dict[tuple[Node, ...], Node] = {}
    for coefficient, factors in terms:
        key = tuple(sorted(factors, key=lambda node: node.rank))
        sums[key] = sums[key] + coefficient if key in sums else coefficient
    return [(coefficient, factors) for factors, coefficient in sums.items()]
