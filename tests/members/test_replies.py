"""A judge finds each reply that was paid for, and says when it cannot keep one."""

from itertools import count

import numpy as np

from skcombine import Judge
from skcombine._members.draws import numbered_draws


def counting_judge(memory=None, start=0):
    """Make a judge whose reply is the number of its call."""
    numbers = count(start)
    return Judge(lambda _: next(numbers), n_concurrent=1, memory=memory, cache_key="k")


def test_equal_rows_share_a_call_only_within_a_draw():
    judge = counting_judge()
    with numbered_draws(np.array([0, 1, 1, 0])):
        assert judge.predict(list("aaab")).tolist() == [0, 1, 1, 2]
    assert judge.predict(list("aaab")).tolist() == [3, 3, 3, 4]


def test_each_draw_is_stored_by_itself_and_a_plain_reply_is_the_first(tmp_path):
    counting_judge(tmp_path).predict(["a"])
    with numbered_draws(np.array([1, 0, 2])):
        assert counting_judge(tmp_path, 10).predict(["a"] * 3).tolist() == [10, 0, 11]
    with numbered_draws(np.array([3, 2, 1])):
        assert counting_judge(tmp_path, 20).predict(["a"] * 3).tolist() == [20, 11, 10]
