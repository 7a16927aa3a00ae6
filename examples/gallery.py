"""One use of each structured recipe on real data, beside the plain SVM.

Each function returns the plain model's figure and the variant's, of which less is
better, for one seeded split, and then any numbers for its docstring.
`docs/declaring/gallery.py` shows their means over `SPLITS`.
"""

import numpy as np
from sklearn.datasets import load_diabetes, load_digits

import fenchelsvm as fs
from fenchelsvm import problems

SPLITS = range(10)
PIXELS, DIGIT = load_digits(return_X_y=True)
PATIENTS, PROGRESSION = load_diabetes(return_X_y=True)
PATIENTS = PATIENTS / PATIENTS.std(axis=0)
AGE, BMI = 0, 2
IS_SEVERE = np.median(PROGRESSION) < PROGRESSION


def split(rows, count, seed):
    rows = np.random.default_rng(seed).permutation(rows)
    return rows[:count], rows[count:]


def errors(models, X, y):
    return [100 * np.mean(model.predict(X) != y) for model in models]


def svm_plus(seed):
    """Test error (%) on 5 against 8, from 60 noisy images. In training, Z is how far
    each image lies on its own side, as judged by a model of the clean images."""
    random = np.random.default_rng(seed)
    train, test = split(np.flatnonzero(np.isin(DIGIT, (5, 8))), 60, seed)
    X, y = PIXELS + 12 * random.normal(size=PIXELS.shape), np.where(DIGIT == 5, 1, -1)
    teacher = fs.solve(problems.svc(fs.Linear()), PIXELS[train], y[train])
    Z = (y[train] * teacher.decision_function(X[train]))[:, None]
    plain = fs.solve(problems.svc(), X[train], y[train])
    plus = fs.solve(problems.svm_plus(), X[train], y[train], data={"Z": Z})
    return errors([plain, plus], X[test], y[test])


def laplacian_svm(seed):
    """Test error (%) on odd against even digits, from 30 labelled images and 600
    unlabelled ones."""
    train, rest = split(len(DIGIT), 30, seed)
    given = PIXELS[train], DIGIT[train] % 2
    data, kernel = {"unlabelled": PIXELS[rest[:600]]}, fs.RBF(1e-3)
    plain = fs.solve(problems.svc(kernel, 0.01), *given)
    graph = fs.solve(problems.laplacian_svm(kernel, 0.01, 0.03), *given, data=data)
    return errors([plain, graph], PIXELS[rest[600:]], DIGIT[rest[600:]] % 2)


def multi_task(seed):
    """Test error (%) on three tasks, "is the digit at least 3, 5 or 7?", from 450
    images in all. The plain fits are one for each task."""
    train, test = split(len(DIGIT), 450, seed)
    task = np.arange(len(DIGIT)) % 3
    y, apart = 3 + 2 * task <= DIGIT, np.zeros(len(DIGIT), bool)
    for k in range(3):
        own = train[task[train] == k]
        plain = fs.solve(problems.svc(lam=0.1), PIXELS[own], y[own])
        apart[task == k] = plain.predict(PIXELS[task == k])
    problem = problems.multi_task(3, lam=0.1, task_lam=0.1)
    joint = fs.solve(problem, PIXELS[train], y[train], data={"task": task[train]})
    found = apart, joint.predict(PIXELS, {"task": task})
    return [100 * np.mean(each[test] != y[test]) for each in found]


def fair_svm(seed):
    """The difference (points) between older and younger patients in the share that
    is predicted to be severe, among all 442, after training on 300."""
    train, _ = split(len(PATIENTS), 300, seed)
    is_older, given = PATIENTS[:, AGE] > 0, (PATIENTS[train], IS_SEVERE[train])
    plain = fs.solve(problems.svc(), *given)
    fair = fs.solve(problems.fair_svm(), *given, data={"sensitive": is_older[train]})
    found = [model.predict(PATIENTS) for model in (plain, fair)]
    return [100 * abs(each[is_older].mean() - each[~is_older].mean()) for each in found]


def monotone_svm(seed):
    """The share (%) of new patients whose predicted severity falls when their body
    mass index rises."""
    train, test = split(len(PATIENTS), 300, seed)
    step, given = np.eye(10)[BMI] / 2, (PATIENTS[train], IS_SEVERE[train])
    recipes = problems.svc(), problems.monotone_svm(step)
    decide = [fs.solve(each, *given).decision_function for each in recipes]
    return [100 * np.mean(t(PATIENTS[test] + step) < t(PATIENTS[test])) for t in decide]


def ordinal(seed):
    """The mean error, in stages, for five stages of the disease."""
    train, test = split(len(PATIENTS), 200, seed)
    stage = np.digitize(PROGRESSION, np.quantile(PROGRESSION, [0.2, 0.4, 0.6, 0.8]))
    recipes = problems.svc(), problems.ordinal(5)
    models = [fs.solve(each, PATIENTS[train], stage[train]) for each in recipes]
    return [np.abs(m.predict(PATIENTS[test]) - stage[test]).mean() for m in models]


