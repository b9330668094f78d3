"""Computing only the part of a tensor that is read.

`demands` describes a part, and `operators` says what a part of each operator's result needs of its
operands. Here those needs are handed back through the program, and it is then rebuilt on them.
"""

import heapq
from collections import defaultdict
from collections.abc import Container, Sequence

from tensoregg.ir import Term, build, ops, postorder
from tensoregg.ir.dims import hint
from tensoregg.ir.labelled import Labelled
from tensoregg.ir.spans import Span
from tensoregg.ir.traits import Role
from tensoregg.rules.dsl.guards import prefer, require
from tensoregg.rules.dsl.parts.demands import Digit, Part, checked_pair, hull
from tensoregg.rules.dsl.parts.operators import Recipe, recipe_for
from tensoregg.rules.dsl.uses import Uses, current_uses, users_of

# A tensor is not computed whole for readers that together take at most this share of it, or for
# so few that they may as well each compute their own part.
SMALL_SHARE, FEW_READERS = 0.5, 4
# One with more users, such as a loop over its rows leaves, is computed whole.
MAX_USERS = 64
# A part is computed alone if that spares this share of the work.
MIN_SAVED = 0.2


def narrowed(reader: Term) -> Term:
    """A slice or a gather, computed from as little as it needs. It declines if that is no less."""
    require(reader.size != 0, "nothing is read")
    if isinstance(op := reader.op, ops.Slice):
        return _worthwhile(reader, Part.box(reader.args[0].shape, op.spans))
    require(isinstance(op, ops.Gather), "it is no slice or gather")
    assert isinstance(op, ops.Gather)
    x, indices = reader.args
    extent = x.shape[op.axis]
    require(extent != 1, "there is one position to gather from")
    positions = build.position(indices, extent)
    digit = Digit(extent, positions.reshape((indices.size,)))
    result = _worthwhile(reader, Part.whole(x.shape).with_axes({op.axis: (digit,)}))
    made = postorder([result], current_uses().position.__contains__)
    checks = checked_pair(positions, extent) or [positions]
    require(positions in made or set(checks) <= set(made), "the indices would go unchecked")
    return result


def part_of(x: Term, spans: Sequence[Span], *, finite: bool) -> Term:
    """A box of `x`, for the products and reductions that read it in strips.

    Its own reductions skip masks: see `support_of`.
    """
    readers = [y for y in users_of(x) if isinstance(y.op, ops.MatMul | ops.Reduce)]
    return _narrowed(x, Part.box(x.shape, spans), readers, finite)[0]


def _worthwhile(reader: Term, part: Part) -> Term:
    result, saved = _narrowed(reader.args[0], part, [reader], None)
    prefer(saved >= MIN_SAVED, "little work is done for what it leaves out")
    return result.reshape(reader.shape)


def _narrowed(
    x: Term, part: Part, readers: Sequence[Term], finite: bool | None
) -> tuple[Term, float]:
    """The part, and the share that it spares of the arithmetic of the terms that are rebuilt."""
    recipes = _recipes(x, part, readers, finite)
    made: dict[Term, tuple[Part, Term]] = {}

    def fetched(term: Term, wanted: Part) -> Labelled:
        return wanted.taken_from(*made.get(term, (Part.whole(term.shape), term)))

    before = after = 0.0
    for term, (have, recipe) in reversed(recipes.items()):
        operands = (fetched(term.args[i], wanted) for i, wanted in recipe.needs)
        made[term] = have, have.filled_by(recipe.make(*operands))
        if term.traits.role is not Role.VIEW or isinstance(term.op, ops.Gather):
            work = max(hint(term.traits.work), 1)
            before, after = before + work * hint(term.size), after + work * hint(have.size)
    return part.filled_by(fetched(x, part)), before and 1 - after / before


def _recipes(
    x: Term, part: Part, readers: Sequence[Term], finite: bool | None
) -> dict[Term, tuple[Part, Recipe]]:
    """For each term that need not be whole, users first, the part that all of them need."""
    uses = current_uses()
    demands: dict[Term, list[Part]] = defaultdict(list, {x: [part]})
    recipes: dict[Term, tuple[Part, Recipe]] = {}
    served = set(readers)
    queue = [-uses.position[x]]
    while queue:
        term = uses.terms[-heapq.heappop(queue)]
        if term.is_constant or not term.args or not _may_narrow(term, served, uses):
            continue
        if found := recipe_for(term, hull(demands[term]), finite):
            recipes[term] = found
            served.add(term)
            for i, wanted in found[1].needs:
                if term.args[i] not in demands:
                    heapq.heappush(queue, -uses.position[term.args[i]])
                demands[term.args[i]].append(wanted)
    return recipes


def _may_narrow(term: Term, served: Container[Term | None], uses: Uses) -> bool:
    """Whether its other users do not need it whole anyway."""
    if len(uses.users[term]) > MAX_USERS:
        return False
    readers: list[int] = []
    pending = [user for user in uses.users[term] if user not in served]
    while pending:
        user = pending.pop()
        if len(readers) + len(pending) > MAX_USERS:
            return False
        if user is not None and isinstance(user.op, ops.Reshape | ops.Transpose):
            pending += uses.users[user]
        elif user is not None and isinstance(user.op, ops.Slice | ops.Gather):
            readers.append(hint(user.size))
        else:
            return False
    limit = SMALL_SHARE * hint(term.size)
    return sum(readers) <= limit or (len(readers) < FEW_READERS and max(readers) <= limit)
