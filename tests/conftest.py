import shutil
from types import SimpleNamespace

import pytest
from needs import require
from studies import COUNTS, PUBLISHED, SPARSE, published, sparse_patients

import casemix as cm


@pytest.fixture(scope="session")
def published_fit():
    return cm.FactorModel(**PUBLISHED).fit(published())


@pytest.fixture(scope="session")
def count_fit():
    return cm.FactorModel(**COUNTS).fit(published())


@pytest.fixture(scope="session")
def patient_fit():
    return cm.FactorModel(**SPARSE).fit(sparse_patients())


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """The CPU runs what a GPU would. Functions are traced anew, since they differ between them."""
    import jax

    gpu = SimpleNamespace(platform="gpu")
    monkeypatch.setattr("casemix.fitting.devices.current_device", lambda: gpu)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = require(shutil.which("chromium"), "Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    page, errors, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    assert page.evaluate("window.hit") is None
    page.close()
    assert not errors
    assert all(url.startswith(("file:", "blob:")) for url in requests)
