"""A user's Python function as a step of a density's graph. Its slopes come from differences."""

import math
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.expression import Node
from muhat.core.parameters import Parameter, Parameters
from muhat.kernels.parametric.program import whole_lanes
from muhat.kernels.parametric.quadrature import NEGATIVE, NOISE
from muhat.kernels.python import PythonStep, python_step
from muhat.model.channel import CompiledChannel
from muhat.model.functions.bridge import Callback
from muhat.model.functions.calling import Named, one_each
from muhat.model.functions.differences import NOISY, Differences
from muhat.model.functions.wide import Wide
from muhat.model.parametric.programs import Maker, Memory, Scope
from muhat.model.parametric.scaled import Scaled
from muhat.model.parametric.shapes import Shape

_RELATIVE_STEP, _EXTREME = 3e-7, 1e30


def _density_in(result: Any) -> Any:
    """A function written for iminuit's extended fits returns its integral first."""
    return result[1] if type(result) is tuple else result


class PythonDensity:
    """It learns its steps and its noise until `differences` is settled."""

    def __init__(self, shape: Shape, channel: CompiledChannel) -> None:
        arguments, known = dict(shape.given["arguments"]), channel.inputs.definitions
        self._function = Named(
            shape.given["function"], list(arguments), len(shape.given["leading"])
        )
        self.texts, self.channel = list(arguments.values()), channel
        own = {
            name: known[text] if text in known else Parameter(text)
            for name, text in arguments.items()
        }
        self._arguments, self._measured = Parameters(own), False
        self.differences = Differences(self._arguments)

    def node(self, variables: Sequence[Node], arguments: Sequence[Node]) -> Scaled:
        graph, varied = variables[0].graph, [k for k, node in enumerate(arguments) if node.varied]
        step = graph.add("fused", (*variables, *arguments), _Step(self, len(variables), varied))
        slopes = [(arguments[k], graph.result(step, 2 + row)) for row, k in enumerate(varied)]
        return Scaled(graph.result(step, 0, slopes), graph.result(step, 1))

    def _call(self, x: Floats, columns: Sequence[Floats], shift: Floats | None) -> Floats:
        """The function over exp(shift)."""
        if shift is None:
            return one_each(_density_in(self._function(x, *columns)), len(columns[0]))
        return one_each(self._wide(x, columns).over_exp(shift), len(columns[0]))

    def _wide(self, x: Floats, columns: Sequence[Floats]) -> Wide:
        return Wide.of(_density_in(self._function(x, *map(Wide.of, columns))))

    def _in_range(self, x: Floats, columns: Sequence[Floats]) -> tuple[Floats, Floats | None]:
        """The function and its shift. One that is normalised later may be far beyond any float."""
        with np.errstate(all="ignore") if self.channel.wanted_slopes is None else nullcontext():
            values = self._call(x, columns, None)
        if 1 / _EXTREME < values.max() < _EXTREME:
            return values, None
        # A function that NumPy's arithmetic does not cover keeps its plain values.
        with suppress(Exception), np.errstate(all="ignore"):
            logs = (wide := self._wide(x, columns)).log()
            if np.isfinite(logs).any():
                shift = np.where(
                    np.isfinite(logs), logs, np.min(logs, where=np.isfinite(logs), initial=np.inf)
                )
                return one_each(wide.over_exp(shift), len(values)), shift
        return values, None

    def _measure_noise(
        self, x: Floats, columns: Sequence[Floats], values: Floats, shift: Any
    ) -> None:
        """Its relative noise, if that is more than rounding."""
        sizes = np.log(values) + (0 if shift is None else shift)
        kept = np.flatnonzero(np.isfinite(sizes) & (sizes > np.nanmax(sizes, initial=-np.inf) - 14))
        self._measured, kept = True, kept[:: len(kept) // 64 + 1]
        if not len(kept) or not len(x):
            return
        points, shift = [column[kept] for column in columns], None if shift is None else shift[kept]

        def change(moved: Floats) -> Floats:
            return self._call(moved, points, shift) / values[kept] - 1

        trial = Differences(self._arguments)
        for k in range(len(x)):
            trial.changes(change, x, k, 1e-4)
        # The median overlooks the few points that an edge of the function crosses.
        noise = float(np.median(trial.scatter(change, x, 3.0)))
        self.differences.noise = noise if noise > NOISY else 0.0

    def fill(
        self, x: Floats, columns: Sequence[Floats], varied: list[int], rows: list[Floats]
    ) -> None:
        """The factor, the exponent and the slopes in the varied arguments."""
        values, shift = self._in_range(x, columns)
        rows[0][:], rows[1][:] = values, 0.0 if shift is None else shift
        only = self.channel.wanted_slopes
        if only == () and self._measured:
            for row in rows[2:]:
                row[:] = 0
            return
        with np.errstate(all="ignore"):
            if not self._measured:
                self._measure_noise(x, columns, values, shift)
            size = math.sqrt(values.dot(values) / len(values))
            wanted = size * max(_RELATIVE_STEP, math.sqrt(self.differences.noise))
            for row, k in zip(rows[2:], varied, strict=True):
                if not (0 < size < math.inf and (only is None or self.texts[k] in only)):
                    row[:] = 0
                    continue
                step, change = self.differences.changes(
                    lambda moved: self._call(moved, columns, shift) - values, x, k, wanted
                )
                np.multiply(change, 1 / step, out=row)


class _Step:
    calls_python = True

    def __init__(self, density: PythonDensity, variables: int, varied: list[int]) -> None:
        self.density, self.variables, self.varied = density, variables, varied
        self.results = 2 + len(varied)

    def maker(self, scope: Scope, operands: list[int], results: list[int]) -> Maker:
        def make(memory: Memory) -> tuple[Any, PythonStep]:
            array, count = memory.array, np.zeros(1, dtype=np.int64)
            columns = [array[memory.base + place :] for place in operands[: self.variables]]
            cells = memory.base + np.array(operands[self.variables :], dtype=np.int64)
            rows = [array[memory.base + place :] for place in results]
            for column in columns:
                column.flags.writeable = False

            def answer() -> None:
                size = whole_lanes(int(count[0]))
                given, wanted = ([row[:size] for row in part] for part in (columns, rows))
                self.density.fill(array[cells], given, self.varied, wanted)
                memory.settings[NOISE] = max(memory.settings[NOISE], self.density.differences.noise)
                memory.settings[NEGATIVE] += wanted[0].min() < 0

            memory.records.append(callback := Callback(answer))
            return python_step, PythonStep(callback.line, count)

        return make
