"""One tool's 10-fold path on the files of lasso_speed.py: `lasso_peers.py TOOL FOLDER CORES`.

Each peer runs its eleven fits side by side, with the same folds, λ values and standardising.
"""

import os
import sys
import warnings

import numpy as np
from scipy import sparse

tool, folder, cores = sys.argv[1], sys.argv[2], int(sys.argv[3])
os.chdir(folder)
y, fold, lambdas = (np.fromfile(f"{name}.bin") for name in ("y", "fold", "lambda"))
indices, indptr = (np.fromfile(f"{name}.bin", np.int32) for name in ("indices", "indptr"))
X = sparse.csc_matrix((np.fromfile("data.bin"), indices, indptr), (len(y), len(indptr) - 1))
DENSE = X.nnz > 0.1 * X.shape[0] * X.shape[1] and X.shape[0] < 2e6


def adelie_path(x, y):
    import adelie

    x = adelie.matrix.sparse(x) if sparse.issparse(x) else x
    options = {"lmda_path": lambdas, "early_exit": False, "progress_bar": False}
    state = adelie.grpnet(x, adelie.glm.binomial(y), **options)
    return state.intercepts, state.betas.toarray()


def glum_path(x, y):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="binomial", l1_ratio=1, alpha=list(lambdas), alpha_search=True
    ).fit(x, y)
    return np.array(model.intercept_path_), np.array(model.coef_path_)


def warm_started(model, x, y, name, values):
    path = []
    for value in values:
        model.set_params(**{name: value}).fit(x, y)
        path.append(np.append(model.intercept_, model.coef_))
    return np.array(path)[:, 0], np.array(path)[:, 1:]


def skglm_path(x, y):
    from skglm import SparseLogisticRegression

    model = SparseLogisticRegression(warm_start=True, tol=lambdas[-1] / 100)
    return warm_started(model, x, y, "alpha", lambdas)


def sklearn_path(x, y):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(l1_ratio=1, solver="saga", warm_start=True)
    x = x.tocsr() if sparse.issparse(x) else np.ascontiguousarray(x)
    return warm_started(model, x, y, "C", 1 / (lambdas * len(y)))


PATHS = {"adelie": adelie_path, "glum": glum_path, "skglm": skglm_path, "sklearn": sklearn_path}


def held_out_error(k):
    """Twice the summed squared error in fold k, at each λ. Fold −1 is the fit of all the rows."""
    warnings.simplefilter("ignore")
    x = X[fold != k]
    mean = np.asarray(x.mean(0)).ravel()
    sd = np.sqrt(np.asarray(x.power(2).mean(0)).ravel() - mean**2).clip(1e-9)
    x = (x @ sparse.diags(1 / sd)).tocsc()
    if DENSE:
        x = x.toarray(order="F")
        x -= mean / sd
    intercepts, slopes = PATHS[tool](x, y[fold != k])
    eta = X[fold == k] @ (slopes / sd).T + intercepts - DENSE * slopes @ (mean / sd)
    return 2 * ((y[fold == k, None] - 1 / (1 + np.exp(-eta))) ** 2).sum(0)


if tool == "casemix":
    import casemix as cm

    curve = cm.cv_lasso(X, y, folds=fold, measure="mse", lambdas=list(lambdas)).cv_mean
else:
    from joblib import Parallel, delayed

    curve = sum(Parallel(cores)(delayed(held_out_error)(k) for k in range(-1, 10))) / len(y)
np.asarray(curve, float).tofile(f"{tool}.bin")
