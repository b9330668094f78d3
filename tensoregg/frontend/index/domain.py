"""The axes that a statement runs over, and their extents."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from tensoregg.errors import ModelError, ShapeError
from tensoregg.frontend.index import tree
from tensoregg.frontend.index.affine import Affine, Axis
from tensoregg.frontend.index.tree import Node, Statement
from tensoregg.ir import Term
from tensoregg.ir.types import MAX_ELEMENTS

_DIVISIONS = ("/", "//", "%")


@dataclass(frozen=True)
class Domain:
    tensors: Mapping[str, Term]
    extents: Mapping[str, int]
    axes: tuple[Axis, ...]
    """The digits of each named axis, the result's first. An extent of one needs none."""
    kept: tuple[str, ...]
    """The axes of the result. The rest are reduced."""

    @classmethod
    def of(cls, statement: Statement, tensors: Mapping[str, Term]) -> "Domain":
        extents = _extents(statement, cls(tensors, {}, (), ()))
        axes = tuple(Axis(name, extent) for name, extent in extents.items() if extent != 1)
        kept = tuple(extents) if statement.scatters else _target_axes(statement)
        domain = cls(tensors, extents, axes, kept)
        while finer := domain._split_once(statement):
            domain = finer
        return domain

    @property
    def is_empty(self) -> bool:
        return 0 in self.extents.values()

    @property
    def kept_axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis.name in self.kept)

    @property
    def reduced_axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis.name not in self.kept)

    def tensor(self, element: tree.Element) -> Term:
        """The tensor that `element` reads, with an axis for each of its indices."""
        x, count = self._named(element.tensor, element), len(element.indices)
        if count == x.ndim:
            return x
        if x.size == 1 and 0 in (count, x.ndim) and count <= 1:  # Antares has no 0-d tensors
            return x.reshape((1,) * count)
        remedy = f"Give it {_count_indices(x.ndim)}"
        if 0 < count < x.ndim and x.size:
            remedy += f", or reshape it to {x.reshape((-1, *x.shape[x.ndim - count + 1 :])).shape}"
        complaint = f"has {_count_indices(count)}, but {element.tensor} has shape {x.shape}"
        raise element.place.error(ShapeError, f"`{element.place}` {complaint}", f"{remedy}.")

    def extent(self, node: tree.Extent) -> int:
        if node.dimension is None and node.name in self.extents:
            return self.extents[node.name]
        if node.dimension is not None:
            self._named(node.name, node)
        remedy = "Ask it of an axis of this statement, as K.val(), or of a tensor, as x.val(0)."
        raise node.place.error(ModelError, f"`{node.place}` names no extent", remedy)

    def affine(self, node: Node) -> Affine | None:
        """`node` as an affine function of the axes, if it is one."""
        match node:
            case tree.Number(value=int(value)):
                return Affine(value)
            case tree.Variable(name=name) if name in self.extents:
                return Affine(0, {axis: axis.weight for axis in self.axes if axis.name == name})
            case tree.Extent():
                return Affine(self.extent(node))
            case tree.Call(function=function, operands=operands):
                return _affine_call(function, [self.affine(operand) for operand in operands])
        return None

    def _named(self, name: str, node: Node) -> Term:
        if name not in self.tensors:
            known = f"The tensors so far are {', '.join(self.tensors)}. " if self.tensors else ""
            remedy = f"{known}Pass {name} as an input, or define it in an earlier statement."
            raise node.place.error(ModelError, f"there is no tensor named {name}", remedy)
        return self.tensors[name]

    def _split_once(self, statement: Statement) -> "Domain | None":
        """The domain with an axis split in two, if that helps to make a division affine."""
        for node in statement.walk():
            if isinstance(node, tree.Call) and node.function in _DIVISIONS:
                match list(map(self.affine, node.operands)):
                    case [Affine() as a, Affine(divisor, steps)] if divisor > 0 and not steps:
                        if not a.divided(divisor) and (split := a.split_for(divisor)):
                            at = self.axes.index(split[0])
                            digits = split[0].split(split[1])
                            return replace(self, axes=self.axes[:at] + digits + self.axes[at + 1 :])
        return None


