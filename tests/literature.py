"""Losses from the literature that are not built in, as (name, formula, params).

`fs.Loss(formula, **params)` makes each. The regression losses named in
POSITIVE_TARGETS are meant for y > 0, and those in UNIT_TARGETS for 0 ≤ y ≤ 1.
"""

LITERATURE = [
    ("modified Huber", "max(0, 1 - y*t)**2 if y*t >= -1 else -4*y*t", {}),
    (
        "smooth hinge",
        "0 if y*t >= 1 else (1 - y*t)**2/(2*g) if y*t > 1 - g else 1 - y*t - g/2",
        {"g": 0.5},
    ),
    ("power hinge", "max(0, 1 - y*t)**1.5", {}),
    ("cubed hinge", "max(0, 1 - y*t)**p/p", {"p": 3.0}),
    ("distance-weighted", "1 - y*t if y*t <= 1/2 else 1/(4*y*t)", {}),
    (
        "generalised distance-weighted",
        "1 - y*t if y*t <= q/(q + 1) else q**q/(q + 1)**(q + 1)/(y*t)**q",
        {"q": 2.5},
    ),
    (
        "large-margin unified machine",
        "1 - y*t if y*t < c/(1 + c) else (a/((1 + c)*y*t - c + a))**a/(1 + c)",
        {"a": 2.0, "c": 1.0},
    ),
    ("reject option", "max(0, 1 - y*t, 1 - (1 - d)/d*y*t)", {"d": 0.2}),
    ("pinball classifier", "max(1 - y*t, -tau*(1 - y*t))", {"tau": 0.3}),
    ("MadaBoost", "exp(-y*t) if y*t > 0 else 1 - y*t", {}),
    ("Matsushita", "(sqrt(1 + (y*t)**2) - y*t)/2", {}),
    ("soft hinge", "log(1 + exp(k*(1 - y*t)))/k", {"k": 4.0}),
    ("hinge plus logistic", "max(0, 1 - y*t) + log(1 + exp(-y*t))", {}),
    ("logistic plus square", "log(1 + exp(-y*t)) + mu*(y*t)**2", {"mu": 0.05}),
    (
        "LINEX classifier",
        "exp(a*(1 - y*t)) - a*(1 - y*t) - 1",
        {"a": 0.8},
    ),
    (
        "class-dependent costs",
        "(cost if y > 0 else 1)*max(0, 1 - y*t)",
        {"cost": 3.0, "task": "classification"},
    ),
    (
        "uneven margins",
        "max(0, (1 if y > 0 else m) - y*t)**2",
        {"m": 0.4, "task": "classification"},
    ),
    ("absolute", "abs(y - t)", {}),
    ("log-cosh", "log(cosh(y - t))", {}),
    ("Lp", "abs(y - t)**p/p", {"p": 1.5}),
    ("quartic", "(y - t)**4", {}),
    ("cosh", "cosh(y - t) - 1", {}),
    ("pseudo-Huber", "d**2*(sqrt(1 + ((y - t)/d)**2) - 1)", {"d": 0.7}),
    ("fair", "c**2*(abs(y - t)/c - log(1 + abs(y - t)/c))", {"c": 1.4}),
    ("LINEX", "exp(a*(y - t)) - a*(y - t) - 1", {"a": -0.6}),
    (
        "insensitive pinball",
        "max(0, tau*(y - t - eps), (tau - 1)*(y - t + eps))",
        {"tau": 0.8, "eps": 0.1},
    ),
    (
        "insensitive Huber",
        "0 if abs(y - t) <= eps else (abs(y - t) - eps)**2/2"
        " if abs(y - t) <= eps + k else k*(abs(y - t) - eps) - k**2/2",
        {"eps": 0.1, "k": 0.8},
    ),
    (
        "reverse Huber",
        "abs(y - t) if abs(y - t) <= c else ((y - t)**2 + c**2)/(2*c)",
        {"c": 0.5},
    ),
    (
        "smooth pinball",
        "tau*(y - t) + a*log(1 + exp((t - y)/a))",
        {"tau": 0.9, "a": 0.2},
    ),
    (
        "smooth insensitive",
        "log(1 + exp(y - t - eps)) + log(1 + exp(t - y - eps))",
        {"eps": 0.5},
    ),
    ("absolute plus square", "abs(y - t) + (y - t)**2/2", {}),
    ("square plus quartic", "(y - t)**2/2 + (y - t)**4/4", {}),
    ("tube plus log-cosh", "max(0, abs(y - t) - 0.3) + log(cosh(y - t))", {}),
    ("arctangent", "(y - t)*atan(y - t) - log(1 + (y - t)**2)/2", {}),
    ("larger of two", "max(abs(y - t), cosh(y - t) - 1)", {}),
    ("percentage error", "abs(y - t)/abs(y)", {}),
    ("gamma deviance", "y*exp(-t) + t", {}),
    (
        "Tweedie deviance",
        "exp((2 - p)*t)/(2 - p) - y*exp((1 - p)*t)/(1 - p)",
        {"p": 1.5},
    ),
    ("negative binomial", "(y + r)*log(r + exp(t)) - y*t", {"r": 2.0}),
    ("Poisson with identity link", "t - y*log(t)", {}),
    ("cross-entropy of shares", "log(1 + exp(t)) - y*t", {}),
]

POSITIVE_TARGETS = {
    "percentage error",
    "gamma deviance",
    "Tweedie deviance",
    "negative binomial",
    "Poisson with identity link",
}
UNIT_TARGETS = {"cross-entropy of shares"}
