"""Multipliers from decisions, for a warm start from a model that was saved without α.

Optimality asks for −t ∈ ∂f(α), which fixes α wherever the loss has one slope at t. The
terms F that lie on a kink get theirs from the rest of the conditions,

    (Qα)_F/λ + E_F·b = t_F,    Eᵀα = h,

by least squares in α_F and b.
"""

from __future__ import annotations

import numpy as np

from fenchelsvm.duality.form import DualForm
from fenchelsvm.kernels.matrices import Array

MAX_KINKS = 2000  # the system of more would cost as much as a fit
_STIFFNESS = 1e-9  # makes the response unique, and hardly moves it


def multipliers_at(form: DualForm, decisions: Array, violation: float) -> Array:
    """α for decisions that are within `violation` of optimal, in the form's units."""
    terms, t = form.terms, decisions.ravel()
    blur = 2 * np.clip(violation, 1e-7, 1e-2) * form.scale
    size = np.max(terms.magnitudes(form.scale), initial=0.0) or 1.0
    q, zero = np.full(len(t), _STIFFNESS * form.scale / size), np.zeros(len(t))
    if terms.is_smooth or form.outputs > 1:
        return terms.respond(t, zero, q)[0]
    high, low = (terms.respond(t + shift, zero, q)[0] for shift in (-blur, blur))
    alpha = (high + low) / 2
    free = np.flatnonzero(high - low > 0.1 * np.maximum(np.abs(high), np.abs(low)))
    if not 0 < len(free) <= MAX_KINKS:
        return terms.project(alpha)
    alpha[free] = 0.0
    points, E = form.points.take(free), form.E[free]
    Q = points.block(points) / form.lam
    system = np.block([[Q, E], [E.T, np.zeros((E.shape[1],) * 2)]])
    rest = np.append(t[free] - form.times(alpha)[free], form.h - form.totals(alpha))
    found = np.linalg.lstsq(system, rest, rcond=None)[0][: len(free)]
    alpha[free] = np.clip(found, low[free], high[free])
    return terms.project(alpha)
