import pytest

from tests.pools import Spy


@pytest.fixture
def fits():
    """What each Spy was given, in this test."""
    Spy.fits.clear()
    return Spy.fits
