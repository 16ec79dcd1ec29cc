"""Which columns of a table are the inputs, and which is the label."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import pyarrow.compute as pc

from firstspike._graph.legend import Column, Legend, listing
from firstspike.lab._data.reading import Reading
from firstspike.lab._data.tables.identifiers import is_named_identifier
from firstspike.lab._data.tables.labels import NO_LABEL, known_numbers, label_texts
from firstspike.lab._data.tables.numerals import ANY_NUMBER, filled, matches
from firstspike.lab._data.tables.table import LABEL_NAMES, Table, folded, tidy

_MOST_CODES = 20
_FEW_ROWS = 8


class Choice(NamedTuple):
    inputs: list[int]
    label: int | None


class Columns:
    """A table's columns by name, and what the user's options say of them."""

    def __init__(self, table: Table, reading: Reading) -> None:
        self.table = table
        self.exact = {name: column for column, name in enumerate(table.names or []) if name}
        self.alike = defaultdict(list)
        for name, column in self.exact.items():
            self.alike[folded(name)].append(column)
        self.ignored = {self._chosen(one, "--ignore") for one in reading.ignore if one not in table.dropped}
        self.kept = {self._chosen(name, "--keep") for name in reading.keep}
        self.grouped = [] if reading.group == ("none",) else list(map(self._group_column, reading.group))
        self.ignored |= {column for source, column in self.grouped if source is table} - self.kept
        self.label = table.label
        if self.label is None and reading.label is not None:
            self.label = self._chosen(reading.label, "--label")
        self.free = [j for j in range(table.width) if j != self.label and j not in self.ignored]

    def for_training(self) -> tuple[list[int], int, list[int]]:
        """The inputs, the label, and the columns that are named as row identifiers."""
        rest = self._without_identifiers()
        inputs, label = self._choice(rest, self._likely_label(rest, Legend()))
        if label is None and self.table.files:
            raise ValueError("its images have no classes; put them in a folder for each class")
        if label is None:
            raise ValueError(f"pass --label with the column of classes; {self._choices()}")
        return inputs, label, sorted(set(self.free) - set(rest))

    def for_network(self, legend: Legend, wanted: list[Column]) -> Choice:
        """The columns that stand for the `wanted` ones: by name, or else by place."""
        if legend.feature_names and self.table.names:
            inputs = self._by_name([column.name for column in wanted])
            rest = sorted(set(self.free) - set(inputs))
            label = self._named_label(rest, legend) if self.label is None else self.label
            self._check_short_header(label)
            return Choice(inputs, label)
        rest = self._without_identifiers()
        if self.label is None and self.table.names and len(rest) != len(wanted):
            self.label = self._named_label(rest, legend)
        if legend.columns and (found := self._as_in_training(legend, rest)):
            return found
        rest = [j for j in rest if j != self.label]
        if not legend.columns and self.table.spare and self.table.width < len(wanted):
            rest += range(self.table.width, min(len(wanted), len(self.table.columns)))
        label = self.label if len(rest) == len(wanted) else self._likely_label(rest, legend)
        choice = self._choice(rest, label)
        if len(choice.inputs) != len(wanted):
            unit = "columns" if any(column.categories for column in wanted) else "inputs"
            raise ValueError(
                f"the network takes {len(wanted)} {unit}, but there are {len(choice.inputs)} features; "
                f"to set a column aside with --label or --ignore: {self._choices()}"
            )
        return choice

    def _as_in_training(self, legend: Legend, rest: list[int]) -> Choice | None:
        """Match columns by place to the training table's. Its label and unused columns may be absent."""
        table = self.table
        aside = set(range(table.width)) - {*rest, self.label}
        fits = self._layouts(legend, aside, ()) or self._layouts(legend, aside, {*aside, self.label})
        plausible = [fit for fit in fits if self._is_plausible(fit, legend)]
        if not plausible and sum(map(self._is_text, rest)) == 1:
            return None
        by_words = [fit for fit in plausible if fit.label is not None and self._is_text(fit.label)]
        if len(fits := by_words or plausible or fits) > 1:
            readings = " or ".join(map(self._as_options, fits[:2]))
            raise ValueError(
                f"its {len(table.columns)} columns fit the {len(legend.columns or ())} of the training table "
                f"in more than one way, so it is ambiguous; pass {readings}"
            )
        return fits[0] if fits else None

    def _layouts(self, legend: Legend, aside: set[int], skipped: Collection[int | None]) -> list[Choice]:
        """Each way in which the columns, but for the `skipped` ones, line up with the training table's."""
        table, found = self.table, []
        places = [j for j in range(len(table.columns)) if j not in skipped]
        for absent in ((), ("label",), ("ignored",), ("label", "ignored")):
            roles = [column.role for column in legend.columns or () if column.role not in absent]
            if len(places) - table.spare <= len(roles) <= len(places):
                inputs = [
                    j for j, role in zip(places, roles, strict=False) if role in ("numbers", "categories")
                ]
                label = places[roles.index("label")] if "label" in roles else None
                if label is None or label in aside or label >= table.width:
                    label = self.label if self.label in skipped else None
                fit = Choice(inputs, label)
                if self.label in (None, label) and aside.isdisjoint(inputs) and fit not in found:
                    found.append(fit)
        # In a few rows an input may be missing throughout. In more, an empty last column is just that.
        full = [fit for fit in found if fit.inputs[-1] < table.width]
        return full if full and (table.rows >= _FEW_ROWS or self.ignored or self.label is not None) else found

    def _is_plausible(self, fit: Choice, legend: Legend) -> bool:
        """Whether this match finds numbers where training did, and known classes as its labels."""
        wanted = legend.input_columns(len(fit.inputs))
        if any(self._is_text(j) for j, one in zip(fit.inputs, wanted, strict=True) if not one.categories):
            return False
        if fit.label is None or self.label is not None:
            return True
        names, places = label_texts(self.table, fit.label)
        is_known = known_numbers(names, (*(legend.class_names or ()), "")) != NO_LABEL
        # A few whole numbers may be classes by other names, which is an error and no reason to guess.
        return is_known[places].mean() > 0.5 or self._has_class_codes(fit.label)

    def _as_options(self, fit: Choice) -> str:
        unused = sorted(set(range(self.table.width)) - {*fit.inputs, fit.label})
        options = [] if fit.label is None else [f"--label {fit.label + 1}"]
        options += [f"--ignore {j + 1}" for j in unused]
        return " ".join(options) or f"--ignore {len(self.table.columns)}"

    def _check_short_header(self, label: int | None) -> None:
        if self.table.is_header_short and label != 0 and 0 not in self.ignored:
            raise ValueError(
                "its header is one cell short; pass --label 1 if the first column holds the classes, "
                "or else name every column, and quote a number that has a comma in it"
            )

    def _choice(self, rest: list[int], label: int | None) -> Choice:
        self._check_short_header(label)
        inputs = [column for column in rest if column != label]
        for column in inputs:
            if self.table.names and not self.table.names[column]:
                raise ValueError(
                    f"{self.table.heading(column)} has values but no name; name it, or pass --ignore"
                )
        if not inputs:
            raise ValueError("it has no column of inputs")
        return Choice(inputs, label)

    def _without_identifiers(self) -> list[int]:
        return [j for j in self.free if j in self.kept or not is_named_identifier(self.table, j)]

    def _named(self, name: str) -> int | None:
        if tidy(name) in self.exact:
            return self.exact[tidy(name)]
        found = self.alike.get(folded(name), [])
        if len(found) > 1:
            raise ValueError(f"{name!r} could be any of {listing(list(map(self.table.title, found)))}")
        return found[0] if found else None

    def _chosen(self, name: str, option: str) -> int:
        if (column := self._named(name)) is not None:
            return column
        if name.lower() == "last":
            return self.table.width - 1
        if re.fullmatch("[0-9]{1,9}", name) and 1 <= int(name) <= len(self.table.columns):
            return int(name) - 1
        raise ValueError(f"{option} {name!r} is no column; {self._choices()}")

    def _group_column(self, name: str) -> tuple[Table, int]:
        aside = self.table.aside
        if aside and aside.names and folded(name) in (names := list(map(folded, aside.names))):
            return aside, names.index(folded(name))
        return self.table, self._chosen(name, "--group")

    def _choices(self) -> str:
        if self.table.names is None:
            return f"the columns have no names, so give a number from 1 to {self.table.width}, or last"
        return f"the columns are {listing(list(map(self.table.title, range(self.table.width))), 20)}"

    def _by_name(self, names: Sequence[str]) -> list[int]:
        found, free, missing = list(map(self._named, names)), set(self.free), []
        for name, column in zip(names, found, strict=True):
            if column not in free:
                missing.append(name)
            free.discard(column)
        if missing:
            raise ValueError(f"it lacks the input {listing(missing)}; {self._choices()}")
        return [column for column in found if column is not None]

    def _named_label(self, candidates: list[int], legend: Legend) -> int | None:
        if legend.label_name is not None and (column := self._named(legend.label_name)) in candidates:
            return column
        if self.table.is_header_short and legend.label_name == self.table.title(0):
            return 0
        found = [column for column in candidates if folded(self.table.title(column)) in LABEL_NAMES]
        if len(found) > 1:
            titles = listing(list(map(self.table.title, found)))
            raise ValueError(f"any of {titles} could hold the classes; choose one with --label")
        # A network that was trained on one column is not scored on another.
        return found[0] if found and not (legend.label_name and legend.feature_names) else None

    def _likely_label(self, candidates: list[int], legend: Legend) -> int | None:
        """The column of classes: by option or name, as the only one of words, or by the legend's number."""
        if (label := self._named_label(candidates, legend) if self.label is None else self.label) is not None:
            return label
        if self.table.usual_label in candidates:
            return self.table.usual_label
        if len(words := list(filter(self._is_text, candidates))) == 1:
            rivals = any(map(self._has_class_codes, {candidates[0], candidates[-1]} - {*words}))
            return None if rivals and legend.class_names is None else words[0]
        if not (self.table.names or legend.feature_names or legend.columns):
            return next((j for j in candidates if self.table.title(j) == legend.label_name), None)
        return None

    def _is_text(self, column: int) -> bool:
        """Whether the column holds words, and no number."""
        if self.table.is_numeric(column):
            return False
        cells = self.table.cells(column)
        if any(pc.any(matches(filled(part), ANY_NUMBER)).as_py() for part in (cells[:64], cells)):
            return False
        return len(self.table.words(column)) > 0

    def _has_class_codes(self, column: int) -> bool:
        codes = set(self.table.texts(column)[0])
        return 2 <= len(codes) <= min(_MOST_CODES, self.table.rows // 4) and all(map(str.isdecimal, codes))
