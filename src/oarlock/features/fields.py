"""A layout's inputs in the graph, and the embeddings that models start from."""

from __future__ import annotations

from oarlock import nn
from oarlock.features.layout import VALUES, Layout
from oarlock.graph import Initializer, Parameter, Ragged, Value, ops, ragged_input
from oarlock.graph.node import refuse
from oarlock.nn.checks import expect_count


class Fields:
    """What every recommendation model is given. The tables that it makes are called `NAME.weight`.

    `table_init` starts them and the numbers' weights; by default they are normal with deviation 0.01.
    """

    def __init__(self, layout: Layout, *, table_init: Initializer | None = None, padding_id: int | None = None) -> None:
        if not (layout.ids or layout.numbers or layout.lists):
            refuse("a model wants at least one field, and the layout has none")
        self.layout = layout
        self.ids = ops.input("ids", ("batch", len(layout.ids)), "int64")
        self.numbers = ops.input("dense", ("batch", len(layout.numbers)))
        self.lists: dict[str, Ragged] = {field.name: ragged_input(field.name, (), "int64") for field in layout.lists}
        self._values = {
            field.name: ragged_input(field.name + VALUES, like=self.lists[field.name])
            for field in layout.lists
            if field.valued
        }
        self.tables: dict[str, nn.Embedding] = {}
        self.losses: list[Value] = []
        self._table_init = table_init or nn.init.normal(0.01)
        self._padding_id = padding_id

    def table(self, width: int, name: str = "id_vectors") -> nn.Embedding:
        """The table called `name`, made on first use, with a row for every id of every field."""
        if name not in self.tables:
            rows = self.layout.table_rows
            self.tables[name] = nn.Embedding(
                rows, width, padding_id=self._padding_id, weight_init=self._table_init, name=name
            )
        return self.tables[name]

    def add_loss(self, losses: Value) -> None:
        """Notes in `losses` a loss of the model's own for each row, which counts in training only."""
        if losses.shape != self.ids.shape[:1]:
            refuse(f"add_loss: wants one loss for each row, got {losses.type}")
        self.losses.append(ops.by_mode(losses, ops.zeros_like(losses)))

    def pooled(self, name: str, table: nn.Embedding) -> Value:
        """(batch, width): the mean of a list's rows, each times its value. Past ±1, values grow as their log."""
        rows = self.lists[name].map(table)
        if name not in self._values:
            return rows.mean()
        values = self._values[name].rows
        factors = ops.clip(values, -1, 1) * (1 + ops.log(ops.maximum(abs(values), 1)))
        return rows.with_rows(rows.rows * factors[:, None]).mean()

    def looked_up(self, width: int, name: str = "id_vectors") -> list[Value]:
        """Pieces of shape (batch, fields, width): the id fields' rows, and then the mean of each list's."""
        expect_count("a model", "width", width)
        if not self.layout.table_rows:
            return []
        table = self.table(width, name)
        pooled = [self.pooled(name, table)[:, None] for name in self.lists]
        return [table(self.ids), *pooled] if self.layout.ids else pooled

    @property
    def count(self) -> int:
        """The number of fields of all kinds."""
        return len(self.layout.ids) + len(self.layout.lists) + len(self.layout.numbers)

    def vectors(self, width: int) -> Value:
        """(batch, fields, width): what is looked up, and then each number times a learned vector."""
        pieces = self.looked_up(width)
        if self.layout.numbers:
            pieces.append(self.numbers[..., None] * self._for_each_number("number_vectors", width))
        return ops.concat(pieces, 1)

    def flat(self, width: int) -> Value:
        """(batch, features): what is looked up, side by side, and then the numbers as they are."""
        pieces = [piece.flatten(1) for piece in self.looked_up(width)]
        return ops.concat([*pieces, self.numbers] if self.layout.numbers else pieces, 1)

    def scalars(self) -> Value:
        """(batch, fields): each field's term of `linear`."""
        pieces = [piece.flatten(1) for piece in self.looked_up(1, "id_scalars")]
        if self.layout.numbers:
            pieces.append(self.numbers * self._for_each_number("number_scalars"))
        return ops.concat(pieces, 1)

    def linear(self) -> Value:
        """(batch,): a learned scalar for each id, plus a learned multiple of each number."""
        terms = [piece.sum((1, 2)) for piece in self.looked_up(1, "id_scalars")]
        if self.layout.numbers:
            terms.append(self.numbers @ self._for_each_number("number_scalars"))
        return sum(terms[1:], terms[0])

    def wide(self, outputs: int) -> Value:
        """(batch, outputs): `linear`, with separate weights for each output."""
        if outputs == 1:
            return self.linear()[:, None]
        terms = [piece.sum(1) for piece in self.looked_up(outputs, "id_scalars")]
        if self.layout.numbers:
            terms.append(self.numbers @ self._for_each_number("number_scalars", outputs))
        return sum(terms[1:], terms[0])

    def _for_each_number(self, name: str, *shape: int) -> Parameter:
        return Parameter(name, (len(self.layout.numbers), *shape), self._table_init)