def survival(seed):
    """The mean error in the progression, if training sees each value only up to a
    random limit."""
    train, test = split(len(PATIENTS), 300, seed)
    limit = np.random.default_rng(seed).uniform(25, 300, len(train))
    given = PATIENTS[train], np.minimum(PROGRESSION[train], limit)
    data = {"observed": PROGRESSION[train] <= limit}
    models = [
        fs.solve(p, *given, data=data) for p in (problems.svr(), problems.survival())
    ]
    return [
        np.abs(m.predict(PATIENTS[test]) - PROGRESSION[test]).mean() for m in models
    ]


def noncrossing_quantiles(seed):
    """The share (%) of new patients whose quantiles 0.4, 0.5 and 0.6 are out of
    order, given the body mass index. The plain fits are one for each quantile."""
    train, test = split(len(PATIENTS), 300, seed)
    X = PATIENTS[:, [BMI]]
    taus, given = (0.4, 0.5, 0.6), (X[train], PROGRESSION[train])
    each = [
        fs.solve(problems.quantile_regression(tau=t, lam=3e-3), *given) for t in taus
    ]
    joint = fs.solve(problems.noncrossing_quantiles(taus=taus, lam=3e-3), *given)
    apart = np.column_stack([model.predict(X[test]) for model in each])
    found = apart, joint.predict(X[test])
    return [100 * np.mean((np.diff(t) < -1e-3).any(axis=1)) for t in found]


def fused_lasso(seed):
    """The number of steps in the weights, down the columns of pixels, for 3 against
    8. The plain SVM is linear."""
    train, _ = split(np.flatnonzero(np.isin(DIGIT, (3, 8))), 100, seed)
    X = PIXELS[train].reshape(-1, 8, 8).transpose(0, 2, 1).reshape(-1, 64)
    recipes = problems.svc(fs.Linear()), problems.fused_lasso()
    weights = [fs.solve(each, X, DIGIT[train]).w for each in recipes]
    return [np.sum(np.abs(np.diff(w)) > 1e-6) for w in weights]


def universum(seed):
    """The share (%) of new images of 3, 6 and 9 on which a classifier of 5 against 8
    is sure, with a decision beyond ±0.5."""
    train, _ = split(np.flatnonzero(np.isin(DIGIT, (5, 8))), 100, seed)
    seen, unseen = split(np.flatnonzero(np.isin(DIGIT, (3, 6, 9))), 200, seed)
    given, data = (PIXELS[train], DIGIT[train]), {"universum": PIXELS[seen]}
    models = [
        fs.solve(p, *given, data=data) for p in (problems.svc(), problems.universum())
    ]
    return [
        100 * np.mean(abs(m.decision_function(PIXELS[unseen])) > 0.5) for m in models
    ]


def semiparametric(seed):
    """The mean error in the progression for the fifth of patients with the highest
    body mass index, after training on 250 of the others."""
    is_high = PATIENTS[:, BMI] > np.quantile(PATIENTS[:, BMI], 0.8)
    train, _ = split(np.flatnonzero(~is_high), 250, seed)
    recipes = problems.svr(), problems.semiparametric([BMI])
    models = [fs.solve(each, PATIENTS[train], PROGRESSION[train]) for each in recipes]
    wanted = PROGRESSION[is_high]
    return [np.abs(m.predict(PATIENTS[is_high]) - wanted).mean() for m in models]


def mkl(seed):
    """Test error (%) on odd against even digits, from 200 images. Two RBF kernels see
    the pixels, and two see as many columns of noise. The plain fit takes their mean.
    The learnt weights are {:.2f}, {:.2f}, {:.2f} and {:.2f}; with p = 2 they are
    {:.2f}, {:.2f}, {:.2f} and {:.2f}."""
    train, test = split(len(DIGIT), 200, seed)
    X = np.hstack([PIXELS, 5 * np.random.default_rng(seed).normal(size=PIXELS.shape)])
    kernels = [on_columns(first, gamma) for first in (0, 64) for gamma in (3e-4, 1e-3)]
    plain = problems.svc(lambda A, B: sum(k(A, B) for k in kernels) / 4, 0.1)
    recipes = plain, problems.mkl(kernels, lam=0.1)
    models = [fs.solve(each, X[train], DIGIT[train] % 2) for each in recipes]
    smooth = fs.solve(problems.mkl(kernels, 2, 0.1), X[train], DIGIT[train] % 2)
    weights = *models[1].kernel_weights, *smooth.kernel_weights
    return [*errors(models, X[test], DIGIT[test] % 2), *weights]


def on_columns(first, gamma):
    own = slice(first, first + 64)
    return lambda A, B: fs.RBF(gamma)(A[:, own], B[:, own])


