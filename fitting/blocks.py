"""The rows of a logistic regression, in blocks that fit the processor's cache.

Each block lies within one fold, so one pass over the blocks serves the fits of all folds. A row is
stored with the sign 1 − 2y, which makes its loss log(1 + exp(x'b)) whatever its outcome. Blocks are
in single precision, and their sums are added up in double precision.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from casemix.fitting.progress import CORES

DENSE_FROM = 0.06  # the share of non-zero cells from which dense products are quicker
CELLS_AT_ONCE = 300_000
FAR = 60  # a log-odds that single precision can still exponentiate


class Block(NamedTuple):
    x: Any  # (rows, 1 + P) signed, dense or sparse
    weight: np.ndarray
    fold: int
    rows: np.ndarray  # positions in the table

    def odds(self, coefficients: np.ndarray) -> np.ndarray:
        """Against each row's own outcome: (rows, K) for coefficients (1 + P, K)."""
        eta = self.x @ coefficients
        return np.exp(eta.clip(-FAR, FAR, out=eta), out=eta)


class Blocks:
    """Columns are (x − `origin`) / `scale`, after a column of ones."""

    def __init__(self, x: Any, y: np.ndarray, fold: np.ndarray, weight: np.ndarray | None) -> None:
        self.y, self.fold, self.n_folds = y, fold, int(fold.max()) + 1
        self.weighted = weight is not None
        self.weight = np.ones(len(y)) if weight is None else weight / weight.mean()
        self.size = x.shape[1] + 1
        x = sparse.csr_array(x) if sparse.issparse(x) else x
        cells = len(y) + (x.nnz if sparse.issparse(x) else np.count_nonzero(x))
        self.dense = cells > DENSE_FROM * len(y) * self.size
        self.width = self.size if self.dense else cells / len(y)  # cells stored in a row
        self._pool = ThreadPoolExecutor(CORES) if self.width * len(y) > 2e6 else None

        length = max(CELLS_AT_ONCE / (self.width if self.dense else self.width / 2), 1024)
        order = np.argsort(fold.astype(np.int16), kind="stable")
        parts = [
            part
            for rows in np.split(order, np.bincount(fold).cumsum()[:-1])
            for part in np.array_split(rows, int(np.ceil(len(rows) / length)))
        ]
        # A column that is mostly 0 stays so. The others are centred, to keep their digits.
        sample = x[:: max(1, len(y) // 1000)]
        self.origin = np.median(sample.toarray() if sparse.issparse(x) else sample, axis=0)
        self.origin = self.origin.astype(float)
        made = list(self._map(lambda rows: self._block(x[rows], rows), parts))
        self.blocks = [block for block, _ in made]

        # Sums of weight × (x ≠ 0), x and x², in all the rows and then without each fold.
        self._sums = self.without_each_fold(zip(self.blocks, (s for _, s in made), strict=True))
        self.total = self._sums[:, 1, 0]
        sd = self._sd()[0, 1:]
        self.scale = np.where(sd > 0, sd, 1)
        factor = np.append(1, 1 / self.scale).astype(np.float32)
        for block in self.blocks:
            values = block.x if self.dense else block.x.data
            values *= factor if self.dense else factor[block.x.indices]

    def _block(self, x: Any, rows: np.ndarray) -> tuple[Block, np.ndarray]:
        weight, sign = self.weight[rows], 1 - 2 * self.y[rows].astype(np.float32)
        if self.dense:
            block = np.ones((len(rows), self.size))
            np.subtract(x.toarray() if sparse.issparse(x) else x, self.origin, out=block[:, 1:])
        else:
            ones = sparse.csr_array(np.ones((len(rows), 1)))
            shifted = sparse.csr_array(x) - ones @ sparse.csr_array(self.origin[None])
            block = sparse.hstack([ones, shifted], format="csr")
        sums = np.array([weight @ (block != 0), weight @ block, weight @ (block * block)])
        signed = _scale_rows(block.astype(np.float32), sign)
        return Block(signed, weight.astype(np.float32), int(self.fold[rows[0]]), rows), sums

    def _sd(self) -> np.ndarray:
        present, first, second = (self._sums / self.total[:, None, None]).transpose(1, 0, 2)
        variance = second - first**2
        return np.sqrt(np.where((present > 1e-12) & (variance > 1e-10 * second), variance, 0))

    @property
    def sd(self) -> np.ndarray:
        """(1 + folds, 1 + P): of the stored columns in each fit's rows; 0 where one is constant."""
        return self._sd() / np.append(1, self.scale)

    def natural(self, coefficients: np.ndarray) -> np.ndarray:
        """Coefficients (…, 1 + P) in the data's own units."""
        slopes = coefficients[..., 1:] / self.scale
        return np.concatenate([coefficients[..., :1] - slopes @ self.origin[:, None], slopes], -1)

    def _map[T](self, work: Callable[[Any], T], items: list) -> Iterator[T]:
        return self._pool.map(work, items) if self._pool else map(work, items)

    def each[T](self, work: Callable[[Block], T]) -> Iterator[tuple[Block, T]]:
        return zip(self.blocks, self._map(work, self.blocks), strict=True)

    def each_fit(self, work: Callable[[Any], None], fits: np.ndarray) -> None:
        """In threads, if there are terms enough for the work to be outside Python's lock."""
        list((self._map if self.size > 500 else map)(work, list(fits)))

    def without_each_fold(
        self, results: Iterator[tuple[Block, np.ndarray]], dtype: type = float
    ) -> np.ndarray:
        """The sum over all blocks, and then the sums that leave out one fold each."""
        sums = np.zeros(0)
        for block, result in results:
            sums = sums if sums.size else np.zeros((1 + self.n_folds, *result.shape), dtype)
            sums[1 + block.fold] -= result
        sums -= sums.sum(0)
        return sums

    def loss(
        self, coefficients: np.ndarray, fits: np.ndarray, *, value: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Minus the log-likelihood (K,), if its `value` is wanted, and its gradient (K, 1 + P).

        Fit 0 has all the rows, and fit k all but those of fold k − 1.
        """
        count = len(fits)  # products are a third quicker with a multiple of four columns
        columns = np.zeros((self.size, count if count < 3 else -(-count // 4) * 4), np.float32)
        columns[:, :count] = coefficients.T

        def of_block(block: Block) -> tuple[np.ndarray, np.ndarray]:
            odds = block.odds(columns)
            total = odds + 1
            odds /= total
            if self.weighted:
                odds *= block.weight[:, None]
            loss = block.weight @ np.log(total, out=total) if value else np.zeros(count)
            return loss[:count], (odds.T @ block.x)[:count]

        loss, gradient = np.zeros(count), np.zeros(coefficients.shape)
        for block, (own, slope) in self.each(of_block):
            used = fits != 1 + block.fold
            loss += own * used
            gradient += slope * used[:, None]
        return loss, gradient

    def curvature(self, coefficients: np.ndarray, dtype: type = float) -> np.ndarray:
        """(1 + folds, 1 + P, 1 + P): each fit's Hessian, were it at these coefficients."""

        def of_block(block: Block) -> np.ndarray:
            odds = block.odds(coefficients.astype(np.float32))
            rooted = _scale_rows(block.x, np.sqrt(odds * block.weight) / (1 + odds))
            return rooted.T @ rooted if self.dense else (rooted.T.tocsr() @ rooted).toarray()

        return self.without_each_fold(self.each(of_block), dtype)


def _scale_rows(x: Any, factor: np.ndarray) -> Any:
    if not sparse.issparse(x):
        return x * factor[:, None]
    return sparse.csr_array(
        (x.data * factor.repeat(np.diff(x.indptr)), x.indices, x.indptr), x.shape
    )
