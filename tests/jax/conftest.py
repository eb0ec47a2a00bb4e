import pytest


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """It is the default for the length of the test."""
    jax = pytest.importorskip("jax")
    if request.param == "gpu" and jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    with jax.default_device(found := jax.devices(request.param)[0]):
        yield found
