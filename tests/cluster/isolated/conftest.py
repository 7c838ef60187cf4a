import pytest

from tests.cluster.isolation import is_isolated, listeners, packets_without_a_route


@pytest.fixture(scope="session", autouse=True)
def in_a_namespace():
    if not is_isolated():
        pytest.exit("these tests start Ray; run them through tests/cluster/test_on_ray.py", 1)


@pytest.fixture(autouse=True)
def keeps_to_itself():
    yield
    assert listeners() <= {"127.0.0.1", "[::ffff:127.0.0.1]", "[::1]"}
    assert packets_without_a_route() == 0
