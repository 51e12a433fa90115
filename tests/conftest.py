import pytest
from studies import PUBLISHED, published

import casemix as cm


@pytest.fixture(scope="session")
def published_fit():
    return cm.FactorModel(**PUBLISHED).fit(published())
