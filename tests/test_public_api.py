"""What is public stays as it is, and is documented."""

import inspect
import itertools
import subprocess
import sys

import pytest

import skcombine

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (
        skcombine,
        skcombine.rules,
        skcombine.metrics,
        skcombine.theory,
        skcombine.inspection,
        skcombine.export,
        skcombine.exceptions,
    )
    for name in module.__all__
    if callable(getattr(module, name))
}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([p.replace(annotation=p.empty) for p in parameters])


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_has_an_example_and_a_place_in_the_manual(name, pytestconfig):
    assert ">>> " in PUBLIC[name].__doc__.partition("Examples\n")[2]
    reference = (pytestconfig.rootpath / "docs/api.md").read_text()
    assert f"::: {name}\n" in reference
    assert f"| `{name.rpartition('.')[2]}` | " in reference


def entry_for(argument, documented):
    """Find an argument's line, following an "As in `Other`" to where it points."""
    lines = inspect.getdoc(documented).splitlines()
    for line, below in itertools.pairwise(lines):
        if line.startswith(f"{argument} : "):
            return line
        if argument in line.split(", ") and below.startswith("    As in `"):
            return entry_for(argument, PUBLIC[f"skcombine.{below.split('`')[1]}"])
    raise AssertionError(f"{argument} is not documented")


@pytest.mark.parametrize(
    "name", [name for name in PUBLIC if name.count(".") == 1 or ".rules." in name]
)
def test_documented_defaults_are_the_real_ones(name):
    for parameter in signature(PUBLIC[name]).parameters.values():
        line = entry_for(parameter.name, PUBLIC[name])
        if parameter.default is not parameter.empty:
            assert line.endswith(f"default={parameter.default!r}".replace("'", '"'))


def test_importing_loads_no_optional_package():
    program = "import sys, skcombine; print(skcombine.__version__, *sys.modules)"
    version, *loaded = subprocess.check_output([sys.executable, "-c", program]).split()
    assert version.decode() == skcombine.__version__
    assert not {b"matplotlib", b"tqdm", b"xgboost"} & set(loaded)
