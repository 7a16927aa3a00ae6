"""The matrix of a Newton step in w: as a product, and factored in two ways."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import qr

from fenchelsvm.duality.form import DualForm
from fenchelsvm.duality.norms import NormTerms
from fenchelsvm.duality.terms import GeneralizedHessian
from fenchelsvm.kernels.extended import WithCoordinates
from fenchelsvm.kernels.features import Features
from fenchelsvm.kernels.matrices import Array, Index, Matrix, dense
from fenchelsvm.kernels.threads import blas_for
from fenchelsvm.solvers.linalg import Operator, cholesky, cholesky_solve
from fenchelsvm.solvers.newton.costs import Costs, may_factor
from fenchelsvm.solvers.newton.factored import KeptFactor
from fenchelsvm.solvers.newton.weight_updates import MOST_SHRINKAGE, RunningNormal

LEAST_PIVOT = 1e-11  # below it Cholesky has too few digits left, and QR takes over
QR_FLOPS = 1e10
WORTH_UPDATING_NS = 1e6
LEAST_RIDGE = 1e-10  # over the diagonal; Woodbury's identity loses that many digits


def kept_factor(form: DualForm, features: Features) -> KeptFactor | None:
    """For a matrix so large that its factor is the dearest part of a step."""
    order = features.width + form.E.shape[1]
    is_plain = form.outputs == 1 and not isinstance(features, WithCoordinates)
    is_large = 2 * order**3 > QR_FLOPS and may_factor(features, order)
    is_kept = is_plain and is_large and form.lam > 0 and not features.is_on_device
    return KeptFactor(features, form.E, MOST_SHRINKAGE) if is_kept else None


class Hessian:
    """diag(ridge) + DᵀHD, with D = [F E] and the variables (w, b) as rows × outputs.

    The terms of the data may couple the outputs of one point, and those on
    coordinates may couple coordinates. Where terms couple more than that, the matrix
    is made from their products.
    """

    def __init__(
        self,
        form: DualForm,
        features: Features,
        H: GeneralizedHessian,
        ridge: Array,
        running: RunningNormal | None = None,
        kept: KeptFactor | None = None,
    ) -> None:
        self.form, self.features, self.H, self.ridge = form, features, H, ridge
        self.data = features.base if isinstance(features, WithCoordinates) else features
        self.size, self.outputs = len(ridge), form.outputs
        self.cut = len(self.data) * self.outputs
        self.is_scalar = H.is_diagonal
        self.is_pointwise = self.is_scalar or _is_pointwise(form, self.cut)
        self.curved = H.index[: np.searchsorted(H.index, self.cut)]
        self.kept = kept if self.is_scalar else None
        is_dear = len(self.curved) * self.data.outer_ns > WORTH_UPDATING_NS
        self.running = (
            running if is_dear and self.outputs == 1 and self.is_pointwise else None
        )

    @cached_property
    def points(self) -> Index:
        """The points of the data that have a curved entry."""
        points = self.curved // self.outputs
        return points if self.outputs == 1 else points[np.diff(points, prepend=-1) > 0]

    @cached_property
    def costs(self) -> Costs:
        counts = self.size, len(self.curved), len(self.points), self.outputs
        fresh, curvature = 1.0, self.H.diagonal[: self.cut]
        if self.running:
            running = self.kept.running if self.kept else self.running
            fresh = running.work(curvature) / len(self.curved)
        correction = self.kept.correction_ns(curvature) if self.kept else None
        kinds = self.is_scalar, fresh, self.is_pointwise, correction
        return Costs(self.data, *counts, *kinds)

    @cached_property
    def _narrowed(self) -> tuple[Features, Array, Array]:
        points = self.points
        return self.data.take(points), self.form.E[points], self.H.diagonal[points]

    def times(self, x: Array) -> Array:
        form, split = self.form, self.features.width * self.outputs
        w, offsets = x[:split], x[split:]
        if self.costs.narrows:
            part, E, curvature = self._narrowed
            pull = curvature * (part.forward(w) + E @ offsets)
            return self._own * x + np.concatenate([part.adjoint(pull), pull @ E])
        t = self.features.forward(form.columns(w)).ravel() + form.lift(offsets)
        pull = self.H.times(t)
        on_w = self.features.adjoint(form.columns(pull)).ravel()
        return self.ridge * x + np.concatenate([on_w, form.totals(pull)])

    @cached_property
    def _own(self) -> Array:
        """The ridge, and the diagonal that the terms on coordinates add to it."""
        if not isinstance(self.features, WithCoordinates):
            return self.ridge
        own, curvature = (
            self.ridge.copy(),
            self.form.columns(self.H.diagonal[self.cut :]),
        )
        own[: self.features.width * self.outputs] += self.features.on_columns(
            curvature
        ).ravel()
        return own

    @cached_property
    def _from_data(self) -> Array:
        """About the diagonal that the data add."""
        curvature = self.H.diagonal[: self.cut].reshape(-1, self.outputs)
        on_w = np.column_stack([self.data.column_squares(each) for each in curvature.T])
        return np.vstack(
            [on_w, self.form.E[: len(curvature)].T ** 2 @ curvature]
        ).ravel()

    def scaling(self) -> Operator:
        """A diagonal preconditioner.

        With fewer curved entries than variables, most eigenvalues equal the ridge.
        That cluster is worth keeping, so only the heavy columns are scaled.
        """
        own, added = self._own, self._from_data
        diagonal, firm = own + added, own >= self.form.lam
        firm[self.features.width * self.outputs :] = False
        if self.form.lam and 0 < len(self.curved) < np.count_nonzero(added):
            typical = (added[firm] / own[firm]).sum() / len(self.curved)
            diagonal = np.maximum(own, added / (1 + typical))
        return lambda right: right / diagonal

    def inverse(self, deadline: float) -> Operator:
        """`factored`, by way of the last step's factor if that is kept."""
        if not (kept := self.kept):
            return self.factored()
        curvature, costs = self.H.diagonal, self.costs
        found = (
            kept.corrected(curvature) if costs.correction == costs.factored else None
        )
        found = found or kept.renewed(curvature, self.ridge, deadline)
        return found.solve if found else np.copy

    def factored(self, share: float = 1.0) -> Operator:
        """The inverse; or an estimate of it, from a `share` of the curved points."""
        matrix = self._matrix(None if share >= 1 else self._sample(share))
        scale = 1 / np.sqrt(np.diagonal(matrix))
        matrix *= scale
        matrix *= scale[:, None]
        R = cholesky(matrix.copy, 0.0, most=0.0)
        if R is None or np.diagonal(R).min() ** 2 < LEAST_PIVOT:
            if (len(self.H.index) + self.size) * self.size**2 <= QR_FLOPS:
                stacked = np.vstack([self._half(), np.diag(np.sqrt(self.ridge))])
                R = qr(stacked * scale, mode="r", check_finite=False)[0][: self.size]
            else:
                R = _factor(matrix, LEAST_PIVOT)
        return lambda right: scale * cholesky_solve(R, scale * right)

    def _sample(self, share: float) -> Array:
        """Factors for the points' curvatures that are mostly 0, and 1 on average."""
        curvature = self.H.diagonal[: self.cut].reshape(-1, self.outputs).sum(axis=1)
        expected = share * len(self.points)
        chance = np.minimum(curvature * (expected / curvature.sum()), 1.0)
        chance[-1] = chance[-1] > 0  # a penalty on the bias is here
        drawn = np.diff(np.floor(np.cumsum(chance)), prepend=0.0) > 0
        return np.where(drawn, 1 / np.where(drawn, chance, 1.0), 0.0)

    def _matrix(self, factors: Array | None) -> Array:
        if not self.is_pointwise:
            half = self._half()
            with blas_for(len(half) * self.size**2):
                return half.T @ half + np.diag(self.ridge)
        if self.running and factors is None:
            curvature = self.H.diagonal[: self.cut]
            matrix = self.running.updated(curvature, self._normal, self._own).copy()
        elif self.costs.by_entries < self.costs.by_pairs:
            matrix = self._sparse_normal()
        else:
            matrix = self._coupled_normal(factors)
        if self.is_scalar or self.data is self.features:
            np.einsum("ii->i", matrix)[:] += self._own
            return matrix
        half = self._coordinate_half()
        return matrix + dense(half.T @ half) + np.diag(self.ridge)

    def _coupled_normal(self, factors: Array | None) -> Array:
        order, outputs = self.size // self.outputs, self.outputs
        blocks = np.empty((order, outputs, order, outputs))
        for k in range(outputs):
            curvatures = self._couplings(k)
            for m in range(k + 1):
                curvature = (
                    curvatures[:, m] if factors is None else curvatures[:, m] * factors
                )
                blocks[:, k, :, m] = blocks[:, m, :, k] = self._normal(curvature)
        return blocks.reshape(self.size, self.size)

    def _sparse_normal(self) -> Array:
        """DᵀHD, from a sparse row of D for each curved entry."""
        points, output = np.divmod(self.curved, self.outputs)
        D = sparse.csr_array(self._scaled(points, np.ones(self.size // self.outputs)))
        columns = D.indices * self.outputs + output.repeat(np.diff(D.indptr))
        D = sparse.csr_array((D.data, columns, D.indptr), (len(points), self.size))
        return dense(D.T.tocsr() @ ((self._root @ self._root.T) @ D))

    @cached_property
    def _root(self) -> Matrix:
        """B, with H = BBᵀ on the curved entries of the data."""
        count = len(self.curved)
        B = sparse.diags_array(self.H.root[:count], format="csr")
        return B if self.is_scalar else self.H.mixing[:count, :count] @ B

    def _couplings(self, output: int) -> Array:
        """For each point of the data, one column of its block of H."""
        if self.outputs == 1:
            return self.H.diagonal[: self.cut, None]
        probe = np.zeros(len(self.form))
        probe[output : self.cut : self.outputs] = 1.0
        return self.H.times(probe)[: self.cut].reshape(-1, self.outputs)

    def _normal(self, curvature: Array) -> Array:
        """Dᵀ·diag(curvature)·D on the data."""
        return self.data.bordered(self.form.E[: len(curvature)], curvature)

    def _coordinate_half(self) -> Matrix:
        """The rows of BᵀD for the curved terms on coordinates."""
        assert isinstance(self.features, WithCoordinates)
        first, H = len(self.curved), self.H
        rows, output = np.divmod(H.index[first:] - self.cut, self.outputs)
        columns = self.features.coordinates[rows] * self.outputs + output
        entries = np.ones(len(rows)), columns, np.arange(len(rows) + 1)
        picks = sparse.csr_array(entries, (len(rows), self.size))
        return (H.mixing[first:, first:].T @ picks).multiply(H.root[first:, None])

    def _half(self) -> Array:
        """BᵀD, one row for each curved entry."""
        rows, output = np.divmod(self.H.index, self.outputs)
        own, count = np.zeros((len(rows), self.size // self.outputs)), len(self.curved)
        own[:count, : self.data.width] = dense(self.data.rows(rows[:count]))
        own[:, self.data.width :] = self.form.E[rows]
        if isinstance(self.features, WithCoordinates):
            columns = self.features.coordinates[rows[count:] - len(self.data)]
            own[np.arange(count, len(rows)), columns] = 1.0
        if self.outputs == 1:
            return self.H.gather(own)
        D = np.zeros((*own.shape, self.outputs))
        D[np.arange(len(rows)), :, output] = own
        return self.H.gather(D.reshape(len(rows), self.size))

    def woodbury(self) -> Operator:
        """Nearly the inverse, from a system with one unknown for each curved entry."""
        own = np.maximum(self._own, LEAST_RIDGE * self._from_data)
        if not len(self.curved):
            return lambda right: right / own
        soft = 1 / np.sqrt(own).reshape(-1, self.outputs)
        points, output = np.divmod(self.curved, self.outputs)
        members = [np.flatnonzero(output == k) for k in range(self.outputs)]
        parts = [self._scaled(points[m], soft[:, k]) for k, m in enumerate(members)]
        gram = np.zeros((len(points),) * 2)
        for index, part in zip(members, parts, strict=True):
            with blas_for(len(index) * part.size):
                gram[np.ix_(index, index)] = dense(part @ part.T)
        B = self._root
        gram = B.T @ (B.T @ gram).T + np.eye(len(points))
        R, transposed = _factor(gram, 1e-15), [part.T for part in parts]

        def inverse(right: Array) -> Array:
            x, t = soft * right.reshape(soft.shape), np.empty(len(points))
            for k, index in enumerate(members):
                t[index] = parts[k] @ x[:, k]
            pull = B @ cholesky_solve(R, t @ B)
            for k, index in enumerate(members):
                x[:, k] -= transposed[k] @ pull[index]
            return (soft * x).ravel()

        return inverse

    def _scaled(self, points: Index, factors: Array) -> Matrix:
        """Some rows of D, with their columns multiplied by `factors`."""
        F, E = self.data.rows(points), self.form.E[points]
        if not sparse.issparse(F):
            return np.hstack([F, E]) * factors
        D = sparse.hstack([F, sparse.csr_array(E)], format="csr")
        D.data *= factors[D.indices]
        return D


def _is_pointwise(form: DualForm, cut: int) -> bool:
    """Groups of coordinates, which lie beyond `cut`, are no hindrance."""
    parts = form.terms.summands
    return all(
        part.is_pointwise(form.outputs)
        or (isinstance(part, NormTerms) and end - len(part) >= cut)
        for part, end in zip(parts, np.cumsum([*map(len, parts)]), strict=True)
    )


def _factor(matrix: Array, boost: float) -> Array:
    """After an overflow there is none, and the line search refuses the step."""
    found = cholesky(matrix.copy, boost)
    return np.eye(len(matrix)) if found is None else found
