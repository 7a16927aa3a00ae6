"""An operator without a `predict` of its own never drops its offsets."""

from typing import Any

import numpy as np
import pytest

import fenchelsvm as fs

RANDOM = np.random.default_rng(0)
X, GROUP = RANDOM.normal(size=(60, 2)), RANDOM.choice(["a", "b", "c"], 60)
Y = X[:, 0] + 3.0 * (GROUP == "b") - 1


class Intercepts(fs.Operator):
    def design(self, y, weights, group):
        return fs.Design(y, weights, E=np.eye(group.max() + 1)[group])


class Trend(fs.Operator):
    times: Any = None

    def design(self, y, weights, group):
        return fs.Design(y, weights, E=np.reshape(self.times, (-1, 1)))


@pytest.mark.parametrize(("loss", "y"), [(fs.Huber(0.5), Y), (fs.Hinge(), Y > 0)])
def test_each_group_gets_its_intercept(loss, y):
    model = fs.solve(fs.Problem(fs.L2(0.1), Intercepts(), loss), X, y, group=GROUP)
    t = X @ model.w + model.bias[np.searchsorted(["a", "b", "c"], GROUP)]
    some = GROUP == "b"
    found = model.predict(X[some], data={"group": GROUP[some]})
    np.testing.assert_allclose(found, (t > 0 if y.dtype == bool else t)[some])
    with pytest.raises(ValueError, match="depend on each row's group"):
        model.predict(X)
    with pytest.raises(ValueError, match="a group of the training"):
        model.predict(X[:1], data={"group": ["d"]})


def test_an_array_inside_an_operator_follows_the_rows():
    times, used = RANDOM.normal(size=60), np.arange(60) % 4 > 0

    def fit(times, *data):
        return fs.solve(fs.Problem(fs.L2(1.0), Trend(times=times), fs.Squared()), *data)

    model = fit(times, X, Y + 2 * times, 1.0 * used)
    alone = fit(times[used], X[used], (Y + 2 * times)[used])
    np.testing.assert_allclose(np.r_[model.w, model.bias], np.r_[alone.w, alone.bias])
    with pytest.raises(ValueError, match="define predict"):
        alone.predict(X[:5])
