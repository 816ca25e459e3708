"""A stored RooWorkspace: its nodes, data sets and ModelConfigs by name.

Its code repository, with the source of users' classes, is never read.
"""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from muhat.core.errors import InputError, located, unknown
from muhat.formats.roofit.catalogue import node_of
from muhat.formats.roofit.data import Data
from muhat.formats.roofit.graph import Named, Variable
from muhat.formats.root_files import reading_root
from muhat.formats.root_objects import Stored, undamaged
from muhat.model.size import Tally

_SETS = ("RooArgSet", "RooArgList", "RooListProxy", "RooSetProxy", "RooCollectionProxy")
_PROXIES = ("RooRealProxy", "RooTemplateProxy", "RooCategoryProxy", "RooArgProxy")


class Workspace:
    """`classes` are the user's formulas for classes that the table lacks."""

    def __init__(self, stored: Stored, origin: str, classes: Mapping[str, str]) -> None:
        self._stored, self._origin, self._classes, self.tally = stored, origin, classes, Tally()
        with undamaged():
            self.nodes = {o.name: self._named(o) for o in stored["_allOwnedNodes"]["_list"]}
            self._data = {o.name: o for o in stored["_dataList"]}
        self.datasets = {
            n: Named(n, o.kind, partial(self.data, o), origin) for n, o in self._data.items()
        }

    def _named(self, stored: Stored) -> Named:
        return Named(stored.name, stored.kind, partial(self._node, stored), self._origin)

    def _node(self, stored: Stored) -> Any:
        is_pdf = stored.kind in self._classes and _is_pdf(stored)
        return node_of(stored.kind, Members(self, stored), is_pdf, self._classes)

    def named(self, stored: Stored) -> Named:
        if (name := stored.name) not in self.nodes:
            self.nodes[name] = self._named(stored)
        return self.nodes[name]

    def find(self, name: str, data: bool = True) -> Named:
        if not (found := (data and self.datasets.get(name)) or self.nodes.get(name)):
            with located(self._origin):
                raise unknown("object", name, [*self.datasets, *self.nodes])
        return found

    @cached_property
    def configurations(self) -> dict[str, Stored]:
        """The ModelConfigs. Some versions of ROOT wrap each in a list."""
        with undamaged():
            listed = self._stored["_genObjects"]
            inner = (
                o
                for item in listed
                for o in (item["_list"] if item.kind == "RooTObjWrap" else [item])
            )
            return {o.name: o for o in inner if o.kind == "RooStats::ModelConfig"}

    def members_of(self, name: str) -> list[Named]:
        """Those of a named set, or none."""
        with undamaged():
            found = dict(self._stored["_namedSets"]).get(name)
            return [*map(self.named, found["_list"])] if found else []

    def outermost_pdfs(self) -> list[str]:
        """Those that no other object uses."""
        with undamaged():
            pdfs = (o for o in self._stored["_allOwnedNodes"]["_list"] if _is_pdf(o))
            clients = {o.name: o["_clientListValue"] for o in pdfs}
            return [
                name
                for name, own in clients.items()
                if not own.get("_storage", own.get("RooLinkedList"))
            ]

    def auxiliary_data(self, dataset: str) -> dict[str, float]:
        """The values of global observables that a data set brings."""
        with undamaged():
            own = self._data[dataset].get("_globalObservables")
            return {o.name: o["_value"] for o in own["_list"]} if own else {}

    def data(self, stored: Stored) -> Data:
        variables = {o.name: self._node(o) for o in stored["_vars"]["_list"]}
        weights = variances = None
        if stored.kind == "RooDataHist":
            weights, variances = stored["_wgt"], stored["_sumw2"]
            self.tally.add("bins read from ROOT files", len(weights))
            if all(isinstance(variable, Variable) for variable in variables.values()):
                data = Data(variables, None, weights, variances if len(variances) else None)
                if np.prod([len(data.edges(name)) - 1 for name in variables]) != len(weights):
                    raise ValueError
                return data
        columns, own_weights = self._columns(stored["_dstore"])
        weights = own_weights if weights is None else weights
        if len({*map(len, columns.values()), *([] if weights is None else [len(weights)])}) > 1:
            raise ValueError
        return Data({n: v for n, v in variables.items() if n in columns}, columns, weights)

    def _columns(self, store: Stored, outermost: bool = True) -> tuple[dict[str, Any], Any]:
        """And the weights, if it has any."""
        if store.kind == "RooCompositeDataStore" and outermost:
            parts = {index: self._columns(part, False) for index, part in store["_dataMap"]}
            sizes = [len(next(iter(columns.values()))) for columns, _ in parts.values()]
            self.tally.add("bins read from ROOT files", sum(sizes) * len(parts))
            names = dict.fromkeys(name for columns, _ in parts.values() for name in columns)
            joined = {
                name: np.concatenate(
                    [
                        c.get(name, np.zeros(n))
                        for (c, _), n in zip(parts.values(), sizes, strict=True)
                    ]
                )
                for name in names
            }
            joined[store["_indexCat"].name] = np.repeat(list(parts), sizes)
            weights = [
                np.ones(n) if w is None else w
                for (_, w), n in zip(parts.values(), sizes, strict=True)
            ]
            return joined, np.concatenate(weights) if any(
                w is not None for _, w in parts.values()
            ) else None
        if store.kind == "RooTreeDataStore":
            columns = self._branches(store)
        elif store.kind == "RooVectorDataStore":
            vectors = store["_realStoreList"] + store["_realfStoreList"]
            columns = {vector["_nativeReal"].name: vector["_vec"] for vector in vectors}
            for vector in store["_catStoreList"]:
                states = [s["_value"] if isinstance(s, Stored) else s for s in vector["_vec"]]
                columns[vector["_cat"].name] = np.array(states, dtype=float)
        else:
            raise InputError(f"Its events are in a {store.kind}, which is not supported.")
        self.tally.add("bins read from ROOT files", max(map(len, columns.values()), default=0))
        return columns, columns.pop(weight.name) if (weight := store["_wgtVar"]) else None

    def _branches(self, store: Stored) -> dict[str, Any]:
        with reading_root():
            tree = store.record.by_uproot(store["_tree"])
            self.tally.add("bins read from ROOT files", tree.num_entries)
            branches = {branch.name: branch for branch in tree.branches}
            names = (variable.name for variable in store["_varsww"]["_list"])
            return {
                name: np.array(
                    branches[name if name in branches else f"{name}_idx"].array(
                        library="np", array_cache=None
                    ),
                    float,
                )
                for name in names
            }


