"""Fits a damped oscillation with SciPy's solvers, which take their derivatives from the model.

`least_squares` gets a Jacobian with respect to an input, and `minimize` the gradient of a loss with
respect to weights. The model is float32, and SciPy passes float64.
"""

import sys

import numpy as np
from scipy import optimize

import regrad

TRUTH, GUESS = np.array([2.0, 0.3, 3.0]), np.array([1.0, 0.5, 2.8])
TIMES = np.linspace(0, 6, 200, dtype=np.float32)
REQUIRED_ERROR = 0.01


def oscillation(as_weight: bool) -> regrad.Model:
    """y = a exp(-d t) cos(w t), where "p" is (a, d, w)."""
    b = regrad.Builder()
    t = b.input("t", "float32", ["N"])
    p = b.weight("p", GUESS.astype(np.float32)) if as_weight else b.input("p", "float32", [3])
    b.output("y", p[0] * b.op.Exp(-p[1] * t) * b.op.Cos(p[2] * t))
    return b.build()


def by_least_squares(measured: np.ndarray) -> np.ndarray:
    session = regrad.InferenceSession(regrad.jacobian(oscillation(as_weight=False), "y", "p"))

    def residuals(p: np.ndarray) -> np.ndarray:
        return np.asarray(session.run(["y"], {"t": TIMES, "p": p})[0] - measured)

    def jacobian(p: np.ndarray) -> np.ndarray:
        return session.run({"t": TIMES, "p": p})["p.jacobian"]

    return np.asarray(optimize.least_squares(residuals, GUESS, jacobian).x)


def by_minimize(measured: np.ndarray) -> np.ndarray:
    trainer = regrad.TrainingSession(oscillation(as_weight=True), regrad.MSE("y"))

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        trainer.set_weights(flat)
        loss, gradients = trainer.value_and_gradients({"t": TIMES, "target": measured})
        return loss, trainer.flatten(gradients)

    return np.asarray(optimize.minimize(objective, GUESS, jac=True, method="L-BFGS-B").x)


def main() -> None:
    exact = TRUTH[0] * np.exp(-TRUTH[1] * TIMES) * np.cos(TRUTH[2] * TIMES)
    measured = np.random.default_rng(0).normal(exact, 0.02).astype(np.float32)
    for fit in (by_least_squares, by_minimize):
        found = fit(measured)
        error = np.linalg.norm(found - TRUTH) / np.linalg.norm(TRUTH)
        print(f"{fit.__name__}: {found.round(3)}, a relative error of {error:.2%}")
        if not error < REQUIRED_ERROR:
            sys.exit(f"that is not within {REQUIRED_ERROR:.0%}")


if __name__ == "__main__":
    main()