def _affine_call(function: str, operands: list[Affine | None]) -> Affine | None:
    match function, operands:
        case "neg", [Affine() as a]:
            return a * -1
        case "+", [Affine() as a, Affine() as b]:
            return a + b
        case "-", [Affine() as a, Affine() as b]:
            return a - b
        case "*", [Affine() as a, Affine() as b] if not (a.steps and b.steps):
            return a * b.offset if a.steps else b * a.offset
        case "/" | "//" | "%", [Affine() as a, Affine() as b] if not b.steps and b.offset > 0:
            if parts := a.divided(b.offset):
                return parts[function == "%"]
    return None


def _target_axes(statement: Statement) -> tuple[str, ...]:
    names: list[str] = []
    for index in statement.target.indices:
        match index:
            case tree.Variable(name=name) if name not in names:
                names.append(name)
            case tree.Number(value=0):
                pass  # an axis of extent one
            case _:
                raise index.place.error(
                    ModelError,
                    f"`{index.place}` cannot index the result, which needs distinct axes",
                    "Do the arithmetic on the right, or use `=.` to write into a given tensor.",
                )
    return tuple(names)


def _extents(statement: Statement, scope: Domain) -> dict[str, int]:
    """Each axis's extent: what `where` says, or else that of the dimensions that it indexes."""
    given = _given_extents(statement, scope)
    found = _indexed_extents(statement.walk(), scope, given) | given
    extents = {}
    for node in (*statement.target.walk(), *statement.value.walk()):
        if isinstance(node, tree.Variable):
            name = node.name
            if name not in found and name in scope.tensors:
                complaint = f"{name} is a tensor of shape {scope.tensors[name].shape}"
                raise node.place.error(ModelError, complaint, f"Give it indices: {name}[...].")
            if name not in found:
                complaint = f"the extent of {name} is unknown, since it is no tensor's whole index"
                raise node.place.error(ShapeError, complaint, f"Add `where {name} in <extent>`.")
            extents[name] = found[name]
    measured = {node.name for node in statement.walk() if isinstance(node, tree.Extent)}
    for axis in (item.axis for item in statement.ranges):
        if axis.name not in {*extents, *measured} and given[axis.name] != 1:
            complaint = f"the statement has no axis {axis.name}"
            raise axis.place.error(ModelError, complaint, "Check its spelling, or take it out.")
    return extents | given


def _given_extents(statement: Statement, scope: Domain) -> dict[str, int]:
    given: dict[str, int] = {}
    for item in statement.ranges:
        name, extent = item.axis.name, scope.affine(item.extent)
        if extent is None or not 0 <= extent.offset <= MAX_ELEMENTS:
            complaint = f"`{item.extent.place}` cannot be the extent of {name}"
            remedy = f"Give a whole number from 0 to {MAX_ELEMENTS}."
            raise item.extent.place.error(ShapeError, complaint, remedy)
        if name in given:
            raise item.axis.place.error(ModelError, f"{name} has two ranges", "Keep one of them.")
        given[name] = extent.offset
    return given


def _indexed_extents(
    nodes: Iterable[Node], scope: Domain, given: Mapping[str, int]
) -> dict[str, int]:
    first: dict[str, tuple[int, tree.Element]] = {}
    for element in (node for node in nodes if isinstance(node, tree.Element)):
        shape = scope.tensor(element).shape
        for index, extent in zip(element.indices, shape, strict=True):
            if isinstance(index, tree.Variable) and index.name not in {*given, *scope.tensors}:
                known, other = first.setdefault(index.name, (extent, element))
                if known != extent:
                    raise index.place.error(
                        ShapeError,
                        f"{index.name} has extent {extent} in `{element.place}`, of shape {shape}, "
                        f"but {known} in `{other.place}`, of shape {scope.tensor(other).shape}",
                        f"Make the shapes agree, or add `where {index.name} in "
                        f"{min(known, extent)}` to use the first part of the longer.",
                    )
    return {name: extent for name, (extent, _) in first.items()}


def _count_indices(count: int) -> str:
    return "1 index" if count == 1 else f"{count} indices"