def multi_output_svr(seed):
    """The share (%) of 200 training images that become support vectors, in predicting
    the 8 pixels of the fifth row from the upper half. The plain fit has a tube for
    each pixel, and these make up the largest cube within the variant's ball."""
    train, _ = split(len(DIGIT), 200, seed)
    X, Y, radius = PIXELS[train, :32], PIXELS[train, 32:40], 10.0
    plain = fs.solve(problems.svr(lam=0.01, eps=radius / 8**0.5), X, Y)
    joint = fs.solve(problems.multi_output_svr(lam=0.01, eps=radius), X, Y)
    return [100 * len(model.support) / len(X) for model in (plain, joint)]


def cvar(seed):
    """The mean of the largest tenth of the errors in the progression, on the 300
    training patients. Both models are linear, with the squared loss."""
    train, _ = split(len(PATIENTS), 300, seed)
    X, y, linear = PATIENTS[train], PROGRESSION[train], fs.Linear()
    recipes = (
        problems.ls_svm(linear, 1.0),
        problems.cvar(linear, 0.1, 1.0, fs.Squared()),
    )
    misses = [np.abs(fs.solve(each, X, y).predict(X) - y) for each in recipes]
    return [np.sort(each)[-30:].mean() for each in misses]


def neyman_pearson(seed):
    """False alarms (%) among new patients whose progression is not severe, after
    training on 300 with `alarms=0.2`. More severe cases are missed in return."""
    train, test = split(len(PATIENTS), 300, seed)
    recipes, mild = (problems.svc(), problems.neyman_pearson(alarms=0.2)), ~IS_SEVERE
    models = [fs.solve(each, PATIENTS[train], IS_SEVERE[train]) for each in recipes]
    return errors(models, PATIENTS[test[mild[test]]], False)


def few_noisy_images(recipes, seed, noise=8):
    train, test = split(np.flatnonzero(np.isin(DIGIT, (5, 8))), 40, seed)
    X = (PIXELS + noise * np.random.default_rng(seed).normal(size=PIXELS.shape)) / 16
    return [fs.solve(each, X[train], DIGIT[train]) for each in recipes], X, train, test


def dwd(seed):
    """The share (%) of 40 noisy training images of 5 and 8 that pile up at the least
    margin of a linear model, which is a sign of overfitting in many dimensions."""
    recipes = problems.svc(fs.Linear()), problems.dwd(fs.Linear())
    models, X, train, _ = few_noisy_images(recipes, seed)
    margins = [np.abs(model.decision_function(X[train])) for model in models]
    return [100 * np.mean(each <= 1.001 * each.min()) for each in margins]


def robust_svm(seed):
    """The error (%) on new patients whose standardised features an adversary moves by
    a length of 0.5, after training a linear model on 100."""
    train, test = split(len(PATIENTS), 100, seed)
    recipes = problems.svc(fs.Linear()), problems.robust_svm(radius=0.5)
    models = [fs.solve(each, PATIENTS[train], IS_SEVERE[train]) for each in recipes]
    sides = np.where(IS_SEVERE[test], 1, -1)
    worst = [
        sides * m.decision_function(PATIENTS[test]) - 0.5 * np.linalg.norm(m.w)
        for m in models
    ]
    return [100 * np.mean(each <= 0) for each in worst]


def support_matrix_machine(seed):
    """The rank of the 8 × 8 weights of a classifier of 5 against 8, from 40 noisy
    images. The test errors are {:.1f}% for the plain fit, and {:.1f}% for this one."""
    recipes = problems.svc(fs.Linear()), problems.support_matrix_machine((8, 8), 3.0)
    models, X, _, test = few_noisy_images(recipes, seed)
    ranks = [np.linalg.matrix_rank(m.w.reshape(8, 8), 1e-4) for m in models]
    return [*ranks, *errors(models, X[test], DIGIT[test])]


USES = {
    svm_plus: problems.svm_plus(),
    laplacian_svm: problems.laplacian_svm(),
    multi_task: problems.multi_task(3),
    fair_svm: problems.fair_svm(),
    monotone_svm: problems.monotone_svm([0.5, 0]),
    ordinal: problems.ordinal(5),
    survival: problems.survival(),
    noncrossing_quantiles: problems.noncrossing_quantiles(),
    fused_lasso: problems.fused_lasso(),
    universum: problems.universum(),
    semiparametric: problems.semiparametric([0]),
    mkl: problems.mkl([fs.RBF(0.1), fs.RBF(1.0)]),
    multi_output_svr: problems.multi_output_svr(),
    cvar: problems.cvar(),
    neyman_pearson: problems.neyman_pearson(),
    dwd: problems.dwd(),
    robust_svm: problems.robust_svm(),
    support_matrix_machine: problems.support_matrix_machine((8, 8)),
}
"""Each use, with the problem whose dual the gallery shows."""


def figures(use):
    return np.mean([use(seed) for seed in SPLITS], axis=0)


if __name__ == "__main__":
    for use in USES:
        print(use.__name__, *figures(use).round(2))
