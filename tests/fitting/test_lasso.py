import numpy as np
import pytest
from risks import CASES, matrix, peer
from scipy import sparse
from scipy.special import expit

import casemix as cm


@pytest.mark.parametrize("case", CASES)
def test_matches_cv_glmnet(case):
    n, arguments = CASES[case]
    arguments = {"measure": "mse"} | arguments
    table = matrix()[:n]
    if "weights" in arguments:
        arguments = arguments | {"weights": table.w}
    path = cm.cv_lasso(table.iloc[:, :24], table.y, folds=table.fold, **arguments)

    np.testing.assert_allclose(path.lambdas, peer(case, "lambda"), rtol=1e-4)
    curve, expected = peer(case, "cv_mean"), peer(case, "coefficients")
    np.testing.assert_allclose(path.cv_mean, curve, rtol=0, atol=1e-3 * np.ptp(curve))
    np.testing.assert_allclose(path.cv_se, peer(case, "cv_se"), rtol=0, atol=1e-3 * np.ptp(curve))
    assert path.chosen == peer(case, "chosen")[0]
    found = path.coefficients[path.chosen]
    np.testing.assert_array_equal(found != 0, expected != 0)
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5)


def awkward(rng, kind):
    n, p = {"wide": (60, 150), "sparse": (3000, 200)}.get(kind, (400, 12))
    x = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    if kind == "sparse":
        x = 1.0 * (rng.random((n, p)) < 0.02)
        x[:, 0] = rng.normal(70, 1, n)
    y = rng.random(n) < expit((x - x.mean(0))[:, :4] @ [1, -1, 0.7, 2] - 1)
    if kind == "duplicates":
        x[:, 5], x[:, 6], x[:, 7] = x[:, 0], -3 * x[:, 1], x[:, 2] + x[:, 3]
    if kind == "separated":
        y = x[:, 0] > 1
    if kind == "scales":
        x = x * np.geomspace(1e-6, 1e6, p) + 1e6 * np.geomspace(1e-6, 1e6, p)
    return x, 1 * y


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["plain", "wide", "sparse", "duplicates", "separated", "scales"])
def test_the_whole_path_meets_the_optimality_conditions(kind, seed):
    rng = np.random.default_rng(seed)
    x, y = awkward(rng, kind)
    alpha, weights = [1, 1, 0.3][seed], rng.uniform(0.5, 2, len(y)) ** (seed > 0)
    given = sparse.csc_array(x) if kind == "sparse" else x
    path = cm.cv_lasso(given, y, folds=4, alpha=alpha, weights=weights, n_lambda=30)
    assert path.converged

    share = weights / weights.sum()
    sd = np.sqrt(share @ (x - share @ x) ** 2)
    for index, (strength, b) in enumerate(zip(path.lambdas, path.coefficients, strict=True)):
        residual = share * (y - expit(b[0] + x @ b[1:]))
        pull = residual @ (x - share @ x) / sd - strength * (1 - alpha) * b[1:] * sd
        beyond = np.where(
            b[1:] == 0,
            np.abs(pull) - alpha * strength,
            np.abs(pull - alpha * strength * np.sign(b[1:])),
        )
        allowed = (1e-4 if index == path.chosen else 2e-3) * path.lambdas[0] * alpha
        assert max(beyond.max(), abs(residual.sum())) < allowed


def test_a_wide_path_ends_once_it_is_overfitted_and_chooses_as_the_whole_one_does():
    rng = np.random.default_rng(0)
    x = 1.0 * (rng.random((600, 220)) < 0.1)
    y = rng.logistic(size=600) < 1.5 * x[:, :8].sum(1) - 2
    short = cm.cv_lasso(x, y, folds=3)
    longer = cm.cv_lasso(
        x, y, folds=3, lambdas=list(short.lambdas[0] * np.geomspace(1, 1e-4, 100)[:45])
    )
    assert short.cv_mean[-1] > short.cv_mean[0]
    assert len(short.lambdas) < 45
    assert short.chosen == longer.chosen > 0


def test_held_out_predictions_are_those_of_separate_fits():
    table = matrix()[:1500]
    x, rest = table.iloc[:, :24].to_numpy(), (table.fold != 3).to_numpy()
    whole = cm.cv_lasso(x, table.y, folds=table.fold)
    alone = cm.cv_lasso(x[rest], table.y[rest], lambdas=[whole.lambdas[whole.chosen]])
    fits = whole.by_fold[sorted(table.fold.unique()).index(3)], alone.coefficients[0]
    np.testing.assert_allclose(*(b[0] + x[~rest] @ b[1:] for b in fits), atol=2e-3)


def test_folds_without_events():
    table = matrix()[:1500]
    x, fold = table.iloc[:, :24], table.fold.mask((table.fold == 1) & (table.y == 1), 2)
    assert np.isfinite(cm.cv_lasso(x, table.y, folds=fold).cv_mean).all()
    with pytest.raises(cm.InputError, match="no AUC"):
        cm.cv_lasso(x, table.y, folds=fold, measure="auc")
    with pytest.raises(cm.InputError, match="only 0 of the"):
        cm.cv_lasso(x, table.y, folds=table.fold.mask(table.y == 1, 2))


def test_an_unpenalised_term_that_separates_is_refused():
    x, y = awkward(np.random.default_rng(0), "plain")
    x[:, 0] = (y == 0) & (x[:, 0] > 1)
    with pytest.raises(cm.InputError, match="no finite estimates"):
        cm.cv_lasso(x, y, penalty_factor=[0] + [1] * 11)
