"""A fit leaves the process's thread pools as it found them."""

from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info, threadpool_limits

from skcombine import Combiner, rules
from skcombine.theory import simulate_votes


def test_fits_side_by_side_restore_the_number_of_blas_threads():
    def fit(seed):
        votes, y = simulate_votes([0.7] * 9, 2000, n_classes=5, random_state=seed)
        return Combiner("precomputed", rules.Auto()).fit(votes, y)

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        list(pool.map(fit, range(16)))
        assert threadpool_info() == before
