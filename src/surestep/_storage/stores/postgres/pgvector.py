"""Search by meaning inside Postgres, with the extension pgvector.

The index finds the nearest vectors of the whole table, and a namespace or a filter may then rule
out most of these vectors. So if there are few candidates, or if the index runs out of results, all
the candidates are scored exactly. A search can miss a near item, but it never gives too few items.
"""

import math
import time
from collections.abc import Iterator
from typing import Literal

from surestep._storage.sql.database import Rows
from surestep._storage.stores.narrowing import Clause
from surestep._storage.stores.nearest import Scored, Search
from surestep._storage.stores.postgres.extras import is_missing_or_forbidden
from surestep._storage.stores.postgres.items import PostgresItems
from surestep._storage.stores.postgres.vector_table import Extension, VectorTable
from surestep._storage.stores.queries import FOUND, in_range
from surestep._storage.stores.table import Address, Found
from surestep._storage.stores.vectors import dimensions, unpack
from surestep.errors import StorageError

_Method = Literal["exact", "index", "index if many"]

_FEW = 1000  # Up to this many candidates are scored exactly.
_RECOUNT_AFTER = 10.0  # Seconds. Counting many candidates takes as long as searching the index.
_LARGEST_INDEXED_PAGE = 2500
_VECTORS_PER_RESULT = 2  # Several of the nearest vectors may belong to one item.
_OPERATORS = {"cosine": "<=>", "inner_product": "<#>", "l2": "<->"}

# "OFFSET 0" keeps the planner from turning a test of each row into a join, which loses the index.
# A vector of zeros has the cosine distance NaN, and must score 0.
_SEARCH = """
WITH asked AS MATERIALIZED (SELECT ?::text::{type} AS embedding, {settings}),
candidates AS MATERIALIZED (
  SELECT namespace, key, vectors_id FROM surestep_items
  {where} AND vectors_id IS NOT NULL LIMIT {listed}),
choice AS MATERIALIZED (
  SELECT {by_index} AS by_index,
    EXISTS (SELECT FROM surestep_formats WHERE part = '{table}') AND NOT EXISTS (
      SELECT FROM {table} copy WHERE embedding IS NULL AND {in_range} AND {is_candidate}
    ) AS is_complete),
scored AS MATERIALIZED (
  SELECT namespace, key, distance FROM candidates, LATERAL (
    SELECT {distance} AS distance FROM {table} copy
    WHERE (copy.namespace, copy.key, copy.vectors_id)
      = (candidates.namespace, candidates.key, candidates.vectors_id) OFFSET 0) distances
  WHERE (SELECT is_complete AND NOT by_index FROM choice)
  UNION ALL (
    SELECT namespace, key, {distance} FROM {table} copy
    WHERE (SELECT is_complete AND by_index FROM choice) AND {is_candidate}
    ORDER BY 3 LIMIT {wanted})),
best AS (
  SELECT namespace, key, min(coalesce(nullif(distance, 'NaN'), 1)) AS distance FROM scored
  GROUP BY namespace, key ORDER BY 3, namespace, key LIMIT {size})
SELECT {found}, distance, is_complete, by_index, (SELECT count(*) FROM scored)
FROM choice LEFT JOIN (best JOIN surestep_items USING (namespace, key)) ON true
ORDER BY distance, namespace, key"""
_IS_CANDIDATE = """EXISTS (SELECT FROM surestep_items {}
  AND (namespace, key, vectors_id) = (copy.namespace, copy.key, copy.vectors_id) OFFSET 0)"""


