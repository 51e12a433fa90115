import pytest
from studies import COUNTS, PUBLISHED, SPARSE, published, sparse_patients

import casemix as cm


@pytest.fixture(scope="session")
def published_fit():
    return cm.FactorModel(**PUBLISHED).fit(published())


@pytest.fixture(scope="session")
def count_fit():
    return cm.FactorModel(**COUNTS).fit(published(), sampler="numpyro")


@pytest.fixture(scope="session")
def patient_fit():
    return cm.FactorModel(**SPARSE).fit(sparse_patients())
