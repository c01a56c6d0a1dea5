"""The kinds of warning, so that you can filter them or turn them into errors.

Each is a `UserWarning`.
"""

__all__ = ["InputWarning", "LeakWarning", "MemberWarning", "QualityWarning"]


class InputWarning(UserWarning):
    """The data or an argument can be read, but is probably not what was meant.

    Examples
    --------
    >>> import warnings
    >>> from skcombine.exceptions import InputWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", InputWarning)
    """


class LeakWarning(UserWarning):
    """A member or a split may have seen the rows that it is judged on.

    Examples
    --------
    >>> import warnings
    >>> from skcombine.exceptions import LeakWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", LeakWarning)
    """


class MemberWarning(UserWarning):
    """A member failed, or gave no vote where one was needed.

    Examples
    --------
    >>> import warnings
    >>> from skcombine.exceptions import MemberWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", MemberWarning)
    """


class QualityWarning(UserWarning):
    """The result is weaker than you would expect.

    Examples
    --------
    >>> import warnings
    >>> from skcombine.exceptions import QualityWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("ignore", QualityWarning)
    """