class Pgvector:
    """Searches with pgvector, or with ``in_process`` if the vector table cannot serve a search."""

    def __init__(self, items: PostgresItems, table: VectorTable, in_process: Search) -> None:
        self._items, self._table, self._in_process = items, table, in_process
        self._large: set[tuple[str, Clause]] = set()
        """The paths and filters that have lately had many candidates."""
        self._recount_at = 0.0

    def search(self, query: bytes, path: str, narrowed: Clause, size: int) -> Iterator[Scored]:
        """Yield the rows under a path and their scores, best first, in pages that grow."""
        seen: set[Address] = set()
        for page in self._overlapping_pages(query, path, narrowed, size):
            yield {row: score for row, score in page.items() if row[:2] not in seen}
            seen.update(row[:2] for row in page)

    def _overlapping_pages(
        self, query: bytes, path: str, narrowed: Clause, size: int
    ) -> Iterator[Scored]:
        table = self._table
        extension = table.extension() if dimensions(query) == table.dims else None
        method = self._first_method(path, narrowed)
        top_score = 1.0 if table.distance == "cosine" else 0.0
        while extension:
            if size > _LARGEST_INDEXED_PAGE:
                method = "exact"
            try:
                rows = self._nearest(extension, query, path, narrowed, size, method)
            except StorageError as error:
                if not is_missing_or_forbidden(error):
                    raise
                table.forget()
                break
            is_complete, by_index, scored = rows[0][-3:]
            if not is_complete:
                break
            if by_index and scored < size * _VECTORS_PER_RESULT:
                method = "exact"
                continue
            if by_index:
                self._large.add((path, narrowed))
            found = [row for row in rows if row[1] is not None]
            yield {Found._make(row[:-4]): top_score - row[-4] for row in found}
            if len(found) < size and not by_index:
                return
            size *= 8
        yield from self._in_process(query, path, narrowed, size)

    def _first_method(self, path: str, narrowed: Clause) -> _Method:
        if self._table.kind == "flat":
            return "exact"
        if (moment := time.monotonic()) > self._recount_at:
            self._large, self._recount_at = set(), moment + _RECOUNT_AFTER
        return "index" if (path, narrowed) in self._large else "index if many"

    def _nearest(
        self,
        extension: Extension,
        query: bytes,
        path: str,
        narrowed: Clause,
        size: int,
        method: _Method,
    ) -> Rows:
        table, wanted = self._table, size * _VECTORS_PER_RESULT
        where, params = self._items.under(path, narrowed)
        is_in_range, bounds = in_range(path)
        operator = f"OPERATOR({extension.schema}.{_OPERATORS[table.distance]})"
        listed, by_index = {
            "exact": ("ALL", "false"),
            "index": (0, "true"),
            "index if many": (_FEW + 1, f"(SELECT count(*) FROM candidates) > {_FEW}"),
        }[method]
        sql = _SEARCH.format(
            type=f"{extension.schema}.{table.type}",
            settings="NULL" if method == "exact" else self._settings(extension, wanted),
            where=where,
            listed=listed,
            by_index=by_index,
            table=table.name,
            in_range=is_in_range,
            is_candidate=_IS_CANDIDATE.format(where),
            distance=f"embedding {operator} (SELECT embedding FROM asked)",
            wanted=wanted,
            size=size,
            found=FOUND,
        )
        [numbers] = unpack(query)
        # Nine digits are enough to give back the same 32-bit float.
        text = f"[{','.join(['%.9g'] * len(numbers)) % tuple(numbers)}]"
        return self._items.database.execute_idempotent(
            sql, (text, *params, *bounds, *params, *params)
        )

    def _settings(self, extension: Extension, wanted: int) -> str:
        """Raise pgvector's settings for this transaction alone, which is safe behind a pooler."""
        if (kind := self._table.kind) == "hnsw":
            name, least = "hnsw.ef_search", min(wanted, 1000)
        else:
            name, least = "ivfflat.probes", math.isqrt(self._table.options.get("lists", 100))
        values = {name: f"greatest(current_setting('{name}')::integer, {least:d})::text"}
        if extension.scans_iteratively:
            values[f"{kind}.iterative_scan"] = "'relaxed_order'"
        return ", ".join(f"set_config('{name}', {value}, true)" for name, value in values.items())
