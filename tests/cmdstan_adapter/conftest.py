import logging

import pytest

from tests.cmdstan_adapter.cases import regression_data, sampled


@pytest.fixture(autouse=True)
def quiet_cmdstanpy(monkeypatch):
    monkeypatch.setattr(logging.getLogger("cmdstanpy"), "disabled", True)


@pytest.fixture(scope="session")
def data():
    return regression_data(20)


@pytest.fixture(scope="session")
def stan_fit(data, tmp_path_factory):
    return sampled("regression", data, output_dir=tmp_path_factory.mktemp("fit"))