def _is_pdf(stored: Stored) -> bool:
    return stored.kind not in ("RooRealVar", "RooCategory") and "_normRange" in stored


class Members:
    """An object's members, with nodes in place of RooFit's proxies and data in place of its own."""

    def __init__(self, workspace: Workspace, stored: Stored) -> None:
        self._workspace, self._stored = workspace, stored

    def __getitem__(self, member: str) -> Any:
        if member == "_pdfNSetList":
            return [(own["_name"], self._value(own)) for own in self._stored[member]]
        return self._value(self._stored[member])

    def get(self, member: str, default: Any = None) -> Any:
        return self[member] if member in self._stored else default

    def _value(self, value: Any) -> Any:
        if isinstance(value, list):
            return [*map(self._value, value)]
        if not isinstance(value, Stored):
            return value
        if value.kind.startswith(_PROXIES):
            return (target := value["_arg"]) and self._workspace.named(target)
        if value.kind.startswith(_SETS):
            return [*map(self._workspace.named, value["_list"])]
        return self._workspace.data(value) if value.kind == "RooDataHist" else value

    def cache_bins(self, member: str) -> int | None:
        """The number of bins in a variable's binning "cache", if it has one."""
        stored = self._stored[member]["_arg"]["_sharedProp"]["_altBinning"]
        binnings: dict[str, Any] = dict(
            item if isinstance(item, tuple) else (item.name, item) for item in stored
        )
        return int(binnings["cache"]["_nbins"]) if "cache" in binnings else None

    def names(self, member: str) -> list[str]:
        """Of the objects in a list or a set."""
        value = self._stored[member]
        return [item.name for item in (value if isinstance(value, list) else value["_list"])]

    def arguments(self) -> list[str]:
        """The members that a formula could use."""
        return [
            name
            for name in self._stored.own_members("RooAbsReal", "RooAbsPdf")
            if isinstance(self[name], Named | int | float)
        ]
