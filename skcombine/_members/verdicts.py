"""What came of asking a judge about a row, and the warnings about lost votes."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from skcombine._messages import listing, show, warn
from skcombine.exceptions import MemberWarning


class Verdict(NamedTuple):
    """A row's label, or why it has none."""

    label: Any = None
    reply: Any = None
    error: Exception | None = None
    fault: str | None = None  # "failed" or "unparsed", as in a judge's usage
    is_stored: bool = False


def parsed(parse: Any, reply: Any) -> Verdict:
    """Turn a reply into a label."""
    try:
        if isinstance(parse, Mapping):
            return Verdict(_look_up(parse, reply), reply)
        if reply is None:
            return Verdict()
        label = reply if parse is None else parse(reply)
    except Exception as error:
        return Verdict(None, reply, error, "unparsed")
    if label is None or (_is_blank(reply) and _is_blank(label)):
        return Verdict(label, reply, None, "unparsed")
    return Verdict(label, reply)


def is_worth_asking_again(parse: Any, verdict: Verdict) -> bool:
    """Tell whether a reply is unparsed, or is a None that ``parse`` did not expect."""
    expects_none = parse is None or (isinstance(parse, Mapping) and None in parse)
    return bool(verdict.fault) or (verdict.reply is None and not expects_none)


def _is_blank(text: Any) -> bool:
    return isinstance(text, str) and not text.strip()


def _look_up(labels: Mapping[Any, Any], reply: Any) -> Any:
    try:
        return labels.get(None) if reply is None else labels[reply]
    except (KeyError, TypeError):
        raise ValueError(
            f"The reply {show(reply)} is none of the keys of parse "
            f"({listing(labels)}). Add it, with None for a missing vote, or make parse "
            "a function."
        ) from None


def warn_of_lost_votes(
    judge: str, verdicts: list[Verdict | None], unit: str = "row"
) -> None:
    """Count the rows whose call failed, whose reply is unparsed, or never asked."""
    failed = {n: v for n, v in enumerate(verdicts) if v and v.fault == "failed"}
    unparsed = {n: v for n, v in enumerate(verdicts) if v and v.fault == "unparsed"}
    of_all, problems = f"of {len(verdicts)} {unit}s, whose votes are missing.", []
    if n_unasked := verdicts.count(None):
        problems.append(
            f"{judge} gave up, since it failed on rows from all over the batch and "
            f"succeeded on none. It was not asked about {n_unasked} {of_all}"
        )
    if failed:
        problems.append(
            f"{judge} failed on {len(failed)} {of_all}{_first(failed, unit)}"
        )
    if unparsed:
        counts = Counter(show(verdict.reply) for verdict in unparsed.values())
        sample = ", ".join(reply for reply, _ in counts.most_common(3))
        problems.append(
            f"{judge} could not parse the replies on {len(unparsed)} {of_all} They "
            f"include {sample}. Change parse to read them, or to give NaN where no "
            "vote is meant. To replace stored replies, such as empty ones, set "
            f"reask=True.{_first(unparsed, unit)}"
        )
    if problems:
        warn("\n".join(problems), MemberWarning)


def _first(verdicts: dict[int, Verdict], unit: str) -> str:
    for n, verdict in verdicts.items():
        if (error := verdict.error) is not None:
            text = "\n".join([str(error), *getattr(error, "__notes__", ())])
            return (
                f" The first error, on {unit} {n}, was {type(error).__name__}: {text}"
            )
    return ""
