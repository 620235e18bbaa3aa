import matplotlib
import pytest
from matplotlib import pyplot

import isingkit as ik

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def fit():
    return ik.fit_ising(ik.datasets.lsat7(), "ml")


@pytest.fixture(scope="session")
def posterior():
    return ik.bayes_ising(ik.datasets.lsat7(), True, rng=0, draws=200, chains=2)


@pytest.fixture(scope="session")
def bootstrap(fit):
    return ik.bootstrap(fit, 20, rng=0)
