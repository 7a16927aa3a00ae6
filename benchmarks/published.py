"""The regression results of N. Strasdat's 2023 thesis (Tables 10.4.1 to 10.4.3).

Each block of four lists ε-SVR with ε = 0.1, 0.25 and 0.5, and then LS-SVM.
"""

MACHINE = "the thesis names a Ryzen 9 5900X"

# set, rows, validation loss; test MSE; test MAE
_ERRORS = """
pyrim     74    abs  0.00656 0.00625 0.00645 0.00597  0.0532 0.0512 0.0526 0.0491
pyrim     74    sq   0.00780 0.00780 0.00745 0.00814  0.0559 0.0535 0.0548 0.0554
triazines 186   abs  0.0244  0.0239  0.0237  0.0232   0.107  0.109  0.111  0.110
triazines 186   sq   0.0251  0.0246  0.0238  0.0233   0.112  0.112  0.111  0.110
mpg       392   abs  6.50    6.58    7.37    6.63     1.81   1.84   1.98   1.82
mpg       392   sq   6.47    6.66    7.53    6.58     1.81   1.84   2.01   1.82
housing   506   abs  10.8    10.9    11.9    9.54     2.10   2.17   2.43   2.07
housing   506   sq   10.9    10.5    12.4    9.75     2.12   2.16   2.47   2.08
space_ga  1000  abs  0.0133  0.0127  0.0128  0.0127   0.0849 0.0845 0.0854 0.0845
space_ga  1000  sq   0.0130  0.0128  0.0127  0.0125   0.0848 0.0849 0.0852 0.0848
space_ga  3107  abs  0.0110  0.0109  0.0113  0.0110   0.0760 0.0757 0.0773 0.0755
space_ga  3107  sq   0.0109  0.0110  0.0112  0.0110   0.0759 0.0764 0.0779 0.0764
abalone   1000  abs  4.72    4.61    4.56    4.53     1.50   1.50   1.52   1.53
abalone   1000  sq   4.67    4.61    4.56    4.53     1.50   1.50   1.52   1.53
abalone   4177  abs  4.46    4.47    4.40    4.37     1.45   1.46   1.48   1.49
abalone   4177  sq   4.45    4.45    4.40    4.37     1.45   1.46   1.48   1.49
cpusmall  1000  abs  19.1    20.0    32.6    18.7     2.70   2.96   3.66   2.70
cpusmall  1000  sq   19.2    19.5    28.6    19.5     2.72   2.96   3.75   2.73
cpusmall  8192  abs  10.6    10.4    18.1    9.06     2.22   2.47   3.34   2.16
cpusmall  8192  sq   10.7    10.2    15.8    8.89     2.22   2.47   3.22   2.17
"""

# set, rows; seconds, of which 600 is the limit; evaluations
_COSTS = """
pyrim     74    1.3   1.5   2.2   0.1     32.4 33.5 46.4 14.5
triazines 186   6.1   3.8   3.3   0.1     42.3 34.2 32.6 18.0
mpg       392   6.5   3.1   1.3   0.2     22.2 20.8 19.9 14.6
housing   506   16.3  6.6   2.6   0.3     26.3 23.4 21.6 12.0
space_ga  1000  41.5  35.6  20.7  2.2     21.8 22.7 20.4 17.2
space_ga  3107  361.1 265.8 141.4 16.2    18.5 20.3 19.2 14.4
abalone   1000  26.6  19.6  13.7  1.9     23.3 22.9 22.9 17.1
abalone   4177  300.3 224.5 139.2 41.0    18.2 18.5 18.0 15.7
cpusmall  1000  53.2  17.1  24.8  1.7     29.1 21.7 33.5 15.4
cpusmall  8192  600.0 560.5 600.0 130.8   4.2  12.5 15.6 12.1
"""

# set, rows; the final validation loss; the share of support vectors
_SOLUTIONS = """
pyrim     74    0.402 0.404 0.425 0.391   0.84 0.64 0.50 1.00
triazines 186   0.639 0.654 0.672 0.660   0.90 0.78 0.61 1.00
mpg       392   0.249 0.253 0.271 0.248   0.75 0.49 0.23 1.00
housing   506   0.241 0.249 0.275 0.241   0.74 0.45 0.23 1.00
space_ga  1000  0.419 0.417 0.422 0.416   0.87 0.68 0.44 1.00
space_ga  3107  0.388 0.387 0.394 0.386   0.85 0.65 0.40 1.00
abalone   1000  0.469 0.469 0.476 0.478   0.87 0.69 0.46 1.00
abalone   4177  0.456 0.457 0.462 0.465   0.86 0.68 0.45 1.00
cpusmall  1000  0.154 0.167 0.203 0.153   0.61 0.30 0.11 1.00
cpusmall  8192  0.128 0.139 0.229 0.124   0.56 0.24 0.09 1.00
"""


def _read(table, left, right):
    for line in table.strip().splitlines():
        name, rows, *rest = line.split()
        validation = rest[0] if len(rest) > 8 else "abs"
        yield (left, name, int(rows), validation), rest[-8:-4]
        yield (right, name, int(rows), validation), rest[-4:]


FIGURES = {
    **dict(_read(_ERRORS, "mse", "mae")),
    **dict(_read(_COSTS, "seconds", "evaluations")),
    **dict(_read(_SOLUTIONS, "objective", "support")),
}
"""The four models' figures, as printed, by (measure, set, rows, validation loss)."""

SETS = list(dict.fromkeys(key[1:3] for key in FIGURES))


def checkerboard_law(rows):
    """The fitted optima of lam and gamma on the checkerboard."""
    return {"lam": 12.091 * rows**-1.305, "gamma": 22.869 * rows**0.044}
